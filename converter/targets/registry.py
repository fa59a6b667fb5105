"""Finds a profile by its name. Ours are imported on first use, and plugins add theirs."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator

from converter.errors import UsageError, suggest
from converter.frontend.plugins import load_installed
from converter.options import TARGETS
from converter.targets.profile import Profile

_added: dict[str, Profile] = {}


def add_target(profile: Profile) -> None:
    """Make `--target` accept this profile's name. It replaces an earlier profile of that name."""
    _added[profile.name.lower()] = profile


def profile_named(name: str) -> Profile:
    if (key := name.lower()) in _added:
        return _added[key]
    if key not in TARGETS:
        raise UsageError(f"there is no target '{name}'", suggest(key, [*TARGETS, *_added]))
    profile: Profile = importlib.import_module(f"converter.targets.runtimes.{key}").PROFILE
    return profile


@contextlib.contextmanager
def targets_added_temporarily() -> Iterator[None]:
    """Forget the profiles that `--plugin` files add in this block, so that later conversions do not see them."""
    load_installed()
    before = dict(_added)
    try:
        yield
    finally:
        _added.clear()
        _added.update(before)
