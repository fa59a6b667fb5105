"""Where paths meet: passes the slots through an If or a Loop, and puts the merged values in their places."""

from __future__ import annotations

import types
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from converter.ir.symbols import Dim

from ...graph.nodes import Node, Ref
from ...live.tensors import element_type
from .. import frames
from ..numbers import Number, Reach, hint_of
from ..sym_numbers import unwrap, wrap
from ..tensors import Memory
from ..tracer import Tracer
from . import forms
from .forms import UNSET, Built, Form, Merging, Same, Slot
from .lists import Stored, new_size
from .objects import Content, Objects, Unmergeable, fill
from .paths import Path


@dataclass(frozen=True)
class Variables:
    """What the code of a branch or loop can reach, and which of it matters afterwards."""

    roots: Sequence[Any]  # functions and cells
    dead: Collection[types.CellType] = ()  # not read again
    own: Collection[types.CellType] = ()  # not read again on a path that has `returned`
    returned: types.CellType | None = None
    given: Collection[Any] = ()  # the function's arguments, which its caller may hold too


class Junction:
    def __init__(self, tracer: Tracer, variables: Variables, start: Path) -> None:
        self._tracer, self._variables, self.start = tracer, variables, start
        with tracer.paused():
            self.objects = Objects(variables.roots)
        if self.objects.has_iterator:
            raise Unmergeable("it uses an iterator, which cannot be wound back")
        self._merging = Merging(tracer, self.objects)
        self._dead = set(map(id, variables.dead))
        self._cleared: set[int] = set()
        self.places: dict[int, Built] = {}
        self.result: Form = Same(None, start)
        self.copies: list[tuple[Any, Any]] = []  # new containers, each with an old one that others may still use

    def widen(self, first: Path, second: Path) -> None:
        """Take in what the paths leave. The form of a place starts from the first, when either has changed it."""
        merging, changed = self._merging, first.changed | second.changed
        self._cleared |= self._dead & changed.keys()
        for key in dict.fromkeys([*self.places, *changed]):
            if key in self._dead:
                continue
            place = self.objects.places[key][0]
            try:
                self.places[key] = merging.widen_place(
                    self.places.get(key) or merging.place(place, first), place, second
                )
            except Unmergeable:
                goes_on = [path for path in (first, second) if not self._has_returned(path)]
                if not goes_on[1:] and any(place is cell for cell in self._variables.own):
                    self._keep_only(goes_on[0] if goes_on else first, second if first in goes_on else first, place)
                else:
                    raise

    def _has_returned(self, path: Path) -> bool:
        content = self._variables.returned and path.content(self._variables.returned)
        return bool(content and content.values[0] is True)

    def _keep_only(self, path: Path, other: Path, cell: types.CellType) -> None:
        form = self._merging.place(cell, path)
        other.changed[id(cell)] = Content((), (UNSET,) * len(form.parts))
        self.places[id(cell)] = self._merging.widen_place(form, cell, other)

    def widen_result(self, first: Path, second: Path) -> None:
        self.result = self._merging.widen(Same(first.result, first), second.result, second)

    def require_plain_numbers(self, path: Path) -> None:
        """For a branch or loop whose numbers are later used where only a plain one will do."""
        is_marked = frames.location() in self._tracer.questions.rewriter.keeps_plain
        if is_marked and any(slot.kind in (int, float) and not slot.is_list for slot in self.fillings(path)):
            raise Unmergeable("it chooses a number that ONNX needs as a constant")

    def outline(self) -> Any:
        slots: dict[Slot, int] = {}
        return [(key, forms.outline(form, slots)) for key, form in self.places.items()]

    def fillings(self, path: Path) -> dict[Slot, Any]:
        pairs = [pair for key, form in self.places.items() for pair in forms.fillings(form, form.like, path)]
        return dict([*pairs, *forms.fillings(self.result, path.result, path)])

    def enter(self, values: Mapping[Slot, Any]) -> Any:
        """Fill the places, given a value for each slot. Returns the merged result."""
        builder = forms.Builder(values)
        with self._tracer.paused():
            for form in self.places.values():
                fill(form.like, builder.content(form))
            for key in self._cleared:
                fill(self.objects.places[key][0], Content((), ()))
            result = builder.value(self.result)
            if builder.copies:
                own, given = self._variables.own, self._variables.given
                in_use = Objects([*own, *given, *self._variables.roots]) if own else self.objects
            self.copies = [(new, old) for new, old in builder.copies if old in in_use]
        return result

    # One slot

    def argument(self, slot: Slot, x: Any, nodes: list[Node]) -> Any:
        """How a graph names what fills a slot. The calls that give it the slot's type are added to `nodes`."""
        if not slot.is_list:
            return self._tensor(slot, x, nodes) if slot.kind is torch.Tensor else self._number(slot, x, nodes)
        if x and isinstance(x[0], Stored):
            return Ref(x[0].name)
        dims = [size if isinstance(size, int) else None for size in slot.dims]
        tensors = [self._tensor(slot, item, nodes) for item in x]
        return self._added(nodes, "python.list", [element_type(slot.dtype), dims, tensors], {})

    def _number(self, slot: Slot, x: Any, nodes: list[Node]) -> Any:
        x = slot.kind() if x is UNSET else unwrap(x)
        if not isinstance(x, Number):
            return slot.kind(x)
        if type(x.hint) is slot.kind:
            return Ref(x.name)
        return self._added(nodes, "python.sym_float", [Ref(x.name)], {})

    def _tensor(self, slot: Slot, x: Any, nodes: list[Node]) -> Ref:
        if isinstance(x, torch.Tensor):
            return Ref(self._merging.entry(x).name)
        x, sample = unwrap(x), self._sample(slot, x)
        given = list(sample.shape) if x is UNSET else Ref(x.name) if isinstance(x, Number) else x
        operator = "aten.zeros.default" if x is UNSET else "aten.scalar_tensor.default"
        made = self._added(nodes, operator, [given], {"dtype": element_type(slot.dtype)})
        with self._tracer.paused():
            self._tracer.recording.declare(made.name, sample, tuple(sample.shape))
        return made

    def _added(self, nodes: list[Node], operator: str, args: list[Any], kwargs: dict[str, Any]) -> Ref:
        node, name = self._tracer.recording.node(operator, args, kwargs), self._tracer.recording.new_name("passed")
        node.outputs = [name]
        nodes.append(node)
        return Ref(name)

    def _sample(self, slot: Slot, x: Any) -> Any:
        with self._tracer.paused():
            if isinstance(x, torch.Tensor):
                entry = self._merging.entry(x)
                return entry.value if entry.has_data else entry.value.to("meta")
            if x is UNSET:
                return torch.zeros([size if isinstance(size, int) else 1 for size in slot.dims], dtype=slot.dtype)
            return torch.tensor(hint_of(unwrap(x)), dtype=slot.dtype)

    def passed(
        self, slot: Slot, x: Any, reach: Reach, names: frozenset[str], count: Dim | None = None
    ) -> tuple[str, Any]:
        """A new value of the graph for this slot, and its name. `x` is what the sample has there."""
        tracer, reach, names = self._tracer, max(reach, slot.reach), names | slot.names
        if slot.is_list:
            name, memory = tracer.recording.new_name("list"), tracer.scopes.share(Memory(), slot.origins)
            samples = x[0].samples if x and isinstance(x[0], Stored) else tuple(self._sample(slot, item) for item in x)
            count = new_size(tracer, Reach.VALUES) if count is None else count
            return name, Stored(tracer, name, slot.kind, slot.dtype, slot.dims, count, samples, memory)
        if slot.kind is torch.Tensor:
            dims = [new_size(tracer, reach, names) if size is None else size for size in slot.dims]
            y = tracer.new("merged", self._sample(slot, x), dims, reach)
            tracer.scopes.share(y.entry.memory, slot.origins)
            return y.entry.name, y
        name, hint = tracer.recording.new_name("merged"), slot.kind() if x is UNSET else slot.kind(hint_of(unwrap(x)))
        number = Number(tracer.numbers, name, hint, reach, "item", names)
        number.chosen_at = slot.chosen_at | {frames.location()}
        if slot.kind is int:
            number.symbol = new_size(tracer, reach, names, signed=slot.signed) if slot.symbol is None else slot.symbol
            tracer.numbers.made.setdefault(number.symbol, number)
        return name, wrap(number)
