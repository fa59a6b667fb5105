"""The table of rules for Keras.

A layer's rule takes the builder, the `Layer`, the arguments of the call, and the layer's settings by name. An
operation's rule (`ops.Add`, `tf.math.add`, `activations.relu`) takes no `Layer`. As in Keras, a rule gets the mask of
its input by having a parameter `mask`, or `query_mask` for `query`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onnx_ir import DataType, Value

from converter.ir.rule_table import Rule, RuleTable

rule = RuleTable("keras", noun="layer")
KEEP_MASK: set[Callable[..., Any]] = set()
KEEP_TYPE: set[Callable[..., Any]] = set()


@dataclass(eq=False)
class Tensor:
    """A value with the metadata that Keras attaches to it. A rule returns one to give its result a mask."""

    value: Value
    mask: Value | None = None
    half: DataType | None = None  # the 16-bit type that Keras uses under mixed precision; we compute in float32


def keeps_mask(function: Rule) -> Rule:
    """Mark a rule whose first result inherits the mask of its first input."""
    KEEP_MASK.add(function)
    return function


def keeps_type(function: Rule) -> Rule:
    """Mark a rule whose float inputs must not be cast to the layer's compute type."""
    KEEP_TYPE.add(function)
    return function
