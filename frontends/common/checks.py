"""Type checks for data parsed from JSON or a pickle, where a damaged file can put any value anywhere."""

from types import UnionType
from typing import Any


def expect(value: Any, kind: type | UnionType, what: str) -> Any:
    """Return `value` if it has the type `kind`. Otherwise raise a `ValueError`, which is reported as a bad file."""
    if not isinstance(value, kind):
        raise ValueError(f"wrong type for {what}: {type(value).__name__}")
    return value


def expect_each(values: Any, kind: type | UnionType, what: str) -> list[Any]:
    """Like `expect`, for a list or tuple whose items must all have the type `kind`."""
    return [expect(value, kind, f"an item of {what}") for value in expect(values, list | tuple, what)]
