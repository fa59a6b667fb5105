"""New tensors, casts, and copies into a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int, Size
from converter.ops.complex import COMPLEX_PARTS, Complex, Tensor, as_complex, cast_complex, type_of
from converter.ops.promotion import Operand, result_type, working_type
from converter.ops.tensors import arange

from ..graph.nodes import Placement
from .table import rule
from .views import expand_to, reshape_to, shape_of

Fill = Tensor | Size | complex


def convert(b: Builder, x: Fill, dtype: DataType | None) -> Tensor:
    if isinstance(x, complex):
        x = Complex(b.const(x.real, DataType.DOUBLE), b.const(x.imag, DataType.DOUBLE))
    if isinstance(x, Complex):
        return x if dtype is None else cast_complex(b, x, dtype)
    value = b.const(x, COMPLEX_PARTS.get(dtype, dtype) if dtype else None)
    return as_complex(b, value) if dtype in COMPLEX_PARTS else value


@rule("aten.to", "aten._to_copy", "aten.type_as")
def to(b: Builder, self: Tensor, *settings: Any, dtype: DataType | None = None, copy: bool = False) -> Tensor:
    """Depending on the overload, the type is a dtype or that of another tensor, and may follow a device."""
    for setting in settings:
        if isinstance(setting, DataType | Value | Complex):
            dtype = setting if isinstance(setting, DataType) else type_of(b, setting)
        elif not isinstance(setting, bool | Placement | None):
            raise Refusal(f"its argument {setting!r} is not understood")
    return convert(b, self, dtype)


@rule("aten.copy")
def copy(b: Builder, self: Tensor, src: Fill, non_blocking: bool = False) -> Tensor:
    source, shape = convert(b, src, type_of(b, self)), shape_of(b, self)
    own = shape_of(b, source)
    return expand_to(b, reshape_to(b, source, own[max(len(own) - len(shape), 0) :]), shape)


@rule("aten.fill", "aten.zero")
def fill(b: Builder, self: Tensor, value: Fill = 0) -> Tensor:
    return copy(b, self, value)


@rule("aten.full")
def full(b: Builder, size: Sequence[Int], fill_value: Fill, *, dtype: DataType | None = None) -> Tensor:
    if dtype is None and not isinstance(fill_value, Complex | complex):
        dtype = result_type(b, fill_value)
    return expand_to(b, convert(b, fill_value, dtype), size)


@rule("aten.full_like")
def full_like(b: Builder, self: Tensor, fill_value: Fill, *, dtype: DataType | None = None) -> Tensor:
    return new_full(b, self, shape_of(b, self), fill_value, dtype=dtype)


@rule("aten.new_full")
def new_full(
    b: Builder, self: Tensor, size: Sequence[Int], fill_value: Fill, *, dtype: DataType | None = None
) -> Tensor:
    return full(b, size, fill_value, dtype=dtype or type_of(b, self))


def _filled_with(number: float, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda b, *given, dtype=None: function(b, *given, number, dtype=dtype)


# What `empty` holds is unspecified, so zeros will do.
for _name, _number in {"zeros": 0.0, "ones": 1.0, "empty": 0.0}.items():
    rule(f"aten.{_name}")(_filled_with(_number, full))
    rule(f"aten.{_name}_like")(_filled_with(_number, full_like))
    rule(f"aten.new_{_name}")(_filled_with(_number, new_full))


@rule("aten.empty_strided", "aten.empty_permuted")
def empty_strided(b: Builder, size: Sequence[Int], stride: Sequence[Int], *, dtype: DataType | None = None) -> Tensor:
    return full(b, size, 0.0, dtype=dtype)


@rule("aten.scalar_tensor")
def scalar_tensor(b: Builder, s: Fill, *, dtype: DataType | None = None) -> Tensor:
    return convert(b, s, dtype or DataType.FLOAT)


@rule("aten.arange")
def range_(b: Builder, *bounds: Operand, step: Operand = 1, dtype: DataType | None = None) -> Value:
    start, end, step = (0, *bounds, step) if len(bounds) == 1 else (*bounds, step)[:3]
    natural = result_type(b, start, end, step)
    if not natural.is_floating_point():
        return b.cast(b.Range(*(b.const(x, DataType.INT64) for x in (start, end, step))), dtype)
    # Range adds the step repeatedly, so errors build up. PyTorch multiplies the step, in float64.
    first, last, stride = (b.const(x, DataType.DOUBLE) for x in (start, end, step))
    count = b.size(b.Ceil(b.Div(b.Sub(last, first), stride)))
    exact = DataType.INT64 if dtype and dtype.is_integer() else DataType.DOUBLE
    steps = b.Mul(b.cast(arange(b, count), exact), b.cast(stride, exact))
    return b.cast(b.Add(steps, b.cast(first, exact)), dtype or natural)


@rule("aten.linspace")
def linspace(b: Builder, start: Operand, end: Operand, steps: Int, *, dtype: DataType | None = None) -> Value:
    dtype = dtype or DataType.FLOAT
    # The step is rounded as in PyTorch, since models truncate the result to pick frames.
    inner = DataType.DOUBLE if dtype.is_integer() else working_type(dtype)
    first, last = (b.cast(b.const(x, dtype), inner) for x in (start, end))
    gaps = b.const(b.max(steps - 1, 1), inner)
    step = b.Div(b.Sub(last, first), gaps)
    first, last, gaps, step, numbers = (b.cast(x, DataType.DOUBLE) for x in (first, last, gaps, step, arange(b, steps)))
    # The second half is counted back from the end, so that both ends are exact.
    early = b.Less(numbers, b.const(b.max(steps // 2, 1), DataType.DOUBLE))
    line = b.Where(early, b.Add(first, b.Mul(step, numbers)), b.Sub(last, b.Mul(step, b.Sub(gaps, numbers))))
    return b.cast(line, dtype)


@rule("aten.eye")
def eye(b: Builder, n: Int, m: Int | None = None, *, dtype: DataType | None = None) -> Tensor:
    return convert(b, b.Equal(arange(b, n, trailing=1), arange(b, n if m is None else m)), dtype or DataType.FLOAT)
