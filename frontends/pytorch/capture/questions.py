"""Answers the model when its Python code needs a plain value from a traced one.

The model always gets the sample's value. What is not proven for every input becomes a run-time check, or a refusal.
"""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from converter.errors import ConversionError, UnsupportedModelError, first_line

from ..graph.nodes import Ref
from . import frames, special_cases, statements
from .numbers import Number, Numbers, Reach
from .recording import Recording
from .rewriting import Rewriter

_CHEAP_TO_REPEAT = 200  # nodes


class Stop(BaseException):
    """Ends the model's call. It is not an `Exception`, so that the model's own `except` lets it pass."""


class FixedSizeError(UnsupportedModelError):
    """The trace holds for only one value of a size that the user called dynamic."""


class Questions:
    follows_sample = False  # set where no graph is kept, so that the sample's answers will do

    def __init__(self, model: Any, rewriter: Rewriter) -> None:
        self.recording = Recording(model)
        self.numbers, self.rewriter = Numbers(self.recording), rewriter
        self.sampled: dict[str, int] = {}  # the value of each of the user's sizes
        self.refusal: ConversionError | None = None
        self.must_repeat = False  # set once a function is rewritten, since the trace so far used its old code
        self.needs_weights = False
        self.checks_sizes = False  # whether a branch or loop on sizes follows the sample, and is checked
        self.where = ""  # the condition of the branch that is being recorded
        self.postponed: list[Number] | None = None  # what PyTorch's argument parser has asked for in this call
        self.assumed: list[Number] = []  # conditions on sizes without which the model computes something else
        self.preferred: list[Number] = []  # conditions on sizes without which it raises
        self.harmless: Exception | None = None  # the last error that an operator raises for every input
        self._tests_flags: list[tuple[CodeType, dict[str, Any]]] = []  # functions, with their globals
        self._watched: dict[int, CodeType] = {}
        self.failure: tuple[Exception, str] | None = None

    # Refusals

    def refuse(self, error: ConversionError) -> None:
        stop = error.__cause__ = Stop()  # so that --debug shows where the model was
        if not self.must_repeat:
            self.refusal = self.refusal or error  # kept, since a bare `except` catches even `Stop`
        raise stop

    def note_failure(self, error: Exception) -> None:
        if error is not self.harmless:
            self.failure = self.failure or (error, frames.location())

    def raise_refusal(self) -> None:
        """For a call that has ended without an error."""
        if self.refusal:
            raise self.refusal
        if self.failure:
            error, where = self.failure
            raise UnsupportedModelError(
                f"the model catches an error that an operator raises for its sample{where}, and a graph would keep "
                f"only that path: {type(error).__name__}: {first_line(error)}",
                "give a sample on which the operator works, or take the try away",
            ) from error

    def need_weights(self, *, are_loaded: bool) -> None:
        """The trace cannot go on with tensors that have no data."""
        if are_loaded:
            self.refuse(
                UnsupportedModelError(f"the model needs the values of weights that it lacks{frames.location()}")
            )
        self.needs_weights = self.must_repeat = True
        raise Stop

    def leave_trace(self, reach: Reach, taker: str) -> None:
        if reach > Reach.WEIGHTS:
            message = f"the model hands {taker} a tensor that depends on its inputs{frames.location()}"
            hint = "compute that step with PyTorch's operators, in the calling thread"
            self.refuse(UnsupportedModelError(f"{message}, and a graph would keep the sample's values", hint))

    def meet_kept_tensor(self, reach: Reach) -> None:
        """The model uses a value from another trace, which it has kept where we could not undo that."""
        if reach > Reach.WEIGHTS:
            message = f"the model keeps a value between calls in a global variable or a closure{frames.location()}"
            self.refuse(UnsupportedModelError(message, "keep it in a buffer of the module"))

    def refuse_if_fixing(self, holds: Number) -> None:
        if name := self._size_fixed_by(holds):
            self.refuse(self._cannot_be_dynamic(name))

    # Questions

    def decide(self, condition: Number) -> bool:
        outcome: bool = condition.hint
        frame = frames.asking_frame()
        if frame and (general := special_cases.general_outcome(frame)) is not None:
            return general
        if ("checked", condition) in self.numbers.made or self.follows_sample or self._rewrites():
            return outcome
        if frame and not frames.is_calling(frame) and statements.is_irrelevant(frame):
            return outcome
        holds = condition if outcome else self.numbers.apply("sym_not", condition)
        if not isinstance(holds, Number):
            return outcome
        guarded = frame and statements.guarded_condition(frame)
        is_check = guarded and statements.needs_every_part(guarded) and self.numbers.other_sizes is None
        if (not is_check and self._rewrites(anywhere=True)) or self.must_repeat:
            return outcome
        if holds.reach >= Reach.VALUES and not guarded and not self.bounds_a_size(holds):
            self.refuse(_depends_on_values("a branch"))
        self.require(holds, guarded if guarded and "item" in holds.text else None, source_raises=bool(guarded))
        self.numbers.made["checked", condition] = condition
        return outcome

    def fix(self, number: Number) -> Any:
        if type(number.hint) is bool:
            return self.decide(number)
        if self.follows_sample:
            return number.hint
        if self.postponed is not None:
            self.postponed.append(number)
            return number.hint
        holds = self.numbers.apply("eq", number, number.hint)
        if isinstance(holds, Number) and not self._rewrites() and not self.must_repeat:
            self.need_plain(number)
            if holds.reach >= Reach.VALUES:
                self.refuse(_depends_on_values("a number or a loop"))
            if holds.value_at(self.sampled) is None:
                self.refuse(self._cannot_be_dynamic(min(holds.names or self.sampled)))
            self.refuse_if_fixing(holds)
            self._check(holds, None, source_raises=False)
        return number.hint

    def need_plain(self, number: Number) -> None:
        """If it comes from a branch, as in `axis = 0 if ... else 1`, trace again with its use inside each side."""
        if not self.follows_sample and (lines := number.chosen_at - self.rewriter.keeps_plain):
            self.rewriter.keeps_plain |= lines
            self.must_repeat = True
            raise Stop

    def expect(self, condition: Number) -> None:
        self.require(condition, frames.running_line() if "item" in condition.text else None, source_raises=True)

    def require(self, holds: Number, text: str | None, *, source_raises: bool) -> None:
        self.refuse_if_fixing(holds)
        self._check(holds, text, source_raises=source_raises)

    def assume(self, condition: Number) -> None:
        self.require(condition, None, source_raises=False)

    def _check(self, holds: Number, text: str | None, *, source_raises: bool) -> None:
        """Make the converted model stop unless the condition holds."""
        if ("checked", holds) in self.numbers.made:
            return
        text = f"{text or holds.text}, where {self.where}" if self.where else text or holds.text
        self.recording.nodes.append(self.recording.node("python.check", [Ref(holds.name), text], {}))
        if holds.reach == Reach.SIZES:
            (self.preferred if source_raises else self.assumed).append(holds)
        self.numbers.learn(holds, True)

    def watch_types(self, frame: FrameType | None) -> None:
        """`type(x)` and `x is True` ask the traced value nothing, so look for them in each function that calls PyTorch.

        The user's own functions are followed to those that they name, which may call no operator themselves.
        """
        for caller in frames.frames_of_model(frame):
            if id(caller.f_code) not in self._watched and not frames.is_library(caller.f_code.co_filename):
                self._watch(caller.f_code, caller.f_globals, caller.f_locals.get("self"))

    def _watch(self, code: CodeType, names: dict[str, Any], owner: Any) -> None:
        self._watched[id(code)] = code
        is_users = not frames.is_installed(code.co_filename)
        if statements.compares_exactly(code, flags_too=self.rewriter.has_rewritten):
            self.must_repeat |= self.rewriter.rewrite(code, names)
        elif is_users and statements.compares_exactly(code, flags_too=True):
            self._tests_flags.append((code, names))
        for helper in frames.functions_named_by(code, names, owner) if is_users else ():
            if id(helper.__code__) not in self._watched and not frames.is_installed(helper.__code__.co_filename):
                self._watch(helper.__code__, helper.__globals__, owner)

    def watch_flags(self) -> None:
        """After the call: `x is True` matters only if the model has held a traced flag that it never asked about."""
        made = self.numbers.made
        if any(type(x.hint) is bool and ("checked", x) not in made for x in made.values()):
            for code, names in self._tests_flags:
                self.must_repeat |= self.rewriter.rewrite(code, names)

    def rewrite_if_flag_was_rejected(self, error: Exception) -> None:
        """An older PyTorch takes no traced flag. Rewritten code calls its functions through `python_calls`."""
        if isinstance(error, TypeError) and "must be bool, not TracedBool" in str(error):
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            self.must_repeat |= self.rewriter.rewrite(frame.f_code, frame.f_globals)

    def _rewrites(self, *, anywhere: bool = False) -> bool:
        """Prepare to trace again without asking the question, if it comes from a call such as `int(size)` or a loop."""
        frame = frames.asking_frame()
        if not (
            frame
            and (anywhere or frames.is_calling(frame, or_looping=True))
            and self.rewriter.rewrite(frame.f_code, frame.f_globals)
        ):
            return False
        self.must_repeat = True
        if len(self.recording.graph.nodes) < _CHEAP_TO_REPEAT:
            raise Stop
        return True  # go on, to find the other functions that need rewriting

    def bounds_a_size(self, holds: Number) -> bool:
        """Whether it is a test such as `len(x[mask]) > 0`, which leaves that size dynamic."""
        sizes = [size for size in map(self.numbers.symbol_of, holds.operands) if size is not None]
        if len(sizes) != 2 or self.numbers.algebra.is_signed(*sizes):
            return False
        return holds.function != "eq" and (holds.function, *sizes[1:]) not in (("le", 0), ("lt", 1))

    def _size_fixed_by(self, holds: Number) -> str | None:
        """A size of the user's that has only one value for which the condition holds."""
        if self.follows_sample or holds.reach != Reach.SIZES or holds.value_at(self.sampled) is None:
            return None

        def fits(sizes: dict[str, int]) -> bool:
            return holds.value_at(sizes) and all(x.value_at(sizes) is not False for x in self.assumed)

        return next((name for name in sorted(holds.names) if not any(map(fits, self._trials(name)))), None)

    def _trials(self, name: str) -> Iterator[dict[str, int]]:
        sampled = self.sampled
        for step in (1, -1, 2, -2, *range(3, 65), sampled[name] or 1):
            if sampled[name] + step > 0:
                yield sampled | {name: sampled[name] + step}
                yield from (sampled | {x: sampled[x] + step for x in (name, other)} for other in sampled)
        if sampled[name]:
            yield {other: 2 * size for other, size in sampled.items()}

    def _cannot_be_dynamic(self, name: str) -> FixedSizeError:
        size = self.sampled[name]
        return FixedSizeError(
            f"the dimension '{name}' cannot be dynamic: the model fixes it at {size}{frames.location()}",
            f"write {size} in place of {name} in --input-shape, or change that line",
        )


class SecondCall(Questions):
    """For a call that is traced only to see what it takes from the call before it. Its graph is thrown away."""

    reads_earlier_call, follows_sample = False, True

    def decide(self, condition: Number) -> bool:
        frame = frames.asking_frame()
        return bool(condition.hint if frame and statements.is_irrelevant(frame) else self.fix(condition))

    def fix(self, number: Number) -> Any:
        self.leave_trace(number.reach, "Python")
        return number.hint

    def expect(self, condition: Number) -> None:
        self.fix(condition)

    def leave_trace(self, reach: Reach, taker: str) -> None:
        self.reads_earlier_call |= reach == Reach.EARLIER

    def meet_kept_tensor(self, reach: Reach) -> None:
        pass


def _depends_on_values(what: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"the model has {what} in Python that depends on a tensor's value{frames.location()} and cannot be followed, "
        "so a graph would keep only one outcome",
        "use a plain if, while or for, in a function whose source file exists; state what always holds with assert",
    )
