"""Branches and loops that depend on tensors or dynamic sizes, as ONNX's If and Loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from converter.ir.builder import Builder, Signature, Value
from converter.ir.nodes import detach
from converter.ir.sizes import Int
from frontends.pytorch.graph.nodes import Ref
from frontends.pytorch.torchscript.heap import Box, Failed, Heap, Place, Raised
from frontends.pytorch.torchscript.merging import Merging, signatures

Results = tuple[Any, ...]
_COUNTERS: list[Signature] = [(ir.TensorType(ir.DataType.INT64), ()), (ir.TensorType(ir.DataType.BOOL), ())]


class _Path(NamedTuple):
    """One run of a block, lowered into a subgraph that has no outputs yet. Its values are frozen (see `merging`)."""

    graph: ir.Graph
    results: Results
    written: dict[Place, Any]


class ControlFlow:
    def __init__(self, b: Builder, heap: Heap, merging: Merging) -> None:
        self._b, self._heap, self._merging = b, heap, merging

    def branch(self, condition: Any, then: Callable[[], Results], otherwise: Callable[[], Results]) -> Results:
        """Lower both sides into an If. If one side always raises, the other is run unconditionally."""
        b, merging, paths = self._b, self._merging, list[_Path]()
        for side, other in ((then, otherwise), (otherwise, then)):
            try:
                paths.append(self._lower_path([], side))
            except Raised:
                for path in paths:
                    _discard(path.graph)
                return other()
        before = {place: merging.content(place) for path in paths for place in path.written}
        states = [(before | path.written, path.results) for path in paths]
        form = merging.widen(*states)
        values: list[Value] = []
        if count := len(signatures(form)):
            first, second = (
                self._with_outputs(path, [], form, state) for path, state in zip(paths, states, strict=True)
            )
            branches = {"then_branch": first, "else_branch": second}
            values = b.node("If", [b.const(condition, ir.DataType.BOOL)], branches, count)
        else:
            for path in paths:
                _discard(path.graph)
        return self._enter(form, iter(values))

    def loop(self, count: Int | None, condition: Any, initial: Results, step: Callable[..., Results]) -> Results:
        """Lower a Loop. `step(iteration, *carried)` returns whether to continue, then the carried values.

        At first, nothing is assumed to change between iterations. The body is lowered again, carrying whatever did
        change, until no more changes are found.
        """
        b, merging = self._b, self._merging
        start: tuple[dict[Place, Any], Results] = {}, merging.freeze(initial)
        form = start

        def body(iteration: Value, _: Value, *values: Value) -> Results:
            return step(b.size(iteration), *self._enter(form, iter(values)))

        while True:
            spoiled = self._heap.count_spoiled()
            try:
                path = self._lower_path([*_COUNTERS, *signatures(form)], body)
            except Raised:
                return initial  # the body always raises, so a successful run never enters it
            before = {place: merging.content(place) for place in path.written if place not in form[0]}
            start[0].update(before)
            state = {place: path.written[place] for place in start[0]}, path.results[1:]
            assumed, form = (form[0] | before, form[1]), merging.widen((form[0] | before, form[1]), state)
            if form == assumed and spoiled == self._heap.count_spoiled():
                break
            _discard(path.graph)
        values: list[Value] = []
        if isinstance(goes_on := path.results[0], Failed):
            raise goes_on
        if carried := merging.pack(form, start):
            limits = [None if count is None else b.const(count), b.const(condition, ir.DataType.BOOL)]
            graph = self._with_outputs(path, [goes_on], form, state)
            values = b.node("Loop", [*limits, *carried], {"body": graph}, len(carried))
        else:
            _discard(path.graph)
        return self._enter(form, iter(values))

    def _lower_path(self, inputs: Sequence[Signature], block: Callable[..., Results]) -> _Path:
        found: list[Any] = []

        def build(*parameters: Value) -> list[Value]:
            with self._heap.scope() as scope:
                results = self._merging.freeze(block(*parameters))
                found.extend([results, {place: self._merging.content(place) for place in scope.written}])
            return []

        return _Path(self._b.body(inputs, build), *found)

    def _with_outputs(self, path: _Path, leading: Sequence[Any], form: Any, state: Any) -> ir.Graph:
        """Add the outputs to the path's subgraph. They are known only after all paths have been lowered."""
        ending = self._b.body([], lambda: [*leading, *self._merging.pack(form, state)])
        nodes, outputs = list(ending), list(ending.outputs)
        ending.outputs.clear()
        ending.remove(nodes)
        path.graph.extend(nodes)
        path.graph.outputs.extend(outputs)
        for position, output in enumerate(outputs):
            _drop_copy(path.graph, position, output)
        return path.graph

    def _enter(self, form: tuple[Mapping[Place, Any], Results], values: Iterator[Value]) -> Results:
        """Continue after paths have merged: write the merged contents to their places, and return the results."""
        heap = self._heap
        parts = {place: [next(values) for _ in signatures(part)] for place, part in form[0].items()}
        # Write tensors first, since writing to a tensor invalidates each list that may hold it.
        for place in sorted(parts, key=lambda place: isinstance(place, Box)):
            content = self._merging.unpack(form[0][place], iter(parts[place]))
            heap.write(place, heap.read(content) if isinstance(content, Ref) else content)
        return tuple(self._merging.unpack(form[1], values))


def _drop_copy(graph: ir.Graph, position: int, output: Value) -> None:
    """Remove a needless Identity that `_with_outputs` added. Opset 13 has no Identity for sequences."""
    copy = output.producer()
    source = copy.inputs[0] if copy and copy.op_type == "Identity" and not output.uses() else None
    if copy and source and source.producer() and source.graph is graph and not source.is_graph_output():
        graph.outputs[position] = source
        graph.remove(copy, safe=True)


def _discard(graph: ir.Graph) -> None:
    for node in graph:
        detach(node)
