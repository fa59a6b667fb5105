"""The type that operands of mixed types are computed in, by PyTorch's rules."""

from __future__ import annotations

import functools

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ir.dtypes import HALVES
from converter.ir.sizes import Size

Operand = Value | Size | float

_NUMBER = "convert.number"
_NUMBER_TYPES = (DataType.BOOL, DataType.INT64, DataType.FLOAT)


def as_number(b: Builder, x: Value) -> Value:
    """Mark a 0-d value to be promoted like a Python number: only its kind counts, not its width."""
    number = b.Identity(x)  # mark a copy, since `x` may also be used as a tensor
    number.meta[_NUMBER] = number.const_value is None
    return number


def is_number(x: Value) -> bool:
    return bool(x.meta.get(_NUMBER))


def _kind(dtype: DataType) -> int:
    return 2 if dtype.is_floating_point() else int(dtype != DataType.BOOL)


def common_type(first: DataType, second: DataType) -> DataType:
    """The narrowest type of the higher kind (bool, integer, float) that holds both."""
    if _kind(first) != _kind(second) or first == second:
        return max(first, second, key=_kind)
    if first.is_floating_point() and first.itemsize == second.itemsize:
        return DataType.FLOAT
    if first.is_signed() == second.is_signed():
        return max(first, second, key=lambda dtype: dtype.itemsize)
    signed, unsigned = (first, second) if first.is_signed() else (second, first)
    return DataType[f"INT{min(max(signed.bitwidth, 2 * unsigned.bitwidth), 64)}"]


def _priority_and_type(b: Builder, operand: Operand) -> tuple[int, DataType]:
    if not isinstance(operand, Value):
        return 0, _NUMBER_TYPES[2 if isinstance(operand, float) else not isinstance(operand, bool)]
    if is_number(operand):
        return 0, _NUMBER_TYPES[_kind(b.dtype(operand))]
    return 1 if operand.shape is not None and b.rank(operand) == 0 else 2, b.dtype(operand)


def result_type(b: Builder, *operands: Operand) -> DataType:
    """Tensors with axes decide the type. A 0-d tensor, and then a number, counts only if its kind is higher."""
    ranked = [_priority_and_type(b, operand) for operand in operands]
    groups = ([dtype for rank, dtype in ranked if rank == wanted] for wanted in (2, 1, 0))
    return max((functools.reduce(common_type, group) for group in groups if group), key=_kind)


def promote(b: Builder, *operands: Operand) -> list[Value]:
    dtype = result_type(b, *operands)
    return [b.const(operand, dtype) for operand in operands]


def float_type(b: Builder, *operands: Operand) -> DataType:
    """The result type of a function that always gives floats."""
    dtype = result_type(b, *operands)
    return dtype if dtype.is_floating_point() else DataType.FLOAT


def floating(b: Builder, x: Operand) -> Value:
    return b.const(x, float_type(b, x))


def working_type(dtype: DataType) -> DataType:
    """The type for the inner steps of a formula, which would overflow or lose digits in half precision."""
    return DataType.FLOAT if dtype in HALVES else dtype
