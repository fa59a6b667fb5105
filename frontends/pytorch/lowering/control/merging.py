"""Merges values where paths meet: after a branch, or at the start of a loop body.

Each path's value is first *frozen*: its tensors and containers are paired with their current contents. The *form*
describes the merged value. It starts as one path's frozen value, and is *widened* by each other path's. A part that
differs between paths becomes a `Slot`, which the If or Loop passes as an input or output.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import onnx_ir as ir
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Signature, Value
from converter.ir.sizes import Size
from converter.ops.complex import Complex, real_part
from converter.ops.promotion import as_number

from ...graph.nodes import Ref
from .heap import UNDEFINED, Box, Failed, Heap, Items, Place
from .sequences import Dims, common_dims, new_items, sequence_of


@dataclass(frozen=True, eq=False)
class Frozen:
    """A tensor or a box, with what it held at the end of a path."""

    handle: Ref | Box
    content: Any


@dataclass(frozen=True)
class Slot:
    kind: Literal["tensor", "complex", "number", "sequence"]
    dtype: DataType
    dims: Dims
    sources: tuple[Place, ...] = field(default=(), compare=False)  # the places that it may share memory with


@dataclass(frozen=True)
class AnyBox:
    """A container that is a different object on different paths."""

    content: Any
    sources: tuple[Box, ...] = field(compare=False)


class Merging:
    def __init__(self, b: Builder, heap: Heap, fail: Callable[[Refusal], Failed]) -> None:
        self._b, self._heap, self._fail = b, heap, fail

    def freeze(self, x: Any) -> Any:
        if isinstance(x, Ref | Box):
            return Frozen(x, self.content(x))
        return _mapped(self.freeze, x) if isinstance(x, tuple | dict) else x

    def content(self, x: Ref | Place) -> Any:
        """The current content of a tensor or box, frozen."""
        try:
            content = self._heap.read(x)
            if isinstance(content, Items):
                sequence_of(self._heap, content)
        except Failed as failed:
            return failed
        except Refusal as refusal:
            return self._fail(refusal)
        if isinstance(x, Ref | Box):
            return self.freeze(content)
        return Frozen(self._heap.tensor(content), content)

    def widen(self, form: Any, x: Any) -> Any:
        try:
            return self._widen(form, x)
        except Failed as failed:
            return failed
        except Refusal as refusal:
            return self._fail(refusal)

    def _widen(self, form: Any, x: Any) -> Any:
        if isinstance(form, Failed) or _same(form, x):
            return form
        if form is UNDEFINED or x is UNDEFINED:
            return self._loose(x if form is UNDEFINED else form)
        if isinstance(form, tuple) and isinstance(x, tuple) and len(form) == len(x):
            return tuple(map(self.widen, form, x))
        if isinstance(form, dict) and isinstance(x, dict) and list(form) == list(x):
            return {key: self.widen(part, x[key]) for key, part in form.items()}
        first, second = _as_box(form), _as_box(x)
        if first and second:
            return AnyBox(self.widen(first.content, second.content), first.sources + second.sources)
        return _joined(*(self._slot(y) for y in (form, x) if y != ()))

    def _loose(self, form: Any) -> Any:
        """The form of a value that another path leaves undefined. That path's dummy lacks the dynamic sizes."""
        if isinstance(form, tuple | dict):
            return _mapped(lambda part: self.widen(part, UNDEFINED), form)
        if box := _as_box(form):
            return AnyBox(self.widen(box.content, UNDEFINED), box.sources)
        if not isinstance(form, Frozen | Slot | Items | Size | Value):
            return form
        slot = self._slot(form)
        return dataclasses.replace(slot, dims=tuple(size if isinstance(size, int) else None for size in slot.dims))

    def _slot(self, x: Any) -> Slot:
        b = self._b
        if isinstance(failed := x.content if isinstance(x, Frozen) else x, Failed):
            raise failed
        match x:
            case Slot():
                return x
            case Frozen(Ref() as tensor, content):
                part, sources = real_part(content), (self._heap.place(tensor),)
                kind: Literal["tensor", "complex"] = "complex" if isinstance(content, Complex) else "tensor"
                return Slot(kind, b.dtype(part), b.dims(part), sources)
            case Items():
                return Slot("sequence", x.dtype, x.dims, (x.memory,))
            case tuple() if (each := _joined(*map(self._slot, x))).kind == "tensor":
                return dataclasses.replace(each, kind="sequence")
            case tuple():
                raise Refusal("the length of a list that holds no tensors is known only when the model runs")
            case bool() | Value(dtype=DataType.BOOL):
                return Slot("number", DataType.BOOL, ())
            case int() | Size():
                return Slot("number", DataType.INT64, ())
            case float() | Value():
                return Slot("number", DataType.DOUBLE, ())
        what = "None" if x is None else "a string" if isinstance(x, str) else "a module, a dict or an object"
        raise Refusal(f"whether a variable is {what} depends on the path taken", "give it a tensor on every path")

    def pack(self, form: Any, x: Any) -> list[Value]:
        """The values that fill the form's slots on a path whose frozen value is `x`."""
        if isinstance(form, Slot):
            return self._stand_in(form) if x is UNDEFINED else self._filling(form, x)
        if isinstance(form, AnyBox):
            return self.pack(form.content, x if x is UNDEFINED else x.content)
        keys = form if isinstance(form, dict) else range(len(form) if isinstance(form, tuple) else 0)
        return [value for key in keys for value in self.pack(form[key], x if x is UNDEFINED else x[key])]

    def _filling(self, slot: Slot, x: Any) -> list[Value]:
        if slot.kind == "number":
            return [self._b.const(x, slot.dtype)]
        if slot.kind != "sequence":
            return [x.content] if slot.kind == "tensor" else [x.content.real, x.content.imag]
        if isinstance(x, Items):
            return [x.sequence]
        return [self._b.SequenceConstruct(*(part.content for part in x))] if x else self._stand_in(slot)

    def _stand_in(self, slot: Slot) -> list[Value]:
        b = self._b
        if slot.kind == "sequence":
            return [b.SequenceEmpty(dtype=slot.dtype)]
        zeros = b.Expand(b.const(0, slot.dtype), [size if isinstance(size, int) else 1 for size in slot.dims])
        return [zeros] * (1 + (slot.kind == "complex"))

    def unpack(self, form: Any, values: Iterator[Value]) -> Any:
        """A value of this form, with the next `values` in its slots."""
        b, heap = self._b, self._heap
        match form:
            case Frozen():
                return form.handle
            case tuple() | dict():
                return _mapped(lambda part: self.unpack(part, values), form)
            case AnyBox():
                content = self.unpack(form.content, values)
                if isinstance(content, Failed):
                    return content
                heap.entangle(box := heap.box(content), *form.sources)
                return box
            case Slot("number"):
                return b.size(next(values)) if form.dtype == DataType.INT64 else as_number(b, next(values))
            case Slot("sequence"):
                return new_items(heap, next(values), form.dtype, form.dims, form.sources)
            case Slot():
                parts = [b.assume_shape(next(values), form.dims) for _ in signatures(form)]
                heap.entangle(tensor := heap.tensor(Complex(*parts) if parts[1:] else parts[0]), *form.sources)
                return tensor
        return form


def signatures(form: Any) -> list[Signature]:
    """The type and shape of each value that the slots hold."""
    if isinstance(form, Slot):
        if form.kind == "sequence":
            return [(ir.SequenceType(ir.TensorType(form.dtype)), None)]
        return [(ir.TensorType(form.dtype), form.dims)] * (1 + (form.kind == "complex"))
    parts = [form.content] if isinstance(form, AnyBox) else form.values() if isinstance(form, dict) else form
    return [x for part in parts for x in signatures(part)] if isinstance(form, AnyBox | dict | tuple) else []


def _mapped(function: Callable[[Any], Any], x: tuple[Any, ...] | dict[Any, Any]) -> Any:
    return tuple(map(function, x)) if isinstance(x, tuple) else {key: function(part) for key, part in x.items()}


def _same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second) or isinstance(first, tuple | dict):
        return first is second
    if isinstance(first, Frozen):
        return bool(first.handle == second.handle)
    # Equal sizes are not enough: each may be computed inside its own branch, and be invisible outside it.
    return first.vector is second.vector if isinstance(first, Size) else bool(first == second)


def _as_box(form: Any) -> AnyBox | None:
    if isinstance(form, Frozen) and isinstance(form.handle, Box):
        return AnyBox(form.content, (form.handle,))
    return form if isinstance(form, AnyBox) else None


def _joined(slot: Slot, *others: Slot) -> Slot:
    for other in others:
        if (slot.kind, slot.dtype) != (other.kind, other.dtype):
            raise Refusal("the type of a value depends on the path taken", "cast it to one type on every path")
        slot = Slot(slot.kind, slot.dtype, common_dims(slot.dims, other.dims), slot.sources + other.sources)
    return slot
