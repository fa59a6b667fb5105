"""Records a loop as a Loop, given its body as a function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from converter.ir import symbols
from converter.ir.symbols import Dim

from ...graph.nodes import Ref
from .. import frames
from ..numbers import Number, Reach, hint_of
from ..sym_numbers import compute, unwrap, wrap
from .engine import Condition, Engine
from .forms import PlainListGrows, Slot
from .junctions import Junction, Variables
from .lists import Stored, new_size
from .objects import Unmergeable
from .paths import Path

Body = Callable[[Any], Condition]  # takes the number of the iteration, and says whether to go on
_MOST_PASSES = 12
_MOST_UNROLLED = 32


def record_loop(engine: Engine, count: Any, condition: Condition, step: Body, variables: Variables) -> None:
    """A Loop of at most `count` steps. Raises `Unmergeable`, with what the body raised as its cause."""
    is_marked = frames.location() in engine.tracer.questions.rewriter.keeps_plain
    if engine.is_checked(unwrap(count), condition) or is_marked:
        raise Unmergeable("its counter is used where ONNX needs a constant")
    try:
        _Recording(engine, count, condition, step, variables).record()
    except PlainListGrows:
        engine.open_lists()
        raise


def is_below(engine: Engine, done: int, count: Any) -> Condition:
    """For a loop that is unrolled though its length is not known, as where it picks a layer by its counter."""
    goes_on = engine.known(count > done)
    if isinstance(goes_on, Number) and done >= _MOST_UNROLLED and (engine.tracer.is_off_path or not goes_on.hint):
        return engine.require(goes_on, False, source_raises=False)
    return goes_on


class _Recording:
    def __init__(self, engine: Engine, count: Any, condition: Condition, step: Body, variables: Variables) -> None:
        self._engine, self._tracer, self._paths = engine, engine.tracer, engine.paths
        self._count, self._condition, self._step = unwrap(count), condition, step
        self._start = self._body = self._paths.start()  # the body's path is that of its latest pass
        self._junction = Junction(self._tracer, variables, self._start)
        self._enters = engine.known(compute("and_", wrap(condition), count is None or count > 0))
        self._outside = self._tracer.scopes.next()
        self._carried: dict[Slot, tuple[str, Any]] = {}  # the body's inputs, each with its name
        self._number = ""  # the name of the iteration's number

    def record(self) -> None:
        junction, paths, goes_on = self._junction, self._paths, self._settle()
        body = self._body
        taken = body if self._tracer.is_off_path else self._run(self._follow_sample)
        first, last, samples = map(junction.fillings, (self._start, body, taken))
        initial = [junction.argument(*pair, self._tracer.recording.nodes) for pair in first.items()]
        body.graph.inputs = [self._number, *(name for name, _ in self._carried.values())]
        body.graph.outputs = [_named(goes_on), *(junction.argument(*pair, body.graph.nodes) for pair in last.items())]
        paths.keep_writes([body, taken], taken, Reach.VALUES)
        paths.keep_conditions(body, self._enters, True)
        steps = self._tracer.numbers.symbol_of(self._count) if self._condition is True and goes_on is True else None
        results = {}
        for (slot, x), (_, before) in zip(first.items(), self._carried.values(), strict=True):
            length = _final_length(x, before, last[slot][0], steps) if slot.is_list and last[slot] else None
            results[slot] = junction.passed(slot, samples[slot], Reach.VALUES, frozenset(), length)
        args = [_named(self._count), _named(self._condition), body.graph, initial]
        paths.add("python.loop", args, [name for name, _ in results.values()])
        self._engine.enter(junction, {slot: value for slot, (_, value) in results.items()})

    def _settle(self) -> Any:
        """Trace the body, and return its condition for going on.

        At first nothing is assumed to change. The body is traced again, carrying whatever did change, until no more
        changes are found.
        """
        for _ in range(_MOST_PASSES):
            assumed = self._assumptions()
            self._body = self._run(functools.partial(self._engine.watching, self._one_pass), is_rehearsal=True)
            goes_on, self._body.result = self._body.result, None
            self._junction.widen(self._start, self._body)
            self._junction.widen(self._start, self._start)
            if self._assumptions() == assumed:
                return goes_on
        raise Unmergeable("what it carries never settles on one form")

    def _assumptions(self) -> Any:
        is_outer = functools.partial(self._tracer.scopes.is_outer, scope=self._outside)
        shared = [sum(map(is_outer, slot.origins)) for slot in self._junction.fillings(self._start)]
        return self._junction.outline(), shared, {x: state.is_spoiled for x, state in self._body.written.items()}

    def _run(self, code: Callable[[], Any], *, is_rehearsal: bool = False) -> Path:
        path = self._paths.run(self._junction.objects, code, is_rehearsal=is_rehearsal)
        if path.error:
            raise Unmergeable(f"its body raises {type(path.error).__name__}: {path.error}") from path.error
        return path

    def _one_pass(self) -> Condition:
        junction, questions = self._junction, self._tracer.questions
        if isinstance(self._enters, Number):
            self._paths.suppose(self._enters, True)
        self._tracer.scopes.assign(questions, where=questions.where or "a loop runs")
        self._paths.keep_writes([self._body], self._start, Reach.VALUES)
        first = junction.fillings(self._start)
        self._carried = {slot: junction.passed(slot, x, Reach.VALUES, frozenset()) for slot, x in first.items()}
        self._engine.enter(junction, {slot: value for slot, (_, value) in self._carried.items()})
        return self._step(wrap(self._iteration_number()))

    def _iteration_number(self) -> Number:
        numbers, symbol = self._tracer.numbers, new_size(self._tracer, Reach.VALUES)
        self._number = self._tracer.recording.new_name("iteration")
        number = numbers.sized(self._number, symbol, 0)
        number.chosen_at = frozenset([frames.location()])
        if (limit := numbers.symbol_of(self._count)) is not None:
            numbers.algebra.learn("gt", symbols.subtract(limit, symbol))
        return number

    def _follow_sample(self) -> None:
        """Run the whole loop, only for the values that it leaves."""
        self._tracer.scopes.assign(self._tracer.questions, follows_sample=True)
        goes_on, done, limit = hint_of(self._condition), 0, hint_of(self._count)
        while goes_on and (limit is None or done < limit):
            goes_on, done = hint_of(self._step(done)), done + 1


def _named(x: Any) -> Any:
    return Ref(x.name) if isinstance(x, Number) else x


def _final_length(first: tuple[Any, ...], before: Stored, after: Any, steps: Dim | None) -> Dim | None:
    """The length of a list after a loop, if each step adds the same number of items."""
    growth = symbols.subtract(after.count, before.count) if isinstance(after, Stored) else None
    if steps is None or not isinstance(growth, int):
        return None
    start = first[0].count if first and isinstance(first[0], Stored) else len(first)
    return symbols.add(start, symbols.multiply(steps, growth))
