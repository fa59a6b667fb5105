"""Runs each operator that the model calls on the sample's values, and records the call in a graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from converter.errors import UnsupportedModelError
from converter.ir.symbols import Dim
from converter.ir.weights import Weight

from ..graph import aliasing
from ..graph.nodes import Node, Ref
from ..live.tensors import constant_argument, to_array, to_tensor
from ..lowering.walk import has_rule
from . import frames
from .blanks import Blanks, has_blanks, on_meta
from .draws import Draws
from .numbers import Number, Reach, hint_of
from .questions import Questions
from .result_sizes import ResultSizes, Shapes
from .scopes import Scopes
from .snapshot import Snapshot
from .sym_numbers import SYMBOLIC, fixed, unwrap, wrap
from .tensors import Entry, Memory, Traced, leaves, mapped
from .weights import Weights

_TAKES_TYPE_OF_SECOND = aliasing.aten("type_as to")
_TAKES_SHAPE_OF_SECOND = aliasing.aten("expand_as view_as reshape_as")
# Their rules are long, or give sizes that depend on values.
_BETTER_COMPUTED = tuple(aliasing.aten("linalg inverse nonzero argwhere unique _unique masked_select bincount"))
_REARRANGING = aliasing.VIEWS - aliasing.RESHAPES
_MAY_COPY = aliasing.RESHAPES_IF_POSSIBLE | {"aten.contiguous"}
_MAY_RETURN_FIRST = aliasing.SAME_IF_POSSIBLE - {"aten.sum_to_size"}


class Tracer:
    def __init__(self, questions: Questions, held: Snapshot, supplied: Mapping[str, Weight], draws: Draws) -> None:
        self.questions, self.numbers, self.recording = questions, questions.numbers, questions.recording
        self.weights = Weights(self.numbers, self.recording, held, supplied)
        self.draws = draws
        self.scopes = Scopes(self.numbers, self.recording, self.weights)
        self.without_rule: dict[Node, bool] = {}  # the calls that no rule takes, and whether they have dynamic sizes
        self._results: list[Entry] | None = None
        self.loads_weights = False  # whether each unloaded weight is read for the operators that take it
        self.is_paused = self._is_off_path = False
        self.sizes = ResultSizes(self.numbers, self.recording.graph)
        self._blanks = Blanks()
        self._kept: dict[Entry, Entry] = {}  # tensors of other traces

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Let our own code work on plain tensors."""
        before, self.is_paused = self.is_paused, True
        try:
            yield
        except UnsupportedModelError as refusal:
            self.refuse(refusal.message, refusal.hint)
        finally:
            self.is_paused = before

    @contextlib.contextmanager
    def off_the_samples_path(self) -> Iterator[None]:
        """For code that the sample would not reach. An operator that fails on its values gives zeros."""
        before, self._is_off_path = self._is_off_path, True
        try:
            yield
        finally:
            self._is_off_path = before

    @property
    def is_off_path(self) -> bool:
        return self._is_off_path or self.numbers.other_sizes is not None

    @contextlib.contextmanager
    def watching_results(self) -> Iterator[list[Entry]]:
        """Collects the tensors that operators make."""
        outer, self._results = self._results, []
        try:
            yield self._results
        finally:
            self._results = outer

    def require_unspoiled(self, memory: Memory) -> None:
        if memory.is_spoiled:
            message = f"the model reads a tensor that a write{memory.spoiled_at} changes on some paths only"
            self.questions.refuse(UnsupportedModelError(message, "write out of place, or to a clone()"))

    def refuse(self, message: str, hint: str | None = None) -> None:
        self.questions.refuse(UnsupportedModelError(message + frames.location(), hint))

    # Tensors

    def new(self, stem: str, value: Any, dims: Sequence[Dim], reach: Reach = Reach.VALUES) -> Traced:
        """A tensor that no operator makes: an input of the model or of a body, or a result of a branch or loop."""
        with self.paused():
            entry = Entry(self.numbers, self.recording.new_name(stem), value, tuple(dims), reach, Memory())
            self.recording.declare(entry.name, value, entry.dims)
            return Traced.of(entry)

    def constant(self, value: Any) -> Traced:
        with self.paused():
            return Traced.of(self.weights.constant(value))

    def entry(self, x: Any) -> Entry:
        """What the graph knows of a traced or plain tensor."""
        if isinstance(x, Traced) and x.entry.numbers is self.numbers:
            entry = x.entry
        else:
            with self.paused():
                entry = self._from_other_trace(x.entry) if isinstance(x, Traced) else self.weights.entry(x)
        self.require_unspoiled(entry.memory)
        if entry.name in self.recording.ended:
            return self._from_ended_body(entry)
        if self.scopes.open:
            with self.paused():
                self.scopes.fit(entry)
        return entry

    def _from_ended_body(self, entry: Entry) -> Entry:
        if not entry.is_known:
            self.refuse("the model takes a tensor out of a branch or loop in a way that cannot be followed")
        with self.paused():
            return self.weights.constant(entry.value)

    def _from_other_trace(self, old: Entry) -> Entry:
        if old not in self._kept or self._kept[old].name in self.recording.ended:
            self.questions.meet_kept_tensor(old.reach)
            self._kept[old] = self.weights.constant(old.value) if old.is_known else self._earlier(old)
        return self._kept[old]

    def _earlier(self, old: Entry) -> Entry:
        reach = Reach.EARLIER if old.reach >= Reach.VALUES else old.reach
        return self.new("earlier", old.value, tuple(old.value.shape), reach).entry

    def argument(self, x: Any) -> Any:
        """An `Entry` for a tensor, and a `Number` for a symbolic number."""
        if isinstance(x, torch.Tensor):
            return self.entry(x)
        if not isinstance(x, SYMBOLIC):
            return x
        number = unwrap(x)
        if isinstance(number, Number) and number.owner is not self.numbers:
            self.questions.meet_kept_tensor(number.reach)
            return number.hint
        return number

    def item(self, x: Any) -> Any:
        entry = self.entry(x)
        with self.paused():
            self.before_read(entry)
            hint = self.data_of(entry).item()
        return hint if entry.is_known else wrap(self.numbers.item(entry.name, hint, entry.reach))

    def data_of(self, entry: Entry) -> Any:
        """The sample's value, where a tensor without data will not do."""
        value = self._value(entry)
        if value.is_meta and self.numbers.other_sizes is not None and not entry.unloaded:
            return torch.zeros(value.shape, dtype=value.dtype)
        if value.is_meta:
            self.questions.need_weights(are_loaded=self.loads_weights)
        return value

    def _value(self, entry: Entry) -> Any:
        if entry.unloaded and self.loads_weights:
            return to_tensor(entry.unloaded.numpy())
        return on_meta(entry.value) if entry.memory.is_blank else entry.value

    def lend(self, entry: Entry) -> Any:
        """The array of a known tensor. The two share their memory, as they do in PyTorch."""
        with self.paused():
            self._notice_numpy_writes(entry)
            array = to_array(entry.value)
            entry.memory.lent = entry, array.copy()
            return array

    def before_read(self, entry: Entry) -> None:
        self._notice_numpy_writes(entry)
        for condition in entry.memory.doubts:
            self.questions.assume(condition)

    def _note_view(self, source: Entry) -> None:
        """The other way round: it may be a view only because a dynamic size is 1 in the sample."""
        dynamic = [axis for axis, size in enumerate(source.dims) if isinstance(size, str)]
        ones = [axis for axis in dynamic if source.value.shape[axis] == 1]
        if ones and source.memory.is_rearranged and not self.is_off_path:
            conditions = [unwrap(source.size(axis) == 1) for axis in ones]
            source.memory.twins.append((source.memory, [x for x in conditions if isinstance(x, Number)]))

    def _note_copy(self, source: Entry, copy: Entry) -> None:
        sizes = [size for size in map(unwrap, source.sizes()) if isinstance(size, Number) and size.hint != 1]
        conditions = [x for size in sizes if isinstance(x := self.numbers.apply("ne", size, 1), Number)]
        source.memory.twins.append((copy.memory, conditions))
        copy.memory.twins.append((source.memory, conditions))

    def _notice_numpy_writes(self, entry: Entry) -> None:
        if entry.memory.lent:
            lent, before = entry.memory.lent
            if (now := to_array(lent.value)).tobytes() != before.tobytes():
                entry.memory.lent = lent, np.array(now)
                self._overwrite(lent)

    def _overwrite(self, target: Entry) -> None:
        """Record that the tensor now holds what it holds for the sample."""
        self.weights.before_write(target.memory)
        self.scopes.keep(target.memory)
        source = self.weights.constant(target.value)
        self.recording.nodes.append(self.recording.node("aten.copy_.default", [Ref(target.name), Ref(source.name)], {}))

    # Operators

    def call(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self.paused():
            self.questions.watch_types(frames.asking_frame())
            arguments = mapped(self.argument, (args, kwargs))
            written = _written(operator, arguments)
            given = [x for x in leaves(arguments) if isinstance(x, Entry | Number)]
            for x in given:
                if isinstance(x, Entry):
                    self.before_read(x)
            for x in written:
                self.weights.before_write(x.memory)
                self.scopes.before_write(x, reshapes=torch.Tag.inplace_view in operator.tags)
                for twin, conditions in x.memory.twins:
                    twin.doubts += conditions
                self.recording.writes += 1
            node = self.recording.node(str(operator), *mapped(_node_argument, arguments))
            values, reach = self._values(node, arguments)
            returned, reach = self._run(operator, arguments, values, reach)
            if node.family in _MAY_RETURN_FIRST and returned is values[0][0] and reach <= arguments[0][0].reach:
                if node.family in _MAY_COPY:
                    self._note_view(arguments[0][0])
                return args[0]
            for x in written:
                x.memory.reach = max(x.memory.reach, reach)
                x.memory.is_blank |= has_blanks(values)
            if reach <= Reach.WEIGHTS and (computed := self._computed(operator, node, arguments, returned, written)):
                results = computed[0]
            else:
                results = self._recorded(operator, node, arguments, values, returned, reach, written)
            if written:  # PyTorch gives the caller the very tensor that it wrote to
                own = {
                    id(y): x for x, y in zip(leaves((args, kwargs)), leaves(values), strict=True) if torch.is_tensor(y)
                }
                results = [own.get(id(y), result) for y, result in zip(leaves(returned), results, strict=True)]
            return _grouped_like(returned, iter(results))

    def _values(self, node: Node, arguments: Any) -> tuple[Any, Reach]:
        """The arguments for the sample, and what the results depend on."""
        blank, takes_shape = _unread_argument(node.family, arguments[0])
        reaches = [Reach.LITERALS]

        def value(x: Any) -> Any:
            if isinstance(x, Entry | Number):
                reaches.append(x.reach)
            return self._value(x) if isinstance(x, Entry) else hint_of(x)

        args = [x if at == blank else mapped(value, x) for at, x in enumerate(arguments[0])]
        values = [args, mapped(value, arguments[1])]
        if blank is not None:
            model = args[blank]
            args[blank] = model.value if model.has_data else torch.empty_like(model.value, device="cpu")
            if takes_shape and not model.is_static:
                reaches.append(Reach.VALUES if self.numbers.algebra.is_from_values(*model.dims) else Reach.SIZES)
        if has_blanks(values):
            values = mapped(on_meta, values)
        return values, max(reaches)

    def _run(self, operator: Any, arguments: Any, values: Any, reach: Reach) -> tuple[Any, Reach]:
        compute = functools.partial(operator, *values[0], **values[1])
        try:
            if has_blanks(values):
                return self._blanks.call(operator, *values), reach
            if torch.Tag.nondeterministic_seeded not in operator.tags:
                return compute(), reach
            if self.scopes.is_rehearsal:  # a later call would not show whether these numbers are seeded
                return self._drawn_in_body(compute), max(reach, Reach.VALUES)
            generator = next((x for x in leaves(values) if isinstance(x, torch.Generator)), None)
            returned, draw = self.draws.run(compute, generator)
        except Exception as error:  # PyTorch raises many kinds
            if has_blanks(values) and self.numbers.other_sizes is None:
                self.questions.need_weights(are_loaded=self.loads_weights)
            if self.is_off_path and (self._is_off_path or reach > Reach.WEIGHTS):
                args, kwargs = mapped(on_meta, values)
                return mapped(functools.partial(torch.zeros_like, device="cpu"), operator(*args, **kwargs)), reach
            if reach <= Reach.WEIGHTS:
                self.questions.harmless = error
            raise
        if draw is None:
            return returned, reach
        if draw not in self.draws.constant:
            return returned, max(reach, Reach.VALUES)
        if reach >= Reach.VALUES:
            self.refuse(
                "the model draws seeded random numbers that depend on its inputs, and ONNX has other generators"
            )
        for x in leaves(arguments):
            for size in x.sizes() if isinstance(x, Entry) else [wrap(x)] if isinstance(x, Number) else ():
                fixed(size)
        return returned, Reach.WEIGHTS

    def _drawn_in_body(self, compute: Callable[[], Any]) -> Any:
        state, returned = torch.default_generator.get_state(), compute()
        if self.draws.constant and not state.equal(torch.default_generator.get_state()):
            self.refuse("the model draws seeded random numbers inside a branch or loop, and ONNX has other generators")
        return returned

    def _computed(self, operator: Any, node: Node, arguments: Any, returned: Any, written: list[Entry]) -> list[Any]:
        """For a call that no input reaches: its results as constants, in a list. It is empty to record the call.

        Recording is better where a rule exists: a view still shares memory, and a large `zeros` takes no room.
        """
        results = leaves(returned)
        is_plain = all(isinstance(y, torch.Tensor) and y.layout == torch.strided for y in results)
        is_draw = torch.Tag.nondeterministic_seeded in operator.tags and "dropout" not in node.family
        if is_plain and not is_draw and has_rule(node) and not node.family.startswith(_BETTER_COMPUTED):
            with contextlib.suppress(UnsupportedModelError):
                node.outputs = [f"result_{at}" for at in range(len(results))]
                self.sizes.of(operator, node, arguments, results)
                return []
        for x in written:
            self._overwrite(x)
        return [[self._as_constant(y) for y in results]]

    def _as_constant(self, y: Any) -> Any:
        return self.constant(y) if isinstance(y, torch.Tensor) and y.layout == torch.strided else y

    def _recorded(
        self, operator: Any, node: Node, arguments: Any, values: Any, returned: Any, reach: Reach, written: list[Entry]
    ) -> list[Any]:
        results = leaves(returned)
        if any(y is not None and not (torch.is_tensor(y) and y.layout == torch.strided) for y in results):
            self.refuse(f"{node.family} gives a sparse tensor or a Python value that depends on the inputs")
        stem = node.family.partition(".")[2].strip("_")
        node.outputs = (
            [] if returned is None else [None if y is None else self.recording.new_name(stem) for y in results]
        )
        self.recording.nodes.append(node)
        pairs = [pair for pair in zip(leaves(arguments), leaves(values), strict=True) if isinstance(pair[0], Entry)]
        made: list[Any] = [None] * len(results)
        keeps_shape = bool(written) and aliasing.is_in_place(node) and node.family[:-1] not in aliasing.VIEWS
        shapes: Shapes = (
            [written[0].dims] * len(results) if keeps_shape else self._shapes(operator, node, arguments, results)
        )
        for at, (name, y, dims) in enumerate(zip(node.outputs, results, shapes, strict=False)):
            if name is None or dims is None:
                continue
            self.recording.declare(name, y, dims)
            if target := next((x for x, value in pairs if value is y and x in written), None):
                target.name, target.dims = target.name if keeps_shape else name, dims
                continue
            storage = y.untyped_storage()
            shared = (
                x.memory for x, value in pairs if value.layout == torch.strided and value.untyped_storage() is storage
            )
            own_reach = max(reach, Reach.VALUES) if y.is_meta else reach
            made[at] = Traced.of(Entry(self.numbers, name, y, dims, own_reach, next(shared, None) or Memory()))
        if self._results is not None:
            self._results += [y.entry for y in made if y is not None]
        if node.family in _MAY_COPY and made[0].entry.memory is not pairs[0][0].memory:
            self._note_copy(pairs[0][0], made[0].entry)
        elif node.family in _MAY_COPY:
            self._note_view(pairs[0][0])
        for y in filter(lambda y: y is not None, made):
            is_view = any(y.entry.memory is x.memory for x, _ in pairs)
            inherits = any(x.memory.is_rearranged and x.dims == y.entry.dims for x, _ in pairs)  # as `x.t() + 1` does
            y.entry.memory.is_rearranged |= node.family in _REARRANGING if is_view else inherits
        return made

    def _shapes(self, operator: Any, node: Node, arguments: Any, results: list[Any]) -> Shapes:
        try:
            return self.sizes.of(operator, node, arguments, results)
        except UnsupportedModelError:
            numbers = [x for x in leaves(arguments) if isinstance(x, Number)]
            for number in numbers:
                self.questions.need_plain(number)
            self.without_rule[node] = bool(numbers) or not all(
                x.is_static for x in leaves(arguments) if isinstance(x, Entry)
            )
            return self.sizes.without_rule(operator, node, arguments, results)


def _node_argument(x: Any) -> Any:
    return Ref(x.name) if isinstance(x, Entry | Number) else constant_argument(x)


@functools.cache
def _written_parameters(operator: Any) -> list[tuple[int, str]]:
    parameters = enumerate(operator._schema.arguments)
    return [(at, x.name) for at, x in parameters if x.alias_info and x.alias_info.is_write]


def _written(operator: Any, arguments: Any) -> list[Entry]:
    args, kwargs = arguments
    found = [args[at] if at < len(args) else kwargs.get(name) for at, name in _written_parameters(operator)]
    return [x for x in leaves(found) if isinstance(x, Entry)]


def _unread_argument(family: str, args: Sequence[Any]) -> tuple[int | None, bool]:
    """The position of a tensor whose values the operator ignores, and whether it takes that tensor's shape."""
    if family.endswith("_like") or family.startswith("aten.new_"):
        return (0 if args and isinstance(args[0], Entry) else None), family.endswith("_like")
    if family in _TAKES_SHAPE_OF_SECOND or (
        family in _TAKES_TYPE_OF_SECOND and args[1:] and isinstance(args[1], Entry)
    ):
        return 1, family in _TAKES_SHAPE_OF_SECOND
    return None, False


def _grouped_like(returned: Any, results: Iterator[Any]) -> Any:
    if isinstance(returned, list | tuple):
        return (list if isinstance(returned, list) else tuple)(_grouped_like(part, results) for part in returned)
    return next(results)
