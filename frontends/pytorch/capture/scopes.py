"""What the sides of branches and the bodies of loops do to tensors, so that it can be undone and then merged."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from converter.errors import Refusal

from ..graph.nodes import Ref
from . import frames
from .numbers import Number, Numbers, Reach
from .recording import Recording
from .sym_numbers import unwrap
from .tensors import Entry, Memory
from .weights import Weights

_LARGEST_MADE_UP = 1024  # a tensor that is stretched to a longer axis gets no data


class MemoryState(NamedTuple):
    reach: Reach
    is_blank: bool
    is_spoiled: bool
    contents: dict[Any, Any]  # a copy of each storage that is written to

    @classmethod
    def of(cls, memory: Memory, storages: Iterable[Any]) -> MemoryState:
        return cls(memory.reach, memory.is_blank, memory.is_spoiled, {x: x.clone() for x in storages})

    def apply(self, memory: Memory) -> None:
        memory.reach, memory.is_blank, memory.is_spoiled = self.reach, self.is_blank, self.is_spoiled
        for storage, content in self.contents.items():
            if storage.nbytes() == content.nbytes():
                storage.copy_(content)


@dataclass
class Scope:
    is_rehearsal: bool  # whether it is not what the sample does, or only the first of many times
    start: int = field(default_factory=lambda: Memory().number)
    undo: contextlib.ExitStack[Any] = field(default_factory=contextlib.ExitStack)
    before: dict[Memory, MemoryState] = field(default_factory=dict)  # of the outer memory that has changed
    after: dict[Memory, MemoryState] = field(default_factory=dict)  # the same, once the scope is closed


class Scopes:
    """Its methods work on plain tensors, so the tracer must be paused."""

    def __init__(self, numbers: Numbers, recording: Recording, weights: Weights) -> None:
        self._numbers, self._recording, self._weights = numbers, recording, weights
        self.open: list[Scope] = []
        self._merged: weakref.WeakSet[Memory] = weakref.WeakSet()

    @property
    def is_rehearsal(self) -> bool:
        return any(scope.is_rehearsal for scope in self.open)

    def next(self) -> Scope:
        """One like that which would open now, to ask what is outside it."""
        return Scope(is_rehearsal=False)

    def close(self) -> None:
        scope = self.open.pop()
        for memory, state in scope.before.items():
            scope.after[memory] = MemoryState.of(memory, state.contents)
            state.apply(memory)
        scope.undo.close()

    def assign(self, owner: Any, **values: Any) -> None:
        """Set attributes until the current scope ends."""
        for name, value in values.items():
            if self.open:
                self.open[-1].undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

    def is_outer(self, memory: Memory, scope: Scope) -> bool:
        return memory.number < scope.start or self._weights.owns(memory)

    def keep(self, memory: Memory, storages: Iterable[Any] = ()) -> None:
        """Call this before a change to the memory."""
        if self.open and self.is_outer(memory, self.open[-1]):
            contents = self.open[-1].before.setdefault(memory, MemoryState.of(memory, ())).contents
            contents |= {x: x.clone() for x in storages if x not in contents}

    def before_write(self, entry: Entry, *, reshapes: bool) -> None:
        memory = entry.memory
        if reshapes and self.open and self.is_outer(memory, self.open[-1]):
            raise Refusal("the model reshapes a tensor in place inside a branch or loop", "call it out of place")
        self.keep(memory, [entry.value.untyped_storage()] if self.open and not entry.value.is_meta else [])
        if reshapes or not self._merged:
            return
        if any(map(self._weights.owns, memory.origins)):
            raise Refusal("whether the model writes to a weight depends on a branch or loop", "write to a clone()")
        origins = memory.origins | {memory}
        for other in {*memory.origins, *(x for x in self._merged if not origins.isdisjoint(x.origins))} - {memory}:
            self.keep(other)
            other.is_spoiled, other.spoiled_at = True, frames.location()

    def share(self, memory: Memory, sources: Iterable[Memory]) -> Memory:
        """Note that, depending on the path taken, the memory may be one of these."""
        memory.origins |= {origin for source in sources for origin in (source, *source.origins)}
        memory.is_conditional = True
        self._merged.add(memory)
        return memory

    def fit(self, entry: Entry) -> None:
        """Give a tensor the sizes that the conditions around it imply, and a sample of those sizes."""
        numbers, recording, value = self._numbers, self._recording, entry.value
        dims = tuple(map(numbers.algebra.canonical, entry.dims))
        shape = tuple(map(numbers.hint_for, dims, value.shape))
        is_narrower = any(type(new) is not type(old) for new, old in zip(dims, entry.dims, strict=True))
        if shape == value.shape and not is_narrower:
            return
        sizes = [Ref(x.name) if isinstance(x, Number) else x for x in map(unwrap, entry.sizes())] if is_narrower else []
        operator, settings = ("aten.view.default", [sizes]) if is_narrower else ("aten.alias.default", [])
        name = recording.add(operator, [Ref(entry.name), *settings])
        self.assign(entry, name=name, dims=dims, value=value if shape == value.shape else _stretched(value, shape))
        recording.declare(name, entry.value, dims)


def _stretched(value: Any, shape: tuple[int, ...]) -> Any:
    """A tensor of this shape, with the sample's numbers and its order in memory."""
    is_large = any(new > max(old, _LARGEST_MADE_UP) for new, old in zip(shape, value.shape, strict=True))
    order = sorted(range(value.dim()), key=lambda axis: 0 if value.is_contiguous() else -value.stride(axis))
    made = torch.empty_permuted(shape, order, dtype=value.dtype, device="meta" if is_large else value.device)
    if made.is_meta or not value.numel():
        return made.zero_()
    for axis, size in enumerate(shape):
        value = value.index_select(axis, torch.arange(size, device=value.device) % value.shape[axis])
    return made.copy_(value)
