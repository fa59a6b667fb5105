"""The order in which to lower a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from converter.errors import UnreadableModelError

T = TypeVar("T", bound=Hashable)


def needed_in_order(wanted: Iterable[T], needs: Callable[[T], Iterable[T]]) -> list[T]:
    """Topological order: `wanted` and everything that it depends on, with each item after its dependencies."""
    finished: dict[T, None] = {}
    for root in wanted:
        path = {} if root in finished else {root: iter(needs(root))}
        while path:
            current = next(reversed(path))
            for needed in path[current]:
                if needed in path:
                    raise UnreadableModelError(f"the graph has a cycle through '{needed}'", "save the model again")
                if needed not in finished:
                    path[needed] = iter(needs(needed))
                    break
            else:
                path.popitem()
                finished[current] = None
    return list(finished)
