"""Records a branch as an If, given its sides as functions, or else makes sure that one side is the right one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from converter.errors import ConversionError, UnsupportedModelError

from ...graph.nodes import Graph, Ref
from .. import frames, special_cases, statements
from ..draws import python_generators
from ..numbers import Number, Reach, hint_of
from ..questions import Stop
from ..sym_numbers import SYMBOLIC, compute, decided, unwrap, wrap
from ..tensors import Traced
from ..tracer import Tracer
from . import lean
from .forms import PlainListGrows, Slot
from .junctions import Junction, Variables
from .lists import counted_in
from .objects import Content, Unmergeable, content_of
from .paths import Path, Paths

Condition = Number | bool
Code = Callable[[], Any]
_DEEPEST_RECURSION = 6
_DEEPEST_NESTING = 24


@dataclass(frozen=True)
class Merged:
    """Both sides have run, and this is their result."""

    result: Any


class Engine:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self._numbers, self._questions = tracer, tracer.numbers, tracer.questions
        self.paths = Paths(tracer)
        self._open: Counter[str] = Counter()  # the lines whose branches are being recorded
        self._watched: list[tuple[Any, Content | None, str]] = []

    @property
    def follows_sample(self) -> bool:
        return self._questions.follows_sample

    # Conditions

    def truth(self, x: Any) -> Condition:
        """Like `bool`, but gives a traced condition where the answer depends on the inputs."""
        if type(x) is bool:
            return x
        if isinstance(current := self.tracer.weights.current(x), Traced):
            x = self.tracer.item(current)
        elif counted := counted_in(x):
            x = counted.length()
        if not isinstance(x, SYMBOLIC):
            return bool(x)
        if self.follows_sample:
            return decided(x)
        condition = self.known(x if isinstance(x, bool) else compute("ne", x, 0))
        frame = frames.asking_frame() if isinstance(condition, Number) else None
        general = special_cases.general_outcome(frame) if frame else None
        return condition if general is None else general

    def known(self, condition: Any) -> Condition:
        condition = unwrap(condition)
        if not isinstance(condition, Number) or condition.owner is not self._numbers:
            return bool(hint_of(self.tracer.argument(wrap(condition))))
        if condition.function == "sym_not" and isinstance(inner := self.known(condition.operands[0]), bool):
            return not inner
        return (
            bool(condition.hint) if self.follows_sample or ("checked", condition) in self._numbers.made else condition
        )

    def require(self, condition: Number, outcome: bool, *, source_raises: bool) -> bool:
        """Make the converted model stop unless the condition has this outcome, which is returned."""
        holds = condition if outcome else self._numbers.apply("sym_not", condition)
        if condition.hint != outcome:
            if not self.tracer.is_off_path:
                return not outcome  # the sample itself raises
            self.paths.leave_the_sample(condition, outcome)
        if isinstance(holds, Number):
            self.tracer.scopes.assign(holds, hint=True)
            frame = frames.asking_frame()
            text = frame and statements.guarded_condition(frame) if source_raises else None
            text = text or f"`{frames.running_line()}` to go as for the sample"
            self._questions.require(holds, text if "item" in holds.text else None, source_raises=source_raises)
        self.paths.learn(condition, outcome)
        return outcome

    def give_up(self, condition: Number, reason: BaseException) -> bool:
        """Follow the sample where no If or Loop will do. That is checked for sizes, and refused for values."""
        if condition.reach >= Reach.VALUES and not self._questions.bounds_a_size(self._holding(condition)):
            self.refuse(reason)
        return self.require(condition, condition.hint, source_raises=False)

    def _holding(self, condition: Number) -> Any:
        return condition if condition.hint else self._numbers.apply("sym_not", condition)

    def refuse(self, reason: BaseException) -> NoReturn:
        if not isinstance(reason, ConversionError):
            reason = UnsupportedModelError(
                f"the model has a branch or loop that depends on a tensor's value{frames.location()}, "
                f"and ONNX cannot express it: {reason}",
                "give each variable one type and rank on every path; state what always holds with assert",
            )
        self._questions.refuse(reason)
        raise AssertionError

    # Branches

    def branch(self, condition: Number, then: Code, otherwise: Code, variables: Variables) -> Merged | bool:
        """Record both sides, or give the outcome whose side the caller must run. Raises `Unmergeable`."""
        line, hint = frames.location(), bool(condition.hint)
        is_nested_too_deeply = self._open[line] >= _DEEPEST_RECURSION or self._open.total() >= _DEEPEST_NESTING
        if is_nested_too_deeply and self.tracer.is_off_path:
            self.tracer.refuse("the model nests its branches too deeply")
        if is_nested_too_deeply or self.is_checked(condition) or self._never_has(condition, not hint):
            return self.require(condition, hint, source_raises=False)
        self._open[line] += 1
        try:
            return self._branch(condition, {True: then, False: otherwise}, variables)
        except PlainListGrows:
            self.open_lists()
            raise
        finally:
            self._open[line] -= 1

    def choose(self, condition: Number, then: Code, otherwise: Code, variables: Variables) -> Any:
        """The value of `then() if condition else otherwise()`."""
        try:
            outcome = self.branch(condition, then, otherwise, variables)
        except Unmergeable as reason:
            outcome = self.give_up(condition, reason)
        return outcome.result if isinstance(outcome, Merged) else then() if outcome else otherwise()

    def guarded(self, condition: Condition, code: Code, variables: Variables, otherwise: Code = lambda: None) -> bool:
        """Run code where the condition holds. Returns false if it never does, or is checked not to."""
        outcome: Merged | bool = condition is True
        if isinstance(condition, Number):
            try:
                outcome = self.branch(condition, code, otherwise, variables)
            except Unmergeable as reason:
                outcome = self.give_up(condition, reason)
        if outcome is True:
            code()
        return outcome is not False

    def both(self, first: Number, second: Code, variables: Variables, *, is_or: bool = False) -> Condition:
        """The truth of `first and second()`, or of `first or second()`."""
        if self.is_only_arithmetic(second, variables):
            return self.known(compute("or_" if is_or else "and_", wrap(first), wrap(self.truth(second()))))
        sides = [lambda: wrap(self.truth(second())), lambda: is_or]
        return self.known(self.choose(first, sides[is_or], sides[not is_or], variables))

    def is_checked(self, *numbers: Any) -> bool:
        """Whether this trace follows the sample where only these decide, and checks that."""
        is_on_sizes = all(x.reach <= Reach.SIZES for x in numbers if isinstance(x, Number))
        self._questions.rewriter.has_branched |= is_on_sizes
        return is_on_sizes and self._questions.checks_sizes

    def _never_has(self, condition: Number, outcome: bool) -> bool:
        """Whether it only depends on the user's sizes, and none that we try gives the outcome."""
        is_formula = condition.reach == Reach.SIZES and condition.value_at(self._questions.sampled) is not None
        return is_formula and self.paths.other_sizes(condition, outcome) is None

    def open_lists(self) -> None:
        """Trace again, with lists that can get a length which is not known."""
        if not self._questions.rewriter.opens_lists:
            self._questions.rewriter.opens_lists = self._questions.must_repeat = True
            raise Stop

    def _branch(self, condition: Number, sides: dict[bool, Code], variables: Variables) -> Merged | bool:
        paths, hint = self.paths, bool(condition.hint)
        junction = Junction(self.tracer, variables, paths.start())

        def run(code: Code, outcome: bool) -> Path:
            def supposing() -> Any:
                paths.suppose(condition, outcome)
                return self.watching(code)

            return paths.run(junction.objects, supposing)

        generators, other = python_generators(), run(sides[not hint], not hint)
        if paths.cannot_be_converted(other) or generators != python_generators():
            return self.require(condition, hint, source_raises=isinstance(other.error, AssertionError | ValueError))
        taken = run(sides[hint], hint)
        if taken.error and self.tracer.is_off_path:
            return self.require(condition, not hint, source_raises=False)
        if isinstance(taken.error, ConversionError):
            return self.give_up(condition, taken.error)
        if taken.error:  # the model may catch it
            return self.require(condition, hint, source_raises=False)
        found = {hint: taken, not hint: other}
        junction.widen(found[True], found[False])
        junction.widen_result(found[True], found[False])
        junction.require_plain_numbers(taken)
        for outcome in (True, False):
            if lean.may_serve_both(found[outcome], found[not outcome]):
                trial = run(sides[outcome], not outcome)
                if sources := lean.changes_nothing(
                    self.tracer, variables, trial, found[not outcome], condition, not outcome
                ):
                    return Merged(self._run_for_both(sides[outcome], sources))
        return Merged(self._add_if(condition, junction, found))

    def _run_for_both(self, code: Code, sources: list[Any]) -> Any:
        """On the other side, its results are the very tensors that it is given, and share their memory."""
        with self.tracer.watching_results() as made:
            result = code()
        for entry in made:
            if entry.memory not in sources:
                self.tracer.scopes.share(entry.memory, sources)
        return result

    def _add_if(self, condition: Number, junction: Junction, found: dict[bool, Path]) -> Any:
        taken = found[bool(condition.hint)]
        fillings = {outcome: junction.fillings(path) for outcome, path in found.items()}
        self.paths.keep_writes(list(found.values()), taken, condition.reach)
        values: dict[Slot, Any] = {}
        names: list[str | None] = []
        is_arithmetic = all(lean.cannot_fail(node) for path in found.values() for node in path.graph.nodes)
        for slot, x in fillings[bool(condition.hint)].items():
            pair = fillings[True][slot], fillings[False][slot]
            if all(type(flag) is bool for flag in pair):
                values[slot] = wrap(condition) if pair[0] else compute("sym_not", wrap(condition))
                continue
            for outcome, path in found.items():
                path.graph.outputs.append(junction.argument(slot, fillings[outcome][slot], path.graph.nodes))
            name, values[slot] = junction.passed(slot, x, condition.reach, condition.names)
            names.append(name)
            is_arithmetic &= slot.kind in (int, float) and not slot.is_list
        for outcome, path in found.items():
            self.paths.keep_conditions(path, condition, outcome)
        then, otherwise = found[True].graph, found[False].graph
        if is_arithmetic:
            self._add_choices(condition, then, otherwise, names)
        else:
            node = self.paths.add("python.if", [Ref(condition.name), then, otherwise], names)
            node.args[0] = lean.are_alike(then, otherwise) or node.args[0]
        return self.enter(junction, values)

    def _add_choices(self, condition: Number, then: Graph, otherwise: Graph, names: list[str | None]) -> None:
        """Numbers are cheaper to compute on both sides, and choose."""
        recording = self.tracer.recording
        recording.nodes += [*then.nodes, *otherwise.nodes]
        for name, *numbers in zip(names, then.outputs, otherwise.outputs, strict=True):
            recording.nodes.append(recording.node("python.sym_ite", [Ref(condition.name), *numbers], {}))
            recording.nodes[-1].outputs = [name]

    def enter(self, junction: Junction, values: dict[Slot, Any]) -> Any:
        result = junction.enter(values)
        self._watched += [(x, content_of(x), frames.location()) for pair in junction.copies for x in pair]
        return result

    def watching(self, code: Code) -> Any:
        """Run the code of a path. The copies that it makes end with it."""
        count = len(self._watched)
        try:
            result = code()
            self.require_unchanged_copies()
            return result
        finally:
            del self._watched[count:]

    def require_unchanged_copies(self) -> None:
        """A merged container is a copy. That is right only while neither it nor its source changes."""
        for x, before, where in self._watched:
            if before and not before.is_same(content_of(x) or before):
                message = f"the model changes a {type(x).__name__} that, depending on a branch{where}, has another name"
                self._questions.refuse(UnsupportedModelError(message, "copy it on every path"))

    def is_only_arithmetic(self, code: Code, variables: Variables) -> bool:
        """Whether code that gives a condition may as well run where Python would skip it."""
        try:
            objects = Junction(self.tracer, variables, self.paths.start()).objects
            path = self.paths.run(objects, lambda: self.truth(code()), is_rehearsal=True)
        except Unmergeable:
            return False
        return not (path.error or path.changed or path.written) and all(map(lean.cannot_fail, path.graph.nodes))
