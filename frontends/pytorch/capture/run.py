"""One traced call of a model, from its inputs to the graph's outputs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.backends.opt_einsum

from converter.errors import UnsupportedModelError
from converter.ir import symbols
from converter.ir.program import Arrays
from converter.ir.weights import Weight
from converter.options import Dims

from ..live.calls import Call
from . import libraries
from .control import iteration
from .control.engine import Engine
from .control.lists import NUMBER_TYPES, extending
from .draws import Draws, Key
from .eager import input_tensors
from .modes import tracing
from .questions import Questions, Stop
from .rewriting import Rewriter
from .snapshot import Snapshot
from .sym_numbers import SYMBOLIC, unwrap
from .tensors import Entry, Traced, aten, sample_value
from .tracer import Tracer


@dataclass(frozen=True)
class Plan:
    """What to trace, and what earlier traces of it have taught us."""

    call: Call
    inputs: Arrays
    shapes: Mapping[str, Dims]
    supplied: Mapping[str, Weight] = field(default_factory=dict)
    sums: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    loads_weights: bool = False
    tells_everyone: bool = False  # that it is being exported
    checks_sizes: bool = False  # in place of an If or a Loop on them
    constant_draws: frozenset[Key] = frozenset()
    state: Mapping[str, Dims] = field(default_factory=dict)  # the shape of each piece, by its path


class Run:
    def __init__(self, plan: Plan, rewriter: Rewriter, questions: Questions, earlier: Run | None = None) -> None:
        """`earlier` is the call before this one, if the module still holds what that left."""
        self.plan, self._rewriter, self.questions = plan, rewriter, questions
        self.before = Snapshot(plan.call.model)
        draws = Draws(plan.constant_draws, earlier.tracer.draws.states if earlier else {})
        self.tracer: Tracer = Tracer(questions, self.before, plan.supplied, draws)
        self.tracer.loads_weights = plan.loads_weights
        questions.checks_sizes = plan.checks_sizes
        if earlier:
            self.tracer.weights.replaced |= earlier.changed_tensors()
        self.inputs: dict[str, Entry] = {}  # by the user's name, or the path of a piece of state
        self.outputs: list[Any] = []  # each an `Entry`, a `Number` or a plain number
        self.next_state: dict[str, Entry] = {}
        self.after = self.before

    def trace(self) -> None:
        """Afterwards, `questions` tells whether the trace can be used. The model's own errors are raised."""
        plan, tracer, questions = self.plan, self.tracer, self.questions
        given = zip(plan.call.sample, input_tensors(plan.call, plan.inputs), strict=True)
        arguments = [self._input(name, x, plan.shapes.get(name) or tuple(x.shape)) for name, x in given]
        for total, parts in plan.sums.items():
            tracer.numbers.algebra.equate(total, symbols.add(*parts))
        for path, shape in plan.state.items():
            self._take_state(path, shape)
        stand_ins = libraries.replacements(tell_everyone=plan.tells_everyone)
        replaced = {function: functools.partial(stand_in, tracer) for function, stand_in in stand_ins}
        tracer.numbers.answers, engine = questions, Engine(tracer)
        try:
            with (
                contextlib.suppress(Stop),
                self._rewriter.active(engine, replaced),
                _without_einsum_planning(),
                tracing(engine),
                extending(functools.partial(iteration.extend, engine)),
            ):
                for x in self.inputs.values():  # so that the graph reads each named size from an input
                    x.sizes()
                self.outputs = [tracer.argument(_as_output(y)) for y in plan.call.forward(arguments)]
                with tracer.paused():
                    for y in self.outputs:
                        if isinstance(y, Entry):
                            tracer.before_read(y)
                    engine.require_unchanged_copies()
                    questions.watch_flags()
                    self.after = Snapshot(plan.call.model)
                self.next_state = {path: self._next_state(path) for path in plan.state}
        except Exception as error:
            questions.rewrite_if_flag_was_rejected(error)
            if not (questions.refusal or questions.must_repeat):  # TorchScript turns a `Stop` into its own error
                raise
        finally:
            tracer.numbers.answers = None

    def undo(self) -> None:
        self.tracer.weights.restore()
        self.before.restore()

    def changed_tensors(self) -> dict[int, tuple[Any, Traced]]:
        """The plain tensors that the call changed, other than state, and what each has become."""
        state = {id(self.before.leaves[path]) for path in self.plan.state}
        return {key: pair for key, pair in self.tracer.weights.replaced.items() if key not in state}

    def _input(self, name: str, value: Any, shape: Dims) -> Traced:
        for size, actual in zip(shape, value.shape, strict=True):
            if isinstance(size, str):
                self.questions.sampled[self.tracer.numbers.algebra.named(size)] = actual
        traced = self.tracer.new("input", value, shape)
        self.tracer.recording.graph.inputs.append(traced.entry.name)
        # A copy, since `unsqueeze_` would change the entry.
        self.inputs[name] = Entry(**vars(traced.entry))
        return traced

    def _take_state(self, path: str, shape: Dims) -> None:
        first = self.before.leaves[path]
        if isinstance(first, torch.Tensor):
            self.tracer.weights.replace(first, self._input(path, first.detach().clone(), shape))
        elif not self.before.replace(path, self.tracer.item(self._input(path, first_value(first), shape))):
            raise UnsupportedModelError(f"the model counts in '{path}', inside a tuple", "keep that number in a buffer")

    def _next_state(self, path: str) -> Entry:
        left = self.after.leaves[path]
        if not isinstance(left, torch.Tensor):
            left = aten.scalar_tensor.default(left, dtype=NUMBER_TYPES[type(unwrap(sample_value(left)))])
        return self.tracer.entry(left)


def first_value(x: Any) -> Any:
    """A piece of state as a tensor."""
    return x if isinstance(x, torch.Tensor) else torch.tensor(x, dtype=NUMBER_TYPES[type(x)])


def _as_output(y: Any) -> Any:
    is_float = isinstance(y, SYMBOLIC) and isinstance(y, float)
    return aten.scalar_tensor.default(y, dtype=torch.float32) if is_float else y


def _without_einsum_planning() -> Any:
    """opt_einsum orders the products by their sizes, and so would ask for those."""
    planner = torch.backends.opt_einsum
    return planner.flags(enabled=False) if planner.enabled else contextlib.nullcontext()
