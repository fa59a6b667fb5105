"""Captures a call of a live module: the tracer's one way in."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from converter.errors import ConversionError
from converter.ir.program import Arrays
from converter.ir.state import next_name
from converter.ir.weights import Weight
from converter.options import Dims

from ..graph.aliasing import needed_nodes
from ..graph.guards import Condition
from ..graph.input_sizes import Interface
from ..graph.names import output_names, stateful
from ..graph.nodes import Export, Graph, Node, Ref
from ..live.calls import Call
from ..live.tensors import to_array
from . import later_calls
from .control.expressions import Control
from .draws import python_generators
from .eager import SEED, inference
from .numbers import Number
from .questions import Questions
from .rewriting import Rewriter
from .run import Plan, Run, first_value
from .tensors import Entry


@dataclass
class TracedInterface(Interface):
    """The conditions of a trace are checks in its graph already. They are here so that verification can meet them."""

    assumed: list[Number] = field(default_factory=list)  # where the model would compute something else
    preferred: list[Number] = field(default_factory=list)  # where the model raises, or the graph may not fit

    def assumes_nothing_against(self, sizes: Mapping[str, int]) -> bool:
        known = self.sampled | dict(sizes)
        return all(
            x.value_at(known) or all(known.get(name) == self.sampled.get(name) for name in x.names)
            for x in self.assumed
        )

    def admits(self, sizes: Mapping[str, int]) -> bool:
        raises = any(x.value_at(self.sampled | dict(sizes)) is False for x in self.preferred)
        return super().admits(sizes) and self.assumes_nothing_against(sizes) and not raises


@dataclass
class Capture:
    export: Export
    interface: TracedInterface
    state: Arrays  # the first value of each piece of state, by its path
    changed: list[str]  # the paths of all that a call changes in the module


def capture(
    call: Call,
    inputs: Arrays,
    shapes: Mapping[str, Dims],
    supplied: Mapping[str, Weight] | None = None,
    sums: Mapping[str, tuple[str, ...]] | None = None,
) -> Capture:
    """Trace the call on `inputs`. The sizes that `shapes` names stay dynamic. The model's own errors are raised.

    `supplied` gives weights by path, for a module that holds only placeholders. `sums` names the sizes that are sums
    of others, as the length of a decoder's mask is.
    """
    plan = Plan(call, inputs, shapes, supplied or {}, sums or {})
    with inference(call.model), Rewriter(Control) as rewriter:
        try:
            return _capture(plan, rewriter)
        except ConversionError as refusal:
            asks = rewriter.called & {torch.compiler.is_exporting, torch.compiler.is_compiling}
            others = [dataclasses.replace(plan, tells_everyone=True)] * bool(asks)
            others += [dataclasses.replace(plan, checks_sizes=True)] * rewriter.has_branched
            for other in others:
                with contextlib.suppress(Exception):  # the model's own code may raise anything
                    return _capture(other, rewriter)
            raise refusal from refusal.__cause__


def _capture(plan: Plan, rewriter: Rewriter) -> Capture:
    """Trace again until a run teaches us nothing new. For most models, the first is the last."""
    while True:
        torch.default_generator.manual_seed(SEED)
        generators = python_generators()
        questions = Questions(plan.call.model, rewriter)
        run = Run(plan, rewriter, questions)
        try:
            run.trace()
            if questions.must_repeat:
                plan = dataclasses.replace(plan, loads_weights=plan.loads_weights or questions.needs_weights)
                continue
            questions.raise_refusal()
            paths = list(plan.call.paths)
            changed = [*plan.state, *later_calls.changed_paths(run)]
            better = later_calls.better_plan(run, rewriter, drew_in_python=generators != python_generators())
        finally:
            run.undo()
        if better is None:
            break
        plan = better
    captured = _finished(run, output_names(paths), changed)
    if captured.state and plan.supplied:  # state starts from the module's own tensors, which are placeholders here
        raise stateful(next(iter(captured.state)))
    # After an If, less is known about sizes than after a check, and a rule may need to know more.
    if rewriter.has_branched and not plan.checks_sizes and _has_refused_sizes(run):
        with contextlib.suppress(Exception):  # the model's own code may raise anything
            return _capture(dataclasses.replace(plan, checks_sizes=True), rewriter)
    return captured


def _has_refused_sizes(run: Run) -> bool:
    def is_refused(node: Node) -> bool:
        inside = [inner for body in node.args if isinstance(body, Graph) for inner in body.nodes]
        return run.tracer.without_rule.get(node) or any(map(is_refused, inside))

    return any(run.tracer.without_rule.values()) and any(map(is_refused, needed_nodes(run.tracer.recording.graph)))


def _finished(run: Run, names: list[str], changed: list[str]) -> Capture:
    plan, questions, graph = run.plan, run.questions, run.tracer.recording.graph
    state = later_calls.needed_state(run)
    results = [*run.outputs, *(run.next_state[path] for path in state)]
    graph.outputs = [Ref(y.name) if isinstance(y, Entry | Number) else y for y in results]
    inputs = {name: run.inputs[name] for name in (*plan.call.sample, *state)}
    export = Export(
        graph,
        {x.name: name for name, x in inputs.items()},
        run.tracer.weights.stored,
        {},
        [*names, *map(next_name, state)],
    )
    sums = [Condition.of(f"{total} == {' + '.join(parts)}") for total, parts in plan.sums.items()]
    shapes = {name: run.inputs[name].dims for name in plan.call.sample}
    sampled = {size: questions.sampled[size] for shape in shapes.values() for size in shape if isinstance(size, str)}
    interface = TracedInterface(shapes, [], sampled, [], sums, {path: plan.state[path] for path in state})
    interface.assumed, interface.preferred = questions.assumed, questions.preferred
    first = {path: to_array(first_value(run.before.leaves[path])).copy() for path in state}
    return Capture(export, interface, first, changed)
