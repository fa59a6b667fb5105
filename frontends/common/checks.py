"""Checks of values parsed from a model file. A damaged file can have any value in any place."""

import inspect
from collections.abc import Callable
from types import UnionType
from typing import Any, TypeVar

from converter.errors import Refusal

T = TypeVar("T")


def expect(value: Any, kind: type | UnionType, what: str) -> Any:
    """Return `value` if it has the type `kind`. Otherwise raise a `ValueError`, which is reported as a bad file."""
    if not isinstance(value, kind):
        raise ValueError(f"wrong type for {what}: {type(value).__name__}")
    return value


def expect_each(values: Any, kind: type | UnionType, what: str) -> list[Any]:
    """Like `expect`, for a list or tuple whose items must all have the type `kind`."""
    return [expect(value, kind, f"an item of {what}") for value in expect(values, list | tuple, what)]


def call_checked(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call a rule's helper with `**settings` from the file, and refuse unknown or missing ones.

    `RuleTable.apply` checks only the rule's own signature, and a `**settings` parameter accepts anything.
    """
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise Refusal(f"its settings are not supported: {error}") from error
    return function(*args, **kwargs)
