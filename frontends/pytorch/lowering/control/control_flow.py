"""Branches and loops that depend on tensors or dynamic sizes, as ONNX's If and Loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from converter.ir.builder import Builder, Signature, Value
from converter.ir.checks import checks_in, text_of
from converter.ir.nodes import detach
from converter.ir.sizes import Int

from ...graph.nodes import Ref
from ...rules.assertions import assertion_text, located
from .heap import Box, Failed, Heap, Place, Raised
from .merging import Merging, signatures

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

    def forbid(self, condition: Any, outcome: bool, message: str) -> None:
        """Check that the condition does not have the outcome for which the script raises this message."""
        b = self._b
        condition = b.const(condition, ir.DataType.BOOL)
        message = message.removeprefix("AssertionError: ")
        b.require(b.Not(condition) if outcome else condition, located(b, assertion_text(message)))

    def branch(self, condition: Any, then: Callable[[], Results], otherwise: Callable[[], Results]) -> Results:
        """Lower both sides into an If. If one side always raises, that becomes a check, and the other always runs."""
        b, merging, paths = self._b, self._merging, list[_Path]()
        for outcome, side, other in ((True, then, otherwise), (False, otherwise, then)):
            try:
                paths.append(self._lower_path([], side))
            except Raised as raised:
                for path in paths:
                    _discard(path.graph)
                self.forbid(condition, outcome, raised.args[0])
                return other()
        before = {place: merging.content(place) for path in paths for place in path.written}
        states = [(before | path.written, path.results) for path in paths]
        form = merging.widen(*states)
        values: list[Value] = []
        checked = _checks(*paths)
        if count := len(signatures(form)) + len(checked):
            first, second = (
                self._with_outputs(path, [], form, state, checked) for path, state in zip(paths, states, strict=True)
            )
            branches = {"then_branch": first, "else_branch": second}
            values = b.node("If", [b.const(condition, ir.DataType.BOOL)], branches, count)
            self._keep(values, checked)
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
            except Raised as raised:  # the body always raises, so a successful run never enters it
                has_steps = b.const(True) if count is None else b.Greater(b.const(count), 0)
                self.forbid(b.And(b.const(condition, ir.DataType.BOOL), has_steps), True, raised.args[0])
                return initial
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
        carried, checked = merging.pack(form, start), _checks(path)
        if carried or checked:
            limits = [None if count is None else b.const(count), b.const(condition, ir.DataType.BOOL)]
            graph = self._with_outputs(path, [goes_on], form, state, checked)
            values = b.node("Loop", [*limits, *carried], {"body": graph}, len(carried) + len(checked))
            self._keep(values, checked)
        else:
            _discard(path.graph)
        return self._enter(form, iter(values))

    def _keep(self, results: Sequence[Value], checked: Sequence[str]) -> None:
        """An If or Loop with checks inside must run even if no output needs it, so a check reads its last result."""
        for text in checked:
            self._b.require(results[-1], text)

    def _lower_path(self, inputs: Sequence[Signature], block: Callable[..., Results]) -> _Path:
        found: list[Any] = []

        def build(*parameters: Value) -> list[Value]:
            with self._heap.scope() as scope:
                results = self._merging.freeze(block(*parameters))
                found.extend([results, {place: self._merging.content(place) for place in scope.written}])
            return []

        return _Path(self._b.body(inputs, build), *found)

    def _with_outputs(
        self, path: _Path, leading: Sequence[Any], form: Any, state: Any, checked: Sequence[str]
    ) -> ir.Graph:
        """Add the outputs to the path's subgraph. They are known only after all paths have been lowered."""
        ending = self._b.body([], lambda: [*leading, *self._merging.pack(form, state), *[True] * len(checked)])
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


def _checks(*paths: _Path) -> list[str]:
    """The wording of the first check on these paths, if there is one."""
    return [text_of(check) for path in paths for check in checks_in(path.graph)][:1]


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
