"""Branches and loops in a trace: `torch.cond`, `while_loop`, `scan` and `map`, recorded with subgraphs as bodies."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.utils._pytree as pytree

from converter.ir.symbols import Dim

from ..graph.nodes import Graph, Ref
from .algebra import Atom
from .numbers import Number, Reach
from .recording import outer_names
from .sym_numbers import unwrap
from .tensors import Entry, aten, sample_value
from .tracer import Tracer


@contextlib.contextmanager
def body(tracer: Tracer) -> Iterator[Graph]:
    """Record into a subgraph. The numbers that are computed and the checks that are made there hold only there."""
    numbers, forget = tracer.numbers, tracer.numbers.algebra.saved()
    numbers.made = numbers.made.new_child()
    try:
        with tracer.recording.body() as graph, tracer.sizes.apart():
            yield graph
    finally:
        numbers.made = numbers.made.parents
        forget()


def _traced_body(
    tracer: Tracer, function: Callable[..., Any], given: Sequence[Entry]
) -> tuple[Graph, list[Entry], Any]:
    """Trace `function` on inputs like `given`. Returns its graph, its results, and how those were nested."""
    with body(tracer) as graph:
        inputs = [tracer.new("carried", x.value, x.dims) for x in given]
        graph.inputs = [x.entry.name for x in inputs]
        results, nesting = pytree.tree_flatten(function(*inputs))
        entries = [tracer.entry(_as_tensor(y)) for y in results]
    graph.outputs = [Ref(y.name) for y in entries]
    return graph, entries, nesting


def _as_tensor(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return x
    kinds = {bool: torch.bool, int: torch.int64, float: torch.float64}
    return aten.scalar_tensor.default(x, dtype=kinds[type(sample_value(x))])


def _add(tracer: Tracer, operator: str, args: list[Any], results: Sequence[tuple[Any, Sequence[Dim]]]) -> list[Any]:
    """Record the node, whose last argument is what its bodies read from outside. `results` are values and shapes."""
    bodies = [x for x in args if isinstance(x, Graph)]
    outer = outer_names(bodies)
    for graph in bodies:
        graph.inputs += outer
    node = tracer.recording.node(f"higher_order.{operator}", [*args, list(map(Ref, outer))], {})
    made = [tracer.new(operator, value, dims) for value, dims in results]
    node.outputs = [y.entry.name for y in made]
    tracer.recording.nodes.append(node)
    return made


def _either_shape(tracer: Tracer, first: Entry, second: Entry) -> list[Dim]:
    if first.value.dtype != second.value.dtype or len(first.dims) != len(second.dims):
        tracer.refuse("the type or the rank of a result depends on the path taken", "make it the same on every path")
    algebra = tracer.numbers.algebra
    pairs = zip(first.dims, second.dims, strict=True)
    return [a if a == b else algebra.new(Atom("size of a result", from_values=True)) for a, b in pairs]


def cond(tracer: Tracer, pred: Any, true_fn: Any, false_fn: Any, operands: Sequence[Any] = ()) -> Any:
    choice = unwrap(tracer.item(pred) if isinstance(pred, torch.Tensor) else pred)
    if not isinstance(choice, Number):
        return (true_fn if choice else false_fn)(*operands)

    def side(function: Any, is_taken: bool) -> tuple[Graph, list[Entry], Any]:
        with contextlib.nullcontext() if is_taken else tracer.off_the_samples_path():
            return _traced_body(tracer, lambda: function(*operands), [])

    (then, firsts, nesting), (otherwise, seconds, _) = side(true_fn, choice.hint), side(false_fn, not choice.hint)
    pairs = zip(firsts, seconds, strict=True)
    results = [((a if choice.hint else b).value, _either_shape(tracer, a, b)) for a, b in pairs]
    chooser = tracer.entry(pred).name if isinstance(pred, torch.Tensor) else choice.name
    return pytree.tree_unflatten(_add(tracer, "cond", [Ref(chooser), then, otherwise], results), nesting)


def while_loop(tracer: Tracer, cond_fn: Any, body_fn: Any, carried_inputs: Any) -> Any:
    given, nesting = pytree.tree_flatten(tuple(carried_inputs))
    is_number = [not isinstance(x, torch.Tensor) for x in given]

    def nested(tensors: Sequence[Any]) -> Any:
        parts = [tracer.item(x) if number else x for x, number in zip(tensors, is_number, strict=True)]
        return pytree.tree_unflatten(parts, nesting)

    def test(*tensors: Any) -> Any:
        return cond_fn(*nested(tensors))

    def step(*tensors: Any) -> Any:
        return body_fn(*nested(tensors))

    first = [tracer.entry(_as_tensor(x)) for x in given]
    goes_on, (answer,), _ = _traced_body(tracer, test, first)
    with contextlib.nullcontext() if _holds(tracer, answer) else tracer.off_the_samples_path():
        graph, _, _ = _traced_body(tracer, step, first)
    last = first
    while _holds(tracer, _traced_body(tracer, test, last)[1][0]):
        last = _shaped_like(first, _traced_body(tracer, step, last)[1])
    results = [(y.value, x.dims) for x, y in zip(first, last, strict=True)]
    return nested(_add(tracer, "while_loop", [goes_on, graph, [Ref(x.name) for x in first]], results))


def _holds(tracer: Tracer, condition: Entry) -> bool:
    with tracer.paused():
        return bool(tracer.data_of(condition))


def _shaped_like(first: Sequence[Entry], later: Sequence[Entry]) -> list[Entry]:
    """PyTorch requires that what a loop carries keeps its shape."""
    return [
        Entry(x.numbers, y.name, y.value, x.dims, Reach.VALUES, y.memory) for x, y in zip(first, later, strict=True)
    ]


def scan(
    tracer: Tracer, combine_fn: Any, init: Any, xs: Any, *, dim: int = 0, reverse: bool = False, length: Any = None
) -> Any:
    (initial, carry_nesting), (scanned, nesting) = pytree.tree_flatten(init), pytree.tree_flatten(xs)
    has_tensors = any(isinstance(x, torch.Tensor) for x in scanned)
    scanned = [x.movedim(dim, 0) for x in scanned] if has_tensors else [torch.zeros(length)]
    scanned = [x.flip(0) if reverse else x for x in scanned]
    count = len(initial)

    def step(*tensors: Any) -> Any:
        slices = pytree.tree_unflatten(tensors[count:], nesting) if has_tensors else None
        return tuple(combine_fn(pytree.tree_unflatten(tensors[:count], carry_nesting), slices))

    def slices(at: int) -> list[Entry]:
        with body(tracer):
            return [tracer.entry(aten.select.int(x, 0, at)) for x in scanned]

    first, rows = [tracer.entry(x) for x in initial], tracer.entry(scanned[0])
    graph, results, result_nesting = _traced_body(tracer, step, [*first, *slices(0)])
    steps = [results]
    for at in range(1, rows.value.shape[0]):
        steps.append(_traced_body(tracer, step, [*_shaped_like(first, steps[-1][:count]), *slices(at)])[1])
    with tracer.paused():
        stacks = [torch.stack([y.value for y in column]) for column in list(zip(*steps, strict=True))[count:]]
    shapes = [(y.value, x.dims) for x, y in zip(first, steps[-1], strict=False)]
    shapes += [(stack, (rows.dims[0], *y.dims)) for stack, y in zip(stacks, results[count:], strict=True)]
    names = [[Ref(tracer.entry(x).name) for x in part] for part in (initial, scanned)]
    made = _add(tracer, "scan", [graph, *names], shapes)
    stacked = [y.flip(0) if reverse else y for y in made[count:]]
    stacked = [y.movedim(0, dim) if dim < y.dim() else y for y in stacked]
    return pytree.tree_unflatten([*made[:count], *stacked], result_nesting)


def map_rows(tracer: Tracer, f: Any, xs: Any, *args: Any) -> Any:
    return scan(tracer, lambda _, rows: ((), f(rows, *args)), (), xs)[1]
