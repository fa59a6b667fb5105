"""Converts a message's fields to the types that a rule's signature or a dataclass declares."""

from __future__ import annotations

import dataclasses
import difflib
import enum
import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from converter.errors import Refusal, suggest

from .text import Message, Word

T = TypeVar("T")

# Integers, annotated with their minimum.
Natural = Annotated[int, 0]
Positive = Annotated[int, 1]

# These settings only choose a kernel or affect training, so they are ignored.
_WITHOUT_EFFECT = frozenset({
    "engine", "force_nd_im2col", "debug_info", "filler", "weight_filler", "bias_filler", "scale_filler",
    "stable_prod_grad", "moving_average_fraction",
})  # fmt: skip
_TRUTH = {"true": True, "True": True, "t": True, 1: True, "false": False, "False": False, "f": False, 0: False}
_NOT_FINITE = ("inf", "infinity", "nan")
_WANTED = {bool: "true or false", int: "a 32-bit integer", float: "a number", str: "text in quotes"}


@dataclasses.dataclass(frozen=True)
class Shape:
    dim: Sequence[int] = ()


def settings_for(function: Callable[..., Any], message: Mapping[str, list[Any]]) -> dict[str, Any]:
    """Keyword arguments for `function`. A field that it does not name is refused.

    Rules that share a block may take it whole, as a dataclass in a parameter named `settings`.
    """
    declared, takes_any = _declared(function)
    if "settings" in declared:
        return {"settings": _converted("settings", Message(message), declared["settings"].annotation)}
    settings = {}
    for name, values in message.items():
        if name in declared or takes_any:
            settings[name] = _typed(name, values, declared[name].annotation if name in declared else Any)
        elif name not in _WITHOUT_EFFECT:
            raise unknown_setting(name, list(declared))
    for name, parameter in declared.items():
        if parameter.default is parameter.empty and name not in settings:
            raise Refusal(f"it lacks the setting '{name}'", "add it to the prototxt")
    return settings


def unknown_setting(name: str, known: Sequence[str]) -> Refusal:
    is_typo = bool(difflib.get_close_matches(name, known, cutoff=0.8))
    return Refusal(
        f"the setting '{name}' is unknown, and ignoring it could change the answer",
        suggest(name, known) if is_typo else "remove it if it has no effect, or add a rule with --plugin",
    )


def one(message: Mapping[str, list[Any]], name: str, kind: type[T], default: T) -> T:
    return _typed(name, message[name], kind) if name in message else default


def every(message: Mapping[str, list[Any]], name: str, kind: type[T]) -> list[T]:
    return [_converted(name, value, kind) for value in message.get(name, ())]


@functools.cache
def _declared(function: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    named = [p for p in parameters if p.kind is p.KEYWORD_ONLY or dataclasses.is_dataclass(function)]
    return {p.name: p for p in named}, any(p.kind is p.VAR_KEYWORD for p in parameters)


def _typed(name: str, values: Sequence[Any], annotation: Any) -> Any:
    if annotation in (Any, inspect.Parameter.empty):
        return values[0] if len(values) == 1 else values
    if get_origin(annotation) in (Union, types.UnionType):  # `X | None` is an optional setting
        annotation = get_args(annotation)[0]
    if get_origin(annotation) in (Sequence, list):
        return [_converted(name, value, get_args(annotation)[0]) for value in values]
    if len(values) != 1:
        raise Refusal(f"'{name}' takes one value, and has {len(values)}", "correct the prototxt")
    return _converted(name, values[0], annotation)


def _converted(name: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Annotated:
        least = get_args(kind)[1]
        if _converted(name, value, int) >= least:
            return value
        wanted = f"at least {least}"
    elif issubclass(kind, enum.Enum):
        for member in kind:
            if value in (member.name, member.value):
                return member
        wanted = "one of " + ", ".join(kind.__members__)
    elif kind not in _WANTED:  # a dataclass, or a Message that is passed on unchanged
        if isinstance(value, Message):
            return value if kind is Message else kind(**settings_for(kind, value))
        wanted = "a block in braces"
    elif (scalar := _scalar(value, kind)) is not None:
        return scalar
    else:
        wanted = _WANTED[kind]
    shown = "a block" if isinstance(value, Message) else repr(value)
    raise Refusal(f"'{name}' must be {wanted}, and is {shown}", "correct the prototxt")


def _scalar(value: Any, kind: Any) -> Any:
    if kind is bool:
        return _TRUTH.get(value) if isinstance(value, Word | int) else None
    if kind is float:
        special = isinstance(value, Word) and value.lower().removeprefix("-") in _NOT_FINITE
        return float(value) if special or isinstance(value, int | float) else None
    in_range = not isinstance(value, int) or -(2**31) <= value < 2**31
    return value if type(value) is kind and in_range else None
