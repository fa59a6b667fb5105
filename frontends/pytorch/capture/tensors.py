"""Traced tensors: what the model holds while it is traced, and what the tracer knows about each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from converter.ir.symbols import Dim
from converter.ir.weights import Array, Weight

from .numbers import Numbers, Reach, hint_of
from .sym_numbers import SYMBOLIC, unwrap, wrap

aten = torch.ops.aten


@dataclass(eq=False)
class Memory:
    """What a tensor and its views share."""

    reach: Reach = Reach.LITERALS  # of what was written to it
    is_blank: bool = False  # a tensor without data was written to it
    # If NumPy can write to it too: the tensor that it was given, and that tensor's content when we last looked.
    lent: tuple[Entry, Array] | None = None
    # `reshape` and `contiguous` may copy for the sample, and not where a dynamic size is 1. For each memory that would
    # then be this one: the conditions that keep the two apart. They are `doubts` there once this one is written to.
    twins: list[tuple[Memory, list[Any]]] = field(default_factory=list)
    doubts: list[Any] = field(default_factory=list)
    is_rearranged: bool = False  # whether a tensor may lie in it out of order, or with gaps
    origins: frozenset[Memory] = frozenset()  # what it may be, depending on a branch or loop
    is_conditional: bool = False  # whether it comes from a branch or loop, or is written to in one
    is_spoiled: bool = False  # whether a write has changed it on some paths only, which the graph does not follow
    spoiled_at: str = ""  # the place of that write
    number: int = field(default_factory=itertools.count().__next__)  # later ones have higher numbers


@dataclass(eq=False)
class Entry:
    """A tensor of the graph."""

    numbers: Numbers  # of the trace that it belongs to
    name: str
    value: Any  # for the sample; on the meta device if it depends on weights that are not loaded
    dims: tuple[Dim, ...]
    own_reach: Reach
    memory: Memory
    unloaded: Weight | None = None  # the data of a weight whose `value` has none

    @property
    def reach(self) -> Reach:
        return max(self.own_reach, self.memory.reach)

    @property
    def is_known(self) -> bool:
        """Whether it has this value for every input."""
        return self.reach <= Reach.WEIGHTS

    @property
    def has_data(self) -> bool:
        return not (self.value.is_meta or self.memory.is_blank)

    @property
    def is_static(self) -> bool:
        return all(isinstance(self.numbers.algebra.canonical(size), int) for size in self.dims)

    def size(self, axis: int) -> Any:
        """An `int`, or a symbolic one."""
        size = self.dims[axis]
        if isinstance(size, int):
            return size
        return wrap(self.numbers.size(size, self.name, axis % len(self.dims), self.value.shape[axis]))

    def sizes(self) -> list[Any]:
        return [self.size(axis) for axis in range(len(self.dims))]

    def strides(self) -> list[Any] | None:
        """`None` if the tensor has gaps in memory, whose lengths we do not follow."""
        value, axes = self.value, range(len(self.dims))
        if self.is_static:
            return list(value.stride())
        order = list(axes) if value.is_contiguous() else sorted(axes, key=lambda axis: -value.stride(axis))
        if not value.permute(order).is_contiguous():
            return None
        return [math.prod(map(self.size, order[order.index(axis) + 1 :])) for axis in axes]


class Traced(torch.Tensor):  # type: ignore[misc]
    """Holds no data, and takes its sizes from its entry. So no code can read either unnoticed.

    One that outlives its trace, in a cache of the model's, acts as the plain tensor.
    """

    entry: Entry
    quantized: Any = None  # for the sample, if the model takes this for a quantized tensor. The entry has its floats
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def of(entry: Entry) -> Traced:
        value = entry.value
        traced: Traced = torch.Tensor._make_wrapper_subclass(
            Traced,
            value.shape,
            dtype=value.dtype,
            device="cpu" if value.is_meta else value.device,
            dispatch_sizes_strides_policy="sizes",
        )
        traced.entry = entry
        return traced

    @property
    def shape(self) -> Any:
        return torch.Size(self.entry.sizes())

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.entry.size(dim)

    def dim(self) -> int:
        return len(self.entry.dims)

    ndim = property(dim)

    def numel(self) -> Any:
        return math.prod(self.entry.sizes())

    nelement = numel

    def tolist(self) -> Any:
        return torch.Tensor.tolist(self if self.entry.numbers.answers else self.entry.value)

    def numpy(self, *, force: bool = False) -> Any:
        return torch.Tensor.numpy(self if self.entry.numbers.answers else self.entry.value, force=force)

    def __repr__(self) -> str:
        return f"traced {self.entry.value.dtype}{list(self.entry.value.shape)}"

    def __format__(self, spec: str) -> str:
        return repr(self)

    @classmethod
    def __torch_dispatch__(cls, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator in LAYOUT_QUERIES:
            return LAYOUT_QUERIES[operator](args[0].entry, *args[1:])
        for x in leaves([args, kwargs]):
            if isinstance(x, Traced) and (answers := x.entry.numbers.answers):
                answers.leave_trace(x.entry.reach, "another thread")  # the tracer sees only its own
        return operator(*mapped(sample_value, args), **mapped(sample_value, kwargs or {}))


def _is_contiguous(x: Entry, order: Any = torch.contiguous_format) -> Any:
    return x.value.is_contiguous(memory_format=order)


# What C++ code asks about a `Traced`, and the answer. Layouts are those of the sample: they change no value.
LAYOUT_QUERIES: dict[Any, Callable[..., Any]] = {
    aten.dim.default: lambda x: len(x.dims),
    aten.sym_size.default: Entry.sizes,
    aten.size.default: lambda x: list(map(int, x.sizes())),
    aten.size.int: lambda x, dim: int(x.size(dim)),
    aten.sym_numel.default: lambda x: math.prod(x.sizes()),
    aten.numel.default: lambda x: int(math.prod(x.sizes())),
    aten.sym_stride.default: lambda x: x.strides() or x.value.stride(),
    aten.stride.default: lambda x: x.value.stride(),
    **dict.fromkeys((aten.storage_offset.default, aten.sym_storage_offset.default), lambda x: x.value.storage_offset()),
    **dict.fromkeys((aten.is_contiguous.default, aten.is_contiguous.memory_format), _is_contiguous),
    aten.is_strides_like_format.default: lambda x, order: aten.is_strides_like_format(x.value, order),
    aten.is_non_overlapping_and_dense.default: lambda x: aten.is_non_overlapping_and_dense(x.value),
    torch.ops.prim.layout.default: lambda x: x.value.layout,
}
if hasattr(aten, "sym_is_contiguous"):  # PyTorch 2.7 has none
    LAYOUT_QUERIES[aten.sym_is_contiguous.default] = _is_contiguous


def sample_value(x: Any) -> Any:
    return x.entry.value if isinstance(x, Traced) else hint_of(unwrap(x)) if isinstance(x, SYMBOLIC) else x


def mapped(function: Callable[[Any], Any], x: Any) -> Any:
    """Arguments with `function` applied to each leaf. Tuples become lists."""
    if isinstance(x, list | tuple):
        return [mapped(function, part) for part in x]
    return {key: mapped(function, part) for key, part in x.items()} if type(x) is dict else function(x)


def leaves(x: Any) -> list[Any]:
    if isinstance(x, list | tuple):
        return [leaf for part in x for leaf in leaves(part)]
    return leaves(list(x.values())) if type(x) is dict else [x]


def is_traced(x: Any) -> bool:
    return isinstance(x, (Traced, *SYMBOLIC))
