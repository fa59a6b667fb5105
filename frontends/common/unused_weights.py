"""Refuses saved tensors that the model has no place for, since they usually mean that it is another architecture."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from converter.errors import UsageError


def is_ignored(name: str, patterns: Sequence[str]) -> bool:
    """Whether `--ignore-weights` leaves this tensor out. A name with brackets in it may be given as it is."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def refuse_unused(file: object, unused: Iterable[str], ignored: Sequence[str]) -> None:
    """`ignored` is the value of `--ignore-weights`."""
    if names := [name for name in unused if not is_ignored(name, ignored)]:
        raise UsageError(
            f"{file} has weights that the model has no place for ({len(names)}): {first_few(names)}",
            "build the model as it was trained; if it does not need them, leave them out with --ignore-weights PATTERN",
        )


def first_few(names: Collection[str]) -> str:
    return ", ".join(f"'{name}'" for name in list(names)[:4]) + ", ..." * (len(names) > 4) or "none"
