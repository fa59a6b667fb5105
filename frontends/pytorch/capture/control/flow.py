"""Runs the steps of one call of a rewritten function (see `syntax`).

`return`, `break` and `continue` each set a flag. A flag is merged like any variable, and the steps that follow run only
where none is set.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType, GeneratorType
from typing import Any

from converter.errors import ConversionError

from .. import frames, statements
from ..numbers import Number
from ..sym_numbers import SYMBOLIC, compute, fixed, wrap
from . import iteration
from .engine import Condition, Engine, Merged
from .forms import UNSET
from .junctions import Variables
from .lists import Counted, counted_in
from .loops import is_below, record_loop
from .objects import Unmergeable, content_of

# A step takes the steps after it in its block, and may return others to run in their place.
Step = Callable[[Any], Any]
Names = Sequence[str]
_MOST_COPIES = 16  # of the steps after a branch, in one call
_MOST_PEELED = 2  # first iterations that are recorded apart, until what a loop carries has one form
_MOST_GUARDED = 512  # iterations of an unrolled loop that may have been left
_SHORTEST_LOOP = 3


class Flow:
    def __init__(self, engine: Engine | None, variables: FunctionType) -> None:
        """`variables` is a function that uses each local variable. Without an engine, all runs as plain Python."""
        self._tracing = engine
        self._cells = dict(zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True))
        self._given = self._values()
        self._result = CellType(UNSET)
        self._flags = self._returned, self._broke, self._continued = CellType(False), CellType(False), CellType(False)
        self._dead: Names = ()  # at the end of the block that is running
        self._is_trying = False  # whether a branch around that block would rather be tried again than give up
        self._copies = 0

    @property
    def _engine(self) -> Engine:
        assert self._tracing  # only then is any condition traced
        return self._tracing

    def _values(self) -> list[Any]:
        return [x for cell in self._cells.values() for x in (content_of(cell) or ((), ()))[1]]

    def run(self, steps: list[Step]) -> Any:
        self.block([*steps, self._end], list(self._cells))
        return self._result.cell_contents

    def _end(self, _: Any) -> None:
        self.return_(None)

    def return_(self, result: Any) -> None:
        self._result.cell_contents, self._returned.cell_contents = result, True

    def break_(self) -> None:
        self._broke.cell_contents = True

    def continue_(self) -> None:
        self._continued.cell_contents = True

    def _truth(self, x: Any) -> Condition:
        return self._tracing.truth(x) if self._tracing else bool(x)

    def _stays(self) -> Condition:
        """Whether no flag is set."""
        flags = [cell for cell in self._flags if cell.cell_contents is not False]
        if not flags or any(cell.cell_contents is True for cell in flags):
            return not flags
        for cell in flags:
            cell.cell_contents = wrap(self._engine.known(cell.cell_contents))
        left = functools.reduce(functools.partial(compute, "or_"), [cell.cell_contents for cell in flags])
        return self._engine.known(compute("sym_not", left))

    def _variables(self, steps: Sequence[Any], dead: Names) -> Variables:
        cells = [self._cells[name] for name in dead if name in self._cells]
        roots = [*steps, self._result, *self._flags]
        return Variables(roots, cells, list(self._cells.values()), self._returned, self._given)

    # Blocks and branches

    def block(self, steps: Sequence[Step], dead: Names, *, is_trying: bool = False) -> None:
        outer, self._dead, self._is_trying = (self._dead, self._is_trying), dead, is_trying
        try:
            while (stays := self._stays()) is not False and steps:
                if isinstance(stays, Number):
                    steps = self._branch(stays, steps, [], [], dead)
                else:
                    instead = steps[0](steps[1:])
                    steps = steps[1:] if instead is None else instead
        finally:
            self._dead, self._is_trying = outer

    def if_(
        self, test: Any, then: list[Step], otherwise: list[Step], rest: list[Step], dead: Names, endings: Names
    ) -> list[Step]:
        condition = self._truth(test)
        if isinstance(condition, Number):
            frame = frames.asking_frame()
            if frame and statements.is_irrelevant(frame):
                condition = bool(condition.hint)
            elif "raises" in endings:
                condition = self._engine.require(condition, endings[1] == "raises", source_raises=True)
            elif "leaves" in endings:  # only the other side reaches the rest
                return self._branch(condition, [*then, *rest], [*otherwise, *rest], [], self._dead)
            else:
                return self._branch(condition, then, otherwise, rest, dead)
        return [*(then if condition else otherwise), *rest]

    def _branch(
        self, condition: Number, then: Sequence[Step], otherwise: Sequence[Step], rest: Sequence[Step], dead: Names
    ) -> list[Step]:
        """Returns the steps that remain. Sides that cannot be merged each get their own copy of the rest."""
        can_copy = bool(rest) and self._copies < _MOST_COPIES
        run = functools.partial(self.block, dead=dead, is_trying=can_copy or self._is_trying)
        try:
            outcome = self._engine.branch(
                condition, lambda: run(then), lambda: run(otherwise), self._variables([*then, *otherwise], dead)
            )
        except Unmergeable as reason:
            if can_copy:
                self._copies += 1
                return self._branch(condition, [*then, *rest], [*otherwise, *rest], [], self._dead)
            if self._is_trying:
                raise
            outcome = self._engine.give_up(condition, reason)
        return [*rest] if isinstance(outcome, Merged) else [*(then if outcome else otherwise), *rest]

    # Loops

    def while_(self, test: Step, body: list[Step], otherwise: list[Step], dead: Names, is_endless: bool) -> None:
        """It `is_endless` if only a `return` can leave it."""

        def goes_on() -> Condition:
            stays = self._stays()
            if not isinstance(stays, Number):
                return stays and self._truth(test(None))
            return self._engine.both(stays, lambda: test(None), self._variables([test], dead))

        loop = _Loop(self, [test, *body], dead, lambda _: self._iterate(body, dead), goes_on)
        loop.run(None, goes_on())
        self._after_loop(otherwise, dead)
        if is_endless:
            self._returned.cell_contents = True

    def for_(self, items: Any, assign: Step, body: list[Step], otherwise: list[Step], dead: Names) -> None:
        def iterate(item: Any) -> None:
            self._settle()
            assign(item)
            self._iterate(body, dead)

        counted = iteration.as_counted(items) if self._tracing else None
        if type(items) is itertools.count and not any(items is x for x in self._values()):
            first, second = next(items), next(items)
            counted = Counted(None, lambda at: first + at * (second - first))
        if counted is None:
            self._unroll(items, iterate, [assign, *body], dead)
        else:
            held = counted_in(items)

            def step(position: Any) -> None:
                iterate(counted.item(position))
                if counted_in(items) is not held:
                    self._engine.tracer.refuse("the model changes a list of unknown length while it loops over it")

            _Loop(self, [assign, *body, items], dead, step, self._stays).run(counted.length(), True)
        self._after_loop(otherwise, dead)

    def _iterate(self, body: Sequence[Step], dead: Names) -> None:
        self.block(body, dead)
        self._continued.cell_contents = False

    def _unroll(self, items: Any, iterate: Step, steps: Sequence[Step], dead: Names) -> None:
        # Items are taken whether or not the loop was left, so nothing else may notice that.
        is_shared = isinstance(items, Iterator) and any(items is x for x in self._values())
        has_effects = isinstance(items, GeneratorType) and not frames.is_library(items.gi_code.co_filename)
        for done, item in enumerate(items):
            self._guarded(self._stays(), functools.partial(iterate, item), [*steps, item], dead)
            stays = self._stays()
            if isinstance(stays, Number) and (is_shared or has_effects or done > _MOST_GUARDED):
                stays = self._engine.give_up(stays, Unmergeable("it may stop early in an iterator"))
            if stays is False:
                break

    def _guarded(self, stays: Condition, code: Callable[[], None], roots: Sequence[Any], dead: Names) -> bool:
        if isinstance(stays, Number):
            return self._engine.guarded(stays, code, self._variables(roots, dead), self._settle)
        if stays:
            code()
        return stays

    def _settle(self) -> None:
        """Replace each flag that the conditions around it decide."""
        self._stays()

    def _after_loop(self, otherwise: Sequence[Step], dead: Names) -> None:
        """The `else` of a loop runs where it was not left. A `break` in there is for the loop around it."""
        broke, self._broke.cell_contents = self._broke.cell_contents if otherwise else False, False
        condition = self._truth(broke)
        if otherwise and condition is not True:
            self.block(
                self._branch(condition, [], otherwise, [], dead) if isinstance(condition, Number) else otherwise, dead
            )


class _Loop:
    """A loop whose iterations are all alike: a `while`, or a `for` over items that are found by position."""

    def __init__(self, flow: Flow, roots: list[Any], dead: Names, step: Step, goes_on: Callable[[], Condition]) -> None:
        self._flow, self._roots, self._dead, self._step, self._goes_on = flow, roots, dead, step, goes_on

    def run(self, count: Any, condition: Condition, done: int = 0, peels: int = _MOST_PEELED) -> None:
        """Unrolls for as long as it is known that the next iteration runs."""
        flow, reason = self._flow, None
        while condition is not False and (count is None or isinstance(count, SYMBOLIC) or done < count):
            is_short = type(count) is int and count - done < _SHORTEST_LOOP
            if isinstance(count, SYMBOLIC) and flow._engine.follows_sample:
                count = fixed(count)
                continue
            if not reason and not is_short and (isinstance(condition, Number) or isinstance(count, SYMBOLIC)):
                try:
                    self._as_loop(count, condition, done)
                    return
                except Unmergeable as failure:
                    reason = failure.__cause__ if isinstance(failure.__cause__, Exception) else failure
                    if peels and self._peel(count, condition, done, peels, reason):
                        return
                continue
            if isinstance(condition, Number) and count is None:
                condition = flow._engine.give_up(condition, reason or Unmergeable())
            if isinstance(count, SYMBOLIC):
                below = is_below(flow._engine, done, count)
                condition = flow._engine.known(compute("and_", wrap(condition), wrap(below)))
            ran = flow._guarded(condition, functools.partial(self._iteration, done), self._roots, self._dead)
            done, condition = done + 1, ran and self._goes_on()

    def _iteration(self, number: Any) -> None:
        self._flow._result.cell_contents = UNSET
        for flag in self._flow._flags:
            flag.cell_contents = False
        self._step(number)

    def _as_loop(self, count: Any, condition: Condition, done: int) -> None:
        def step(number: Any) -> Condition:
            self._iteration(number + done)
            return self._goes_on()

        left = None if count is None else compute("sym_max", count - done, 0)
        record_loop(self._flow._engine, left, condition, step, self._flow._variables(self._roots, self._dead))

    def _peel(self, count: Any, condition: Condition, done: int, peels: int, reason: BaseException) -> bool:
        """Record one iteration apart from the others, as for a variable that starts as `None`."""
        engine = self._flow._engine
        if isinstance(reason, ConversionError) or type(count) is int:
            return False

        def once_and_more() -> None:
            self._iteration(done)
            self.run(count, self._goes_on(), done + 1, peels - 1)

        enters = engine.known(wrap(condition) if count is None else compute("and_", wrap(condition), count > done))
        outcome: Merged | bool = enters is True
        if isinstance(enters, Number):
            try:
                variables = self._flow._variables(self._roots, self._dead)
                outcome = engine.branch(enters, once_and_more, self._flow._settle, variables)
            except Unmergeable:
                outcome = engine.require(enters, bool(enters.hint) or engine.tracer.is_off_path, source_raises=False)
        if outcome is True:
            once_and_more()
        return True
