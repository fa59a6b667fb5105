"""Comparisons, logic and selection."""

from __future__ import annotations

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.arithmetic import is_finite

from .elementwise import same_as
from .table import rule
from .tensor_utils import trailing

for _name, _op_type in {
    "Equal": "Equal", "Less": "Less", "Greater": "Greater", "LessEqual": "LessOrEqual",
    "GreaterEqual": "GreaterOrEqual", "LogicalAnd": "And", "LogicalOr": "Or", "LogicalNot": "Not", "IsNan": "IsNaN",
    "IsInf": "IsInf", "SelectV2": "Where",
}.items():  # fmt: skip
    rule(_name)(same_as(_op_type))
rule("IsFinite")(is_finite)


@rule("NotEqual")
def not_equal(b: Builder, x: Value, y: Value) -> Value:
    return b.Not(b.Equal(x, y))


@rule("ApproximateEqual")
def approximately_equal(b: Builder, x: Value, y: Value, *, tolerance: float = 1e-5) -> Value:
    return b.Less(b.Abs(b.Sub(x, y)), tolerance)


@rule("Select")
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """If the condition is a vector, each of its elements selects a whole row."""
    return b.Where(trailing(b, condition, b.rank(x) - 1) if b.rank(condition) == 1 else condition, x, y)


@rule("ToBool")
def to_bool(b: Builder, x: Value) -> Value:
    """The truth of a condition of If or While: a scalar's value, or for other tensors whether they are nonempty."""
    if b.rank(x):
        return b.Greater(b.Size(x), 0)
    return not_equal(b, x, b.const(b"")) if b.dtype(x) == DataType.STRING else b.cast(x, DataType.BOOL)
