"""Other ways to compute what a node computes, for runtimes that lack its operator or get it wrong."""

from __future__ import annotations

from collections.abc import Callable

from converter.opsets.tables import Results
from converter.targets.substitutes import elementwise, images, indexing, recurrent  # noqa: F401  (they register)
from converter.targets.substitutes.table import by_definition, substitute


def substitute_for(op_type: str) -> Callable[..., Results]:
    """What to try for a standard operator that a runtime lacks altogether."""
    return substitute.rules.get(op_type, by_definition)
