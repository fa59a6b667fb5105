"""Calls for which a dynamic size decides the number or the rank of the results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .functions import handles
from .numbers import Number
from .sym_numbers import SYMBOLIC, compute, decided, fixed, unwrap
from .tensors import Traced, aten, leaves, sample_value
from .tracer import Tracer


class _Chunks(tuple[Any, ...]):
    """The parts that the sample has. Using them needs a check of their number, but the first and last always exist."""

    end: Callable[[int], Any]
    count_parts: Callable[[], int]

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int and index in (0, -1):
            return self.end(index)
        return super().__getitem__(index)

    def __len__(self) -> int:
        return self.count_parts()


@handles(torch.chunk, Tensor.chunk)
def _chunk(_: Tracer, input: Any, chunks: int, dim: int = 0) -> Any:
    if not isinstance(input, Traced) or not input.dim() or not isinstance(input.size(dim), SYMBOLIC):
        return NotImplemented
    size, parts = input.size(dim), _Chunks(aten.chunk.default(input, fixed(chunks), dim))
    if unwrap(size % chunks == 0) is True:
        return tuple(iter(parts))
    each = compute("sym_max", (size + chunks - 1) // chunks, 1)
    last = compute("sym_max", size - 1, 0) // each
    parts.end = lambda index: aten.slice.Tensor(input, dim, *((last * each, None) if index else (0, each)))
    parts.count_parts = lambda: fixed(last + 1) if decided(size) else chunks
    return parts


@handles(torch.unbind, Tensor.unbind)
def _unbind(_: Tracer, input: Any, dim: int = 0) -> Any:
    if not isinstance(input, Traced) or not input.dim() or type(input.entry.dims[dim]) is int:
        return NotImplemented
    return tuple(aten.select.int(input, dim, at) for at in range(fixed(input.size(dim))))


@handles(Tensor.split)
def _split(tracer: Tracer, x: Any, split_size: Any, dim: int = 0) -> Any:
    each = tracer.item(split_size) if isinstance(split_size, Tensor) and not split_size.dim() else split_size
    if not isinstance(each, int) or not isinstance(x, Traced):
        return NotImplemented
    if type(x.entry.dims[dim]) is int and not isinstance(each, SYMBOLIC):
        return NotImplemented
    size = x.size(dim)
    whole = [each] * (fixed(compute("sym_max", (size + each - 1) // each, 1)) - 1)
    return tuple(aten.split_with_sizes.default(x, [*whole, size - sum(whole)], dim))


@handles(torch.squeeze, Tensor.squeeze)
def _squeeze(tracer: Tracer, input: Any, *dims: Any, dim: Any = None, axis: Any = None) -> Any:
    """The rule keeps a dynamic axis, and checks that it is not 1. An axis that is 1 in the sample must stay so."""
    if not isinstance(input, Traced) or not input.dim():
        return NotImplemented
    named = [x for x in leaves([dims, dim, axis]) if x is not None] or range(input.dim())
    dynamic = sorted(at % input.dim() for at in named if isinstance(input.entry.dims[at], str))
    ones = [at for at in dynamic if sample_value(input.size(at)) == 1 and decided(input.size(at) == 1)]
    kept = (unwrap(input.size(at) != 1) for at in dynamic if at not in ones)
    tracer.questions.preferred += [condition for condition in kept if isinstance(condition, Number)]
    if not ones:
        return NotImplemented
    shape = [1 if at in ones else size for at, size in enumerate(input.shape)]
    return aten.squeeze.dims(aten.view.default(input, shape), list(named))
