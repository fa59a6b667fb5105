"""Lowers If, Case and While.

ONNX's If and Loop pass only tensors, so complex values and tensor lists are flattened into several tensors. A "form" is
an example value that shows how to rebuild the original from those tensors.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Signature, Value
from converter.ir.nodes import detach, dims_of
from converter.ir.weights import array_of
from converter.ops.complex import Complex
from converter.ops.indices import assume_not_negative

from ..graph.nodes import Node, Tensor, resolved
from ..rules.comparison import to_bool
from ..rules.tensor_list import TensorList, enlarged
from .recurrent_loops import lower_recurrence
from .stacking import counts_steps, stacked_item


class Lowering(Protocol):
    """The part of `walk.Lowering` that this module uses. A protocol avoids an import cycle."""

    b: Builder
    users: dict[Tensor, list[Node | None]]

    def reads(self, node: Node) -> list[Tensor]: ...

    def is_lowered(self, node: Node) -> bool: ...

    def value(self, tensor: Tensor) -> Any: ...

    def evaluate(self, tensors: Sequence[Tensor]) -> list[Any]: ...

    def evaluate_inside(self, tensors: Sequence[Tensor], variables: Mapping[Node, Any] | None = None) -> list[Any]: ...


def lower_branches(lowering: Lowering, node: Node) -> dict[int, Any]:
    b, selector = lowering.b, lowering.value(node.inputs[0])
    ports = [port for port in range(len(node.bodies[0])) if Tensor(node, port) in lowering.users]
    bodies = [[results[port] for port in ports] for results in node.bodies]
    is_if = node.op == "If"
    tests = [to_bool(b, selector)] if is_if else [b.Equal(selector, index) for index in range(len(bodies) - 1)]
    if all(array_of(test) is not None for test in tests):
        taken = next((index for index, test in enumerate(tests) if array_of(test)), len(tests))
        return dict(zip(ports, lowering.evaluate(bodies[taken]), strict=True))

    # An empty list does not know the rank of its items, so take each result's form from a branch that does.
    forms: list[Any] = []
    if any(isinstance(lowering.value(tensor), TensorList) for tensor in lowering.reads(node)):
        trials = [trial(b, [], lambda body=body: lowering.evaluate_inside(body)) for body in bodies]
        forms = [most_informative(results) for results in zip(*trials, strict=True)]

    def from_branch(index: int) -> list[Value]:
        if index < len(tests):
            return b.if_(tests[index], lambda: branch(index), lambda: from_branch(index + 1))
        return branch(index)

    def branch(index: int) -> list[Value]:
        results = lowering.evaluate_inside(bodies[index])
        forms[:] = forms or results
        return flattened(b, results, forms)

    tensors = from_branch(0)
    return dict(zip(ports, rebuilt(iter(tensors), forms), strict=True))


def lower_loop(lowering: Lowering, node: Node) -> dict[int, Any]:
    b, (condition, step) = lowering.b, node.bodies
    used = [port for port, variable in enumerate(node.parameters) if Tensor(variable, 0) in lowering.users]
    initial = {port: lowering.value(node.inputs[port]) for port in used}
    if (recurrence := lower_recurrence(lowering, node, initial)) is not None:
        return _own_results(node, recurrence)
    items = {port: item for port in used if (item := stacked_item(node, port, initial, lowering.users))}
    ports = [port for port in used if port not in items]
    variables = [node.parameters[port] for port in ports]
    wanted = [*(step[port] for port in ports), *items.values()]
    counters = [counts_steps(Tensor(variable, 0), node, initial) for variable in variables]

    def advance(values: Sequence[Any]) -> list[Any]:
        for counter in itertools.compress(values, counters):
            assume_not_negative(counter)  # so that indexing with it needs no check at each step
        return lowering.evaluate_inside(wanted, dict(zip(variables, values, strict=True)))

    def should_continue(values: Sequence[Any]) -> Value:
        return to_bool(b, *lowering.evaluate_inside(condition, dict(zip(variables, values, strict=True))))

    forms = loop_forms(b, [initial[port] for port in ports], advance)

    def iteration(_: Value, *carried: Value) -> list[Value]:
        results = advance(rebuilt(iter(carried), forms))
        tensors = flattened(b, results[: len(ports)], forms)
        return [should_continue(rebuilt(iter(tensors), forms)), *tensors, *results[len(ports) :]]

    start = flattened(b, [initial[port] for port in ports], forms)
    finals = iter(b.loop(None, should_continue(rebuilt(iter(start), forms)), start, iteration))
    results = dict(zip(ports, rebuilt(finals, forms), strict=True))
    for port, stacked in zip(items, finals, strict=True):
        # Pad the list to its reserved length, since the loop may stop early or never run.
        blank = initial[port]
        full = enlarged(b, stacked, [blank.reserved, *(blank.element or b.shape(stacked)[1:])])
        length = None if blank.grows else blank.reserved
        dims = [length, *(blank.fixed_dims or [None] * (b.rank(full) - 1))]
        results[port] = dataclasses.replace(blank, items=b.assume_shape(full, dims))
    return _own_results(node, results)


def _own_results(loop: Node, results: Mapping[int, Any]) -> dict[int, Any]:
    return {port: result for port, result in results.items() if resolved(Tensor(loop, port)).node is loop}


def loop_forms(b: Builder, initial: list[Any], advance: Callable[[Sequence[Any]], list[Any]]) -> list[Any]:
    """The forms of the loop variables.

    If the rank of a list's items is unknown, lower one trial iteration to find it.
    """
    unranked = [isinstance(x, TensorList) and x.items is None and x.element is None for x in initial]
    if not any(unranked):
        return initial
    # Replace the initial values with placeholders. Constants would fold away branches that only later iterations take.
    plain = [x for x in initial if isinstance(x, Value)]

    def one_step(*stand_ins: Value) -> list[Any]:
        remaining = iter(stand_ins)
        return advance([next(remaining) if isinstance(x, Value) else x for x in initial])

    after = trial(b, [(x.type, dims_of(x)) for x in plain], one_step)
    return [last if unknown else first for first, last, unknown in zip(initial, after, unranked, strict=False)]


def trial(b: Builder, inputs: Sequence[Signature], build: Callable[..., list[Any]]) -> list[Any]:
    """Run `build` in a temporary graph, and return its results. Only their types and shapes stay usable."""
    results: list[Any] = []

    def keep(*values: Value) -> list[Value]:
        results.extend(build(*values))
        return []

    for node in b.body(inputs, keep):
        detach(node)
    return results


def most_informative(results: Sequence[Any]) -> Any:
    return next((x for x in results if isinstance(x, TensorList) and x.items is not None), results[0])


def flattened(b: Builder, values: Sequence[Any], forms: Sequence[Any]) -> list[Value]:
    tensors: list[Value] = []
    for value, form in zip(values, forms, strict=True):
        if isinstance(value, TensorList):
            value = value if form.items is None else value.declaring([-1] * (b.rank(form.items) - 1))
            tensors += [value.stacked(b), value.item_sizes(b)] if form.may_be_ragged else [value.stacked(b)]
        elif isinstance(value, Complex):
            tensors += value
        elif isinstance(value, Value) and value.dtype != DataType.UNDEFINED:
            tensors.append(value)
        else:
            raise Refusal("it chooses between lookup tables or other handles, which ONNX cannot pass around")
    return tensors


def rebuilt(tensors: Iterator[Value], forms: Sequence[Any]) -> list[Any]:
    def one(form: Any) -> Any:
        if isinstance(form, TensorList):
            items, sizes = next(tensors), next(tensors) if form.may_be_ragged else None
            element = form.fixed_dims and [-1 if size is None else size for size in form.fixed_dims]
            return TensorList(form.dtype, element, grows=form.grows, items=items, sizes=sizes)  # type: ignore[arg-type]
        return Complex(next(tensors), next(tensors)) if isinstance(form, Complex) else next(tensors)

    return [one(form) for form in forms]
