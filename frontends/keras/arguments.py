"""Checks the arguments that Keras rules accept as `Any`, and that `RuleTable.apply` therefore cannot check."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..common.checks import expect, expect_each
from .model import Layer, leaves
from .table import Tensor

_WINDOWED = re.compile(r"(Depthwise|Separable)?Conv\dD(Transpose)?|(Max|Average)Pooling\dD")
_RECURRENT = re.compile(r"(SimpleRNN|GRU|LSTM)(Cell)?")
_WINDOW_SIZES = ("pool_size", "strides", "dilation_rate", "output_padding")


def check_arguments(layer: Layer, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Raise a `ValueError` if a call of a built-in layer has an argument or a setting of the wrong type."""
    if not any(isinstance(x, Tensor) for x in leaves([*args, *kwargs.values()])):
        raise ValueError("none of its arguments is a tensor")  # Keras records only calls on tensors
    if layer.is_operation and _holds_object([*args, *kwargs.values()]):
        raise ValueError("an operation has a layer or a dictionary as an argument")
    if layer.parts():
        expect_each(list(leaves(list(args[:1]))), Tensor | None, "a wrapper layer's input")
    for part in layer.walk():  # a wrapper's rule reads the settings of the wrapped layers itself
        if not part.custom:
            _check_settings(part.kind, part.settings)


def _check_settings(kind: str, settings: Mapping[str, Any]) -> None:
    if _WINDOWED.fullmatch(kind):
        expect(settings.get("padding", "valid"), str, "'padding'")
        for name in _WINDOW_SIZES:
            if not isinstance(settings.get(name), int | None):
                expect_each(settings[name], int, f"'{name}'")
        if "Pooling" in kind:
            expect(settings.get("pool_size"), int | list, "'pool_size'")
        else:
            for name in ("strides", "dilation_rate"):
                expect(settings.get(name, 1), int | list, f"'{name}'")
    elif _RECURRENT.fullmatch(kind):
        expect(settings.get("activation"), Layer, "'activation'")
        expect(settings.get("use_bias"), int, "'use_bias'")


def _holds_object(value: Any) -> bool:
    if isinstance(value, slice):
        value = [value.start, value.stop, value.step]
    return any(map(_holds_object, value)) if isinstance(value, list) else isinstance(value, dict | Layer)
