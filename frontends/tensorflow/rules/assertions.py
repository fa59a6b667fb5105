"""Operators that stop the model if a condition is false."""

from __future__ import annotations

from converter.ir.builder import Builder, Value
from converter.ops.arithmetic import is_finite

from ..files.protobuf import Shape
from .table import rule
from .tensor_utils import here, int64, require_size


@rule("Assert")
def assert_(b: Builder, condition: Value, *, text: str = "an assertion to hold", summarize: int = 3) -> Value:
    """Takes the node that `graph/assertions.py` makes, and returns whether all of the condition held."""
    b.require(condition, text)
    return b.Equal(b.ReduceSum(int64(b, b.Not(condition)), keepdims=0), 0) if b.rank(condition) else condition


@rule("CheckNumerics", "CheckNumericsV2")
def check_numerics(b: Builder, x: Value, *, message: str = "") -> Value:
    b.require(is_finite(b, x), f"no NaN or infinity{here(b)}")
    return x


@rule("EnsureShape")
def ensure_shape(b: Builder, x: Value, *, shape: Shape) -> Value:
    if shape is None or (x.shape is not None and all(s in (None, d) for s, d in zip(shape, b.dims(x), strict=True))):
        return x
    text = f"the shape {list(shape)}{here(b)}"
    if x.shape is None:
        b.require(b.Equal(b.Size(b.Shape(x)), len(shape)), text)
    for axis, size in enumerate(shape):
        if size is not None:
            require_size(b, b.size(b.Gather(b.Shape(x), [axis])), size, text)
    # An Identity would be optimised away, and pass the sizes on to `x`. That would then prove the checks true.
    return b.Reshape(x, [0 if size is None else size for size in shape])
