"""Functions that make tensors."""

from __future__ import annotations

import functools
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.shapes.tracking import contents

from ...element_types import stored_type
from ...rules import creation
from ...rules.shapes import broadcast, one_size, sizes
from ...rules.table import choose
from ..reader import type_of
from .arithmetic import promoted
from .shapes import astype
from .table import rule

rule("F.diag")(creation.diagonal)


@rule("Tensor.__new__")
def tensor(b: Builder, cls: Any, data: Any, dtype: Any = None, *placement: Any, **named_placement: Any) -> Value:
    value = _number(b, data)
    return value if dtype is None else astype(b, value, dtype)


def _number(b: Builder, value: Any) -> Value:
    return b.const(value) if isinstance(value, bool) else promoted(b, value)[0]


@rule("F.full")
def full(b: Builder, shape: Any, value: Any, dtype: Any = None, device: Any = None) -> Value:
    fill = _number(b, value) if dtype is None else b.const(value, stored_type(type_of(dtype)))
    return broadcast(b, fill, shape)


def _filled(value: int, b: Builder, shape: Any, dtype: Any = "float32", device: Any = None) -> Value:
    return full(b, shape, value, dtype)


@rule("F.full_like")
def full_like(b: Builder, inp: Value, value: Any) -> Value:
    return full(b, b.shape(inp), value, b.dtype(inp))


for _name, _value in {"zeros": 0, "ones": 1}.items():
    rule(f"F.{_name}")(functools.partial(_filled, _value))
    rule(f"F.{_name}_like")(functools.partial(full_like, value=_value))


@rule("F.linspace")
def linspace(b: Builder, start: Any, stop: Any, num: Any, dtype: Any = "float32", device: Any = None) -> Value:
    return astype(b, creation.linspace(b, start, stop, num), dtype)


@rule("F.arange")
def arange(
    b: Builder, start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = "float32", device: Any = None
) -> Value:
    bounds = [0, start, step] if stop is None else [start, stop, step]
    if all(isinstance(bound, int) or (isinstance(bound, Value) and contents(bound)) for bound in bounds):
        return astype(b, b.Range(*(one_size(b, bound) for bound in bounds)), dtype)
    first, end, stride = (b.const(bound, DataType.FLOAT) for bound in bounds)
    count = b.Ceil(b.Div(b.Sub(end, first), stride))
    return linspace(b, first, b.Add(first, b.Mul(stride, b.Sub(count, 1))), count, dtype)


@rule("F.eye")
def eye(b: Builder, N: Any, M: Any = None, dtype: Any = "float32", device: Any = None) -> Value:
    size = sizes(b, N if M is None else [N, M])
    return astype(b, creation.on_diagonal(b, size[0], size[-1], 0), dtype)


@rule("F.meshgrid")
def meshgrid(b: Builder, *inputs: Value, indexing: str = "xy") -> list[Value]:
    axes = list(range(len(inputs)))
    if choose({"xy": True, "ij": False}, indexing, "indexing"):
        axes[:2] = axes[1::-1]
    shape = [b.dim(inputs[axis], 0) for axis in axes]
    return [
        b.Expand(b.Reshape(x, [-1, *[1] * (len(axes) - 1 - axis)]), shape) for x, axis in zip(inputs, axes, strict=True)
    ]
