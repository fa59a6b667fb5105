"""Merges what several paths leave in variables and objects.

A *form* describes a merged value. It starts as one path's value, and is widened by each other path's. A tensor, number
or list that differs between the paths becomes a `Slot`, which the If or Loop passes on.
"""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from converter.ir.symbols import Dim

from ..algebra import Algebra
from ..numbers import Number, Reach, hint_of
from ..sym_numbers import unwrap
from ..tensors import Entry, Memory, Traced
from ..tracer import Tracer
from .lists import NUMBER_TYPES, Counted, OpenList, Stored
from .objects import Content, Objects, Unmergeable, attributes_of, fill
from .other_sizes import size_parts
from .paths import Path

UNSET = object()  # what a variable holds on a path that never reads it
_DEEPEST = 16
_COMPARED = (bool, int, float, complex, str, bytes, range, torch.dtype, torch.device)


class PlainListGrows(Unmergeable):
    """Only an `OpenList` can have a length that depends on the path."""


@dataclass(eq=False)
class Same:
    value: Any
    path: Path


@dataclass(eq=False)
class Slot:
    kind: type  # `torch.Tensor`, or a type of number
    dtype: Any
    dims: tuple[Dim | None, ...]  # `None` where the paths differ
    algebra: Algebra
    reach: Reach
    names: frozenset[str] = frozenset()  # the user's sizes that it depends on
    origins: frozenset[Memory] = frozenset()  # the memory that it may share
    symbol: Dim | None = None  # of an integer, or the length of a list
    signed: bool = False
    is_list: bool = False  # of such tensors or numbers
    chosen_at: frozenset[str] = frozenset()  # as for a `Number`


@dataclass(eq=False)
class Built:
    """A container or an object, with a form for each of its items. A list of unknown length has one `Slot` for all."""

    like: Any
    keys: tuple[Any, ...]
    parts: list[Form]
    attributes: Form | None = None
    sources: list[Any] = field(default_factory=list)  # the containers from before the paths that it may be


Form = Same | Slot | Built


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, Traced) and isinstance(second, Traced):
        return first.entry is second.entry
    if isinstance(first, types.MethodType) and isinstance(second, types.MethodType):
        return first == second
    first, second = unwrap(first), unwrap(second)
    return first is second or (type(first) is type(second) and type(first) in _COMPARED and first == second)


def _whole_list(form: Built) -> Slot | None:
    first = form.parts[0] if form.parts else None
    return first if isinstance(first, Slot) and first.is_list else None


class Merging:
    def __init__(self, tracer: Tracer, objects: Objects) -> None:
        """Make it before the paths run."""
        self._tracer, self._objects, self._algebra = tracer, objects, tracer.numbers.algebra
        self._outer_sizes = set(self._algebra.atoms)
        self._widened: dict[Hashable, tuple[Form, Any]] = {}  # so that two variables for one tensor stay that

    def widen(self, form: Form, x: Any, path: Path, depth: int = 0) -> Form:
        if depth > _DEEPEST:
            raise Unmergeable("its objects are nested too deeply")
        if isinstance(form, Same) and _is_same(form.value, x):
            return form
        if isinstance(form, Same) and form.value is UNSET:
            form, x = Same(x, path), UNSET
        key = id(form.value if isinstance(form, Same) else form), id(x), path
        if key not in self._widened:
            made = self._loose(form, depth) if x is UNSET else self._joined(form, Same(x, path), depth)
            self._widened[key] = made, (form, x)
        return self._widened[key][0]

    def place(self, x: Any, path: Path) -> Built:
        """The form of a variable or a container that exists before the paths, as one of them leaves it."""
        keys, values = path.content(x) or Content((), ())
        parts: list[Form] = [self._stored(y, path) if isinstance(y, Counted) else Same(y, path) for y in values]
        return Built(x, keys, parts)

    def widen_place(self, form: Built, x: Any, path: Path, depth: int = 0) -> Built:
        other = self.place(x, path)
        is_uneven = len(form.parts) != len(other.parts) or _whole_list(form) or _whole_list(other)
        if isinstance(x, list) and is_uneven:
            if type(x) is not OpenList and form.like is x:
                raise PlainListGrows("the length of a list depends on the path taken")
            return Built(form.like if form.like is x else OpenList(), (), [self._list_slot(form, other)])
        if is_uneven or not all(map(_is_same, form.keys, other.keys)) or isinstance(x, set):
            what = "a variable exists" if isinstance(x, types.CellType) else f"a {type(x).__name__} has an item"
            raise Unmergeable(f"whether {what} depends on the path taken")
        values = (path.content(x) or Content((), ())).values
        parts = [self.widen(part, y, path, depth + 1) for part, y in zip(form.parts, values, strict=True)]
        return Built(form.like, form.keys, parts)

    def _opened(self, form: Form) -> Form:
        """One level of the value, as a `Slot` or a `Built` if it can be one."""
        if not isinstance(form, Same):
            return form
        x, path = unwrap(form.value), form.path
        if isinstance(x, torch.Tensor):
            entry = self.entry(x)
            if entry.memory.is_spoiled or getattr(x, "quantized", None) is not None:
                raise Unmergeable("a tensor that it passes on is quantized, or may have been written to")
            dims, names = tuple(self._outer(size, path) for size in entry.dims), self._algebra.names_in(*entry.dims)
            origins = frozenset([entry.memory, *entry.memory.origins])
            reach = max(entry.reach, path.written[entry.memory].reach) if entry.memory in path.written else entry.reach
            return Slot(torch.Tensor, entry.value.dtype, dims, path.algebra, reach, names, origins)
        if type(hint_of(x)) in NUMBER_TYPES:
            return self._number_slot(x, path)
        attributes, has_items = attributes_of(x), isinstance(x, list | tuple | dict)
        if not has_items and (attributes is None or isinstance(x, torch.nn.Module) or x in self._objects):
            return form
        built = self.place(x, path) if has_items else Built(x, (), [])
        built.attributes = None if attributes is None else self.place(attributes, path)
        built.sources = [x] if x in self._objects and not isinstance(x, tuple) else []
        return built

    def _number_slot(self, x: Any, path: Path) -> Slot:
        kind, algebra = type(hint_of(x)), path.algebra
        symbol = x.symbol if isinstance(x, Number) else x if kind is int else None
        slot = Slot(kind, NUMBER_TYPES[kind], (), algebra, Reach.LITERALS, symbol=self._outer(symbol, path))
        slot.signed = kind is int and (symbol is None or not algebra.is_not_negative(algebra.canonical(symbol)))
        if isinstance(x, Number):
            slot.reach, slot.names, slot.chosen_at = x.reach, x.names, x.chosen_at
        return slot

    def entry(self, x: Any) -> Entry:
        """Unlike the tracer's method, this accepts a tensor from a path that has ended."""
        return x.entry if isinstance(x, Traced) and x.entry.numbers is self._tracer.numbers else self._tracer.entry(x)

    def _outer(self, size: Dim | None, path: Path) -> Dim | None:
        """The size, if it means something outside the path."""
        for spelling in () if size is None else (size, path.algebra.canonical(size)):
            if self._outer_sizes.issuperset(x for x in size_parts(spelling, self._algebra) if isinstance(x, str)):
                return spelling
        return None

    def _joined(self, form: Form, value: Same, depth: int) -> Form:
        first, second = self._opened(form), self._opened(value)
        if isinstance(first, Slot) and isinstance(second, Slot):
            return self._either(first, second)
        if isinstance(first, Built) and isinstance(second, Built):
            kinds = {list if type(x.like) is OpenList else type(x.like) for x in (first, second)}
            if len(kinds) == 1:
                made = Built(first.like, (), [])
                if isinstance(second.like, list | tuple | dict):
                    like = OpenList() if isinstance(first.like, list) and first.like is second.like else first.like
                    made = self.widen_place(dataclasses.replace(first, like=like), second.like, value.path, depth)
                if isinstance(first.attributes, Built):
                    made.attributes = self.widen_place(first.attributes, vars(second.like), value.path, depth)
                made.sources = first.sources + second.sources
                return made
        raise Unmergeable(f"it leaves {_described(first)} on one path and {_described(second)} on another")

    def _either(self, first: Slot, second: Slot) -> Slot:
        order = (bool, int, float, torch.Tensor)
        narrow, wide = sorted((first, second), key=lambda slot: order.index(slot.kind))
        # A number may stand for a float, or for a tensor with one element of its kind.
        is_float = wide.dtype.is_floating_point
        promotes = narrow.kind is not torch.Tensor and (is_float or (narrow.kind is bool) == (wide.dtype == torch.bool))
        fits = first.dtype == second.dtype or (promotes and (is_float or narrow.kind is not float))
        if not fits or len(first.dims) != len(second.dims):
            raise Unmergeable(f"it leaves {_described(first)} on one path and {_described(second)} on another")

        def common(a: Dim | None, b: Dim | None) -> Dim | None:
            if a is None or b is None:
                return None
            holds = [algebra.canonical(a) == algebra.canonical(b) for algebra in (second.algebra, first.algebra)]
            return a if holds[0] else b if holds[1] else None

        return dataclasses.replace(
            wide,
            dims=tuple(map(common, first.dims, second.dims)),
            algebra=self._algebra,
            reach=max(first.reach, second.reach),
            names=first.names | second.names,
            origins=first.origins | second.origins,
            symbol=common(first.symbol, second.symbol),
            signed=first.signed or second.signed,
            chosen_at=first.chosen_at | second.chosen_at,
        )

    def _stored(self, items: Counted, path: Path) -> Slot:
        if not isinstance(items, Stored) or items.memory.is_spoiled:
            raise Unmergeable("it passes on a range or the parts of a tensor, whose number is not known")
        dims, count = tuple(self._outer(size, path) for size in items.dims), self._outer(items.count, path)
        origins = items.memory.origins
        return Slot(
            items.kind, items.dtype, dims, path.algebra, Reach.VALUES, frozenset(), origins, count, is_list=True
        )

    def _list_slot(self, *lists: Built) -> Slot:
        items = [self._opened(part) for form in lists for part in form.parts]
        slots = [item for item in items if isinstance(item, Slot)]
        if len(slots) < len(items) or len({(x.kind, x.dtype) for x in slots}) > 1 or slots[0].dtype.is_complex:
            raise Unmergeable("a list whose length depends on the path must hold real tensors or numbers of one type")
        whole = slots[0]
        for slot in slots[1:]:
            whole = self._either(whole, slot)
        return dataclasses.replace(whole, algebra=self._algebra, reach=Reach.VALUES, symbol=None, is_list=True)

    def _loose(self, form: Form, depth: int) -> Form:
        """The form of a value that another path leaves unset. That path's stand-in lacks the dynamic sizes."""
        if isinstance(form, Same) and (form.value in self._objects or isinstance(form.value, np.generic)):
            return form
        if isinstance(form, Same) and not isinstance(unwrap(form.value), Number) and type(form.value) in _COMPARED:
            return form
        form = self._opened(form)
        if isinstance(form, Slot):
            dims = tuple(size if isinstance(size, int) else None for size in form.dims)
            return dataclasses.replace(form, dims=dims, symbol=None)
        if isinstance(form, Built):
            parts = [self._loose(part, depth + 1) for part in form.parts]
            return dataclasses.replace(
                form, parts=parts, attributes=form.attributes and self._loose(form.attributes, depth)
            )
        return form


def _described(form: Form) -> str:
    if isinstance(form, Slot) and form.kind is torch.Tensor:
        return f"a tensor of {str(form.dtype).removeprefix('torch.')} with {len(form.dims)} axes"
    x = form.value if isinstance(form, Same) else form.like if isinstance(form, Built) else form.kind()
    return "None" if x is None else f"a {type(x).__name__}"


def fillings(form: Form, x: Any, path: Path) -> Iterator[tuple[Slot, Any]]:
    """Each slot, and what the path has for it. For a list, that is a tuple of its items."""
    if isinstance(form, Slot):
        yield form, x
    elif isinstance(form, Built):
        content = None if x is UNSET else path.content(x)
        if whole := _whole_list(form):
            yield whole, content.values if content else ()
        else:
            values = content.values if content else [UNSET] * len(form.parts)
            for part, value in zip(form.parts, values, strict=True):
                yield from fillings(part, value, path)
        if form.attributes:
            yield from fillings(form.attributes, x if x is UNSET else vars(x), path)


def outline(form: Form | None, slots: dict[Slot, int]) -> Hashable:
    """It is equal for two forms if a loop's body that was traced for one is right for the other."""
    if isinstance(form, Slot):
        return slots.setdefault(form, len(slots)), form.kind, form.dtype, form.dims, form.symbol, form.signed
    if isinstance(form, Built):
        return tuple(outline(part, slots) for part in (*form.parts, form.attributes))
    return None


class Builder:
    """Makes the merged values, given a value for each slot."""

    def __init__(self, values: Mapping[Slot, Any]) -> None:
        self._made: dict[Form, Any] = dict(values.items())
        self.copies: list[tuple[Any, Any]] = []  # each new container, and an old one that it may have been

    def content(self, form: Built) -> Content:
        return Content(form.keys, tuple(map(self.value, form.parts)))

    def value(self, form: Form) -> Any:
        if isinstance(form, Same):
            return form.value
        if isinstance(form, Built) and form not in self._made:
            made = self._made[form] = self._new(form)
            self.copies += [(made, source) for source in form.sources]
        return self._made[form]

    def _new(self, form: Built) -> Any:
        kind, content = type(form.like), self.content(form)
        if isinstance(form.like, tuple):
            return getattr(kind, "_make", kind)(content.values)
        made = kind() if kind in (list, OpenList) else copy.copy(form.like)
        if isinstance(made, list | dict):
            fill(made, content)
        if isinstance(form.attributes, Built):
            fill(vars(made), self.content(form.attributes))
        return made
