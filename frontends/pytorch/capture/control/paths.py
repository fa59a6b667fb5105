"""Runs one side of a branch or one pass through a loop into a subgraph, and then undoes all that it did."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from converter.errors import UnsupportedModelError

from ...graph import aliasing
from ...graph.nodes import Graph, Node, Ref, names_in
from ...lowering.decomposition import has_decomposition
from .. import subgraphs
from ..algebra import Algebra
from ..numbers import Number
from ..questions import Stop
from ..scopes import MemoryState, Scope
from ..tensors import Memory
from ..tracer import Tracer
from .objects import Content, Objects, Unmergeable, content_of
from .other_sizes import parts_of, sizes_for


@dataclass(eq=False)
class Path:
    """What a piece of code has computed and changed. One that has not run stands for the state before it."""

    algebra: Algebra  # with all that was known at its end
    graph: Graph = field(default_factory=lambda: Graph([], [], []))
    result: Any = None
    error: BaseException | None = None  # what the model raised, or our refusal
    changed: dict[int, Content] = field(default_factory=dict)  # by the id of the variable or container
    written: dict[Memory, MemoryState] = field(default_factory=dict)
    assumed: list[Number] = field(default_factory=list)
    preferred: list[Number] = field(default_factory=list)
    draw_again: Callable[[], None] = lambda: None  # puts the generators where this path left them

    def content(self, x: Any) -> Content | None:
        return self.changed.get(id(x)) or content_of(x)


class Paths:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._questions, self._numbers = tracer, tracer.questions, tracer.numbers

    def start(self) -> Path:
        return Path(copy.copy(self._numbers.algebra))

    def run(self, objects: Objects, code: Callable[[], Any], *, is_rehearsal: bool = False) -> Path:
        tracer, questions, path = self._tracer, self._questions, self.start()
        with self._scope(path, is_rehearsal):
            try:
                path.result = code()
                questions.raise_refusal()
            except Stop:
                if questions.must_repeat:
                    raise
                path.error = questions.refusal or UnsupportedModelError("the model cannot be traced")
            except (Exception, SystemExit) as error:  # the model's own code may raise anything
                path.error = questions.refusal or error
            finally:
                path.algebra = copy.copy(self._numbers.algebra)
                with tracer.paused():
                    path.changed, has_written_array = objects.undo()
        if has_written_array:
            raise Unmergeable("it writes to a NumPy array")
        return path

    @contextlib.contextmanager
    def _scope(self, path: Path, is_rehearsal: bool) -> Iterator[None]:
        tracer, questions, scope = self._tracer, self._questions, Scope(is_rehearsal)
        with tracer.paused():
            undraw = tracer.draws.saved()
        tracer.scopes.open.append(scope)
        tracer.scopes.assign(questions, refusal=None, failure=None, postponed=None)
        tracer.scopes.assign(questions, assumed=path.assumed, preferred=path.preferred)
        try:
            with subgraphs.body(tracer) as path.graph:
                path.graph.shares_inputs = True
                yield
        finally:
            tracer.recording.writes += 1
            with tracer.paused():
                tracer.scopes.close()
                path.written, path.draw_again = scope.after, tracer.draws.saved()
                undraw()

    def cannot_be_converted(self, path: Path) -> bool:
        # With dynamic sizes, PyTorch's decomposition has been tried too.
        failed = self._tracer.without_rule
        unknown = [node for node in path.graph.nodes if node in failed]
        return path.error is not None or any(
            failed[x] or not has_decomposition(aliasing.plain_form(x)) for x in unknown
        )

    # Conditions

    def other_sizes(self, condition: Number, outcome: bool) -> dict[str, int] | None:
        numbers = self._numbers
        sizes = self._sizes_now(condition)
        facts = [fact for key, fact in numbers.made.items() if isinstance(key, tuple) and key[0] == "checked"]
        return sizes_for(condition, outcome, sizes, facts)

    def _sizes_now(self, condition: Number) -> dict[str, int]:
        numbers, seen = self._numbers, self._tracer.recording.sizes_seen
        names = parts_of(condition)[0]
        hints = {name: numbers.made[name].hint if name in numbers.made else seen.get(name) for name in names}
        known = {name: hint for name, hint in hints.items() if hint is not None}
        return known | self._questions.sampled | (numbers.other_sizes or {})

    def leave_the_sample(self, condition: Number, outcome: bool) -> None:
        """For the rest of this scope, compute with sizes and numbers that give the condition this outcome."""
        numbers, questions, scopes = self._numbers, self._questions, self._tracer.scopes
        found = self.other_sizes(condition, outcome)
        sizes = found or numbers.other_sizes or dict(questions.sampled)
        scopes.open[-1].is_rehearsal = True
        scopes.assign(numbers, other_sizes=sizes)
        scopes.assign(questions, sampled={name: sizes[name] for name in questions.sampled})
        for number in set(numbers.made.values()) if found else ():
            if (value := number.value_at(sizes)) is not None and value != number.hint:
                scopes.assign(number, hint=type(number.hint)(value))
        scopes.assign(condition, hint=outcome)

    def suppose(self, condition: Number, outcome: bool) -> None:
        """Take the outcome as given for the rest of this scope."""
        if condition.hint != outcome:
            self.leave_the_sample(condition, outcome)
        self._tracer.scopes.assign(self._questions, where=condition.text if outcome else f"not ({condition.text})")
        self.learn(condition, outcome)

    def learn(self, condition: Number, outcome: bool) -> None:
        if condition.hint != outcome:
            self._tracer.scopes.assign(condition, hint=outcome)
        self._numbers.learn(condition, outcome)
        if condition.function in ("sym_not", "and_" if outcome else "or_"):
            for operand in condition.operands:
                if isinstance(operand, Number) and type(operand.hint) is bool:
                    self.learn(operand, outcome != (condition.function == "sym_not"))

    # Going on after the paths

    def keep_conditions(self, path: Path, condition: Any, outcome: bool) -> None:
        """What a path requires of the sizes holds only where it is taken."""
        for own, outer in ((path.assumed, self._questions.assumed), (path.preferred, self._questions.preferred)):
            for holds in own:
                if isinstance(condition, Number) and condition.value_at(self._questions.sampled) is not None:
                    skipped = _unrecorded(condition, "sym_not", condition) if outcome else condition
                    outer.append(_unrecorded(holds, "or_", skipped, holds))
                elif holds.value_at(self._questions.sampled) is not False:
                    outer.append(holds)

    def keep_writes(self, paths: Sequence[Path], taken: Path, reach: Any) -> None:
        """Give the tensors that the paths have written to the values that the `taken` one leaves."""
        scopes = self._tracer.scopes
        with self._tracer.paused():
            for memory in {memory: None for path in paths for memory in path.written}:
                states = [path.written[memory] for path in paths if memory in path.written]
                own = taken.written.get(memory) or MemoryState.of(memory, ())
                scopes.keep(memory, own.contents)
                own.apply(memory)
                memory.reach = max(reach, memory.reach, *(state.reach for state in states))
                memory.is_conditional, memory.is_spoiled = True, any(state.is_spoiled for state in states)
            taken.draw_again()

    def add(self, operator: str, args: list[Any], outputs: list[str | None]) -> Node:
        """Record an If or a Loop, unless it does nothing. Its bodies get what they read from outside as inputs."""
        bodies = [x for x in args if isinstance(x, Graph)]
        for body in bodies:
            body.inputs += (outer := _outer_names(body))
            body.nodes[:] = aliasing.needed_nodes(body)
            del body.inputs[len(body.inputs) - len(outer) :]
        outer = list({name: None for body in bodies for name in _outer_names(body)})
        for body in bodies:
            body.inputs += outer
        writes = [Ref(name) for name in outer if any(name in aliasing.written_inputs(body) for body in bodies)]
        node = self._tracer.recording.node(operator, [*args, list(map(Ref, outer))], {"writes": writes})
        node.outputs = outputs
        if outputs or any(body.nodes for body in bodies):
            self._tracer.recording.nodes.append(node)
        return node


def _outer_names(body: Graph) -> list[str]:
    own = {*body.inputs, *(name for node in body.nodes for name in node.outputs)}
    read = [*(name for node in body.nodes for name in node.reads()), *names_in(body.outputs)]
    return [name for name in dict.fromkeys(read) if name not in own]


def _unrecorded(like: Number, function: str, *operands: Number) -> Number:
    """A condition that is only evaluated, and is in no graph."""
    names = frozenset(name for x in operands for name in x.names)
    return dataclasses.replace(like, names=names, symbol=None, function=function, operands=operands)
