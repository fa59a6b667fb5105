"""The table of StableHLO's rules, which also holds the custom calls and composites that JAX uses.

A rule takes the operands, then the attributes as keywords. Groups of dimension numbers arrive as single fields, and a
region as `body`. A rule may also name `result`, to get the `Type` of its first result.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.rule_table import RuleTable, keywords_of
from converter.ops.complex import Complex

from ..program import Type

rule = RuleTable("stablehlo")

# These are applied to the real and the imaginary part of complex operands separately.
_PARTWISE = frozenset({
    "add", "broadcast_in_dim", "concatenate", "dynamic_broadcast_in_dim", "dynamic_gather", "dynamic_pad",
    "dynamic_reshape", "dynamic_slice", "dynamic_update_slice", "gather", "negate", "pad", "real_dynamic_slice",
    "reshape", "reverse", "select", "slice", "subtract", "transpose",
})  # fmt: skip
# The versions of other operators for complex operands.
COMPLEX_RULES: dict[str, Callable[..., Any]] = {}


def apply(
    b: Builder, kind: str, inputs: Sequence[Any], attributes: Mapping[str, Any], results: Sequence[Type]
) -> list[Any]:
    function, is_complex = rule.require(kind), any(isinstance(x, Complex) for x in inputs)
    if is_complex and kind in _PARTWISE:
        parts = ([getattr(x, part) if isinstance(x, Complex) else x for x in inputs] for part in ("real", "imag"))
        return [Complex(*(apply(b, kind, part, attributes, results)[0] for part in parts))]
    if is_complex and kind not in COMPLEX_RULES:
        raise Refusal("it is supported for real tensors only")
    function = COMPLEX_RULES[kind] if is_complex else function
    if "result" in keywords_of(function):
        attributes = {**attributes, "result": results[0]}
    returned = function(b, *inputs, **attributes) if is_complex else rule.apply(kind, b, inputs, attributes)
    values = list(returned) if type(returned) in (list, tuple) else [returned]
    if len(values) != len(results):
        raise Refusal(f"it has {len(results)} results, and its rule gives {len(values)}")
    for value, (_, dims) in zip(values, results, strict=True):
        if isinstance(value, Value) and dims:
            b.assume_shape(value, dims)
    return values
