"""Branches and loops. The variables that a call changes travel through them as further values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import array_of

from ..tensorflow.lowering.control_flow import flattened, loop_forms, most_informative, rebuilt, trial
from ..tensorflow.rules.tensor_list import TensorList
from .model import Operator, Subgraph
from .variables import Store, Variable


class Walk(Protocol):
    """The part of `walk.Walk` that this module uses. A protocol avoids an import cycle."""

    b: Builder
    store: Store

    def subgraph(self, index: int) -> Subgraph: ...

    def call(self, index: int, arguments: Sequence[Any]) -> list[Any]: ...

    def has_effects(self, operator: Operator) -> bool: ...


def subgraphs_of(operator: Operator) -> list[int]:
    named = [operator.options[key] for key in ("then", "otherwise", "condition", "body") if key in operator.options]
    return [*named, *operator.options.get("branches", ())]


def _truth(b: Builder, x: object) -> Value:
    if not isinstance(x, Value):
        raise Refusal("its condition is not a tensor")
    return b.cast(b.Reshape(x, b.const([])) if b.rank(x) else x, DataType.BOOL)


def _changed_by(walk: Walk, operator: Operator) -> list[Variable]:
    return list(walk.store.current) if walk.has_effects(operator) else []


def _call_inside(walk: Walk, index: int, arguments: Sequence[Any], variables: dict[Variable, Any]) -> list[Any]:
    """A subgraph's results, and then the new values of these variables. The values outside it stay as they were."""
    outer = walk.store.current
    walk.store.current = outer | variables
    try:
        return [*walk.call(index, arguments), *(walk.store.current[variable] for variable in variables)]
    finally:
        walk.store.current = outer


def _leave(walk: Walk, results: list[Any], variables: Sequence[Variable]) -> list[Any]:
    count = len(results) - len(variables)
    walk.store.current.update(zip(variables, results[count:], strict=True))
    return results[:count]


def _choose(walk: Walk, operator: Operator, tests: Sequence[Value], arguments: Sequence[Any]) -> list[Any]:
    """Run the branch of the first test that holds, or else the last branch."""
    b, branches = walk.b, subgraphs_of(operator)
    if all(array_of(test) is not None for test in tests):
        return walk.call(branches[next((at for at, test in enumerate(tests) if array_of(test)), -1)], arguments)
    variables = {variable: walk.store.current[variable] for variable in _changed_by(walk, operator)}

    def results_of(index: int) -> Callable[[], list[Any]]:
        return lambda: _call_inside(walk, branches[index], arguments, variables)

    forms: list[Any] = []
    if any(isinstance(x, TensorList) for x in arguments):
        trials = [trial(b, [], results_of(index)) for index in range(len(branches))]
        forms = [most_informative(results) for results in zip(*trials, strict=True)]

    def branch(index: int) -> list[Value]:
        results = results_of(index)()
        forms[:] = forms or results
        return flattened(b, results, forms)

    def from_branch(index: int) -> list[Value]:
        if index == len(tests):
            return branch(index)
        return b.if_(tests[index], lambda: branch(index), lambda: from_branch(index + 1))

    if not operator.outputs and not variables:  # ONNX's If needs a result. This one can only hold checks
        b.if_(tests[0], *(lambda at=at: [*results_of(at)(), b.const(0)] for at in (0, -1)))
        return []
    tensors = from_branch(0)
    return _leave(walk, rebuilt(iter(tensors), forms), list(variables))


def _if(walk: Walk, operator: Operator, inputs: list[Any]) -> list[Any]:
    return _choose(walk, operator, [_truth(walk.b, inputs[0])], inputs[1:])


def _case(walk: Walk, operator: Operator, inputs: list[Any]) -> list[Any]:
    b, count = walk.b, len(operator.options["branches"])
    return _choose(walk, operator, [_truth(b, b.Equal(inputs[0], index)) for index in range(count - 1)], inputs[1:])


def _while(walk: Walk, operator: Operator, inputs: list[Any]) -> list[Any]:
    b, condition, body = walk.b, operator.options["condition"], operator.options["body"]
    variables, inner = _changed_by(walk, operator), walk.subgraph(body)
    # Weights and handles pass through the body unchanged. Leave them outside, where they stay constants.
    ports = [port for port, (old, new) in enumerate(zip(inner.inputs, inner.outputs, strict=True)) if old is not new]

    def arguments(carried: Sequence[Any]) -> list[Any]:
        changed = dict(zip(ports, carried, strict=False))
        return [changed.get(port, x) for port, x in enumerate(inputs)]

    def run(index: int, carried: Sequence[Any]) -> list[Any]:
        return _call_inside(walk, index, arguments(carried), dict(zip(variables, carried[len(ports) :], strict=True)))

    def advance(carried: Sequence[Any]) -> list[Any]:
        results = run(body, carried)
        return [*(results[port] for port in ports), *results[len(inputs) :]]

    def tested(tensors: Sequence[Value]) -> list[Value]:
        """The condition, and the carried tensors after it ran: it may change variables too."""
        keep_going, *changed = run(condition, rebuilt(iter(tensors), forms))
        return [_truth(b, keep_going), *tensors[: len(tensors) - len(variables)], *changed]

    def iteration(_: Value, *tensors: Value) -> list[Value]:
        return tested(flattened(b, advance(rebuilt(iter(tensors), forms)), forms))

    initial = [*(inputs[port] for port in ports), *(walk.store.current[variable] for variable in variables)]
    forms = loop_forms(b, initial, advance)
    keep_going, *start = tested(flattened(b, initial, forms))
    finals = rebuilt(iter(b.loop(None, keep_going, start, iteration)), forms)
    return arguments(_leave(walk, finals, variables))


def _composite(walk: Walk, operator: Operator, inputs: list[Any]) -> list[Any]:
    return walk.call(operator.options["body"], inputs)


CONTROL_FLOW = {
    "IF": _if,
    "STABLEHLO_CASE": _case,
    "WHILE": _while,
    "STABLEHLO_WHILE": _while,
    "STABLEHLO_COMPOSITE": _composite,
}
