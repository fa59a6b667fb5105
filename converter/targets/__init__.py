"""One profile for each runtime: what it runs, what it gets wrong, and the forms that it runs fastest.

The names in `__all__` are public. A plugin uses them to add a profile; see docs/targets.md.
"""

from converter.targets.engines import Engine
from converter.targets.profile import Limit, Profile
from converter.targets.registry import add_target, profile_named

__all__ = ["Engine", "Limit", "Profile", "add_target", "profile_named"]
