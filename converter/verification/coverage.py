"""Tells which sides of a model's branches and loops a sample reaches, by running a copy that counts them."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from converter.ir.checks import is_name_of_check
from converter.ir.nodes import is_op
from converter.ir.origins import origins_of
from converter.ir.program import Arrays
from converter.verification.converted import Converted
from converter.verification.isolated import IsolatedSession
from converter.verification.sessions import RunFailed

_BODIES = {"If": ("then_branch", "else_branch"), "Loop": ("body",), "Scan": ("body",)}
_WORDS = {"then_branch": "the true side", "else_branch": "the false side", "body": "the body"}


class Side(NamedTuple):
    node: ir.Node
    attribute: str

    @property
    def body(self) -> ir.Graph:
        return self.node.attributes[self.attribute].as_graph()

    def __str__(self) -> str:
        name = next((origin.name for origin in origins_of(self.node) if origin.name), self.node.name)
        return f"{_WORDS[self.attribute]} of '{name or self.node.outputs[0].name}'"


def _sides_in(graph: ir.Graph) -> list[Side]:
    """Outer sides come before those inside them. `_Counting` numbers them in the same order."""
    sides = []
    for node in graph:
        # Before opset 9, Scan has a batch axis that the counts would need too.
        for attribute in _BODIES[node.op_type] if is_op(node, *_BODIES) and (node.version or 9) >= 9 else ():
            side = Side(node, attribute)
            sides += [side, *_sides_in(side.body)]
    return sides


class Coverage:
    def __init__(self, converted: Converted) -> None:
        self._converted = converted
        self._sides = _sides_in(converted.model.graph)
        self.unreached = list(self._sides)

    @functools.cached_property
    def _counting(self) -> onnx.ModelProto:
        """The model, with the counts as its last output."""
        proto = self._converted.proto()
        proto.graph.output.add(name=_Counting(len(self._sides)).count(proto.graph, None))
        return proto

    @functools.cached_property
    def _session(self) -> Any:
        return self._converted.open(self._counting)

    def add(self, sample: Arrays) -> bool:
        """Run the sample. Returns whether it reached a side that none before it did."""
        return self._count(lambda names: self._converted.fetch(self._session, names, sample))

    @contextlib.contextmanager
    def isolated(self, seconds: float) -> Iterator[Callable[[Arrays], bool]]:
        """Yields an `add` for samples that may crash the runtime, or take longer than `seconds`."""
        with contextlib.closing(IsolatedSession(self._converted.path, self._counting)) as session:
            session.start()
            yield lambda sample: self._count(lambda names: session.run(names, self._converted.fed(sample), seconds))

    def _count(self, run: Callable[[list[str]], list[Any]]) -> bool:
        try:
            (counts,) = run([self._counting.graph.output[-1].name])
        except RunFailed as error:
            if is_name_of_check(error.node):  # its side was reached, and there is nothing in that to compare
                self.unreached = [s for s in self.unreached if all(node.name != error.node for node in s.body)]
            raise
        reached, before = set(itertools.compress(self._sides, counts)), len(self.unreached)
        self.unreached = [side for side in self.unreached if side not in reached]
        return len(self.unreached) < before


class _Counting:
    """Gives each subgraph one more output: a vector that says how often each side ran."""

    def __init__(self, sides: int) -> None:
        self._length, self._sides, self._names = sides, itertools.count(), itertools.count()

    def count(self, graph: onnx.GraphProto, side: int | None, carried: str | None = None) -> str:
        own = self._name()
        terms = [own, *filter(None, [carried])]
        for node in graph.node:
            if node.domain in ("", "ai.onnx") and node.op_type in _BODIES:
                terms.append(self._count_if(node) if node.op_type == "If" else self._count_loop(node, f"{own}:zeros"))
        for name, hot in ((own, side), (f"{own}:zeros", None)):
            vector = numpy_helper.from_array((np.arange(self._length) == hot).astype(np.float32))
            graph.node.insert(0, helper.make_node("Constant", [], [name], value=vector))
        graph.node.append(helper.make_node("Sum", terms, [total := self._name()]))
        return total

    def _count_if(self, node: onnx.NodeProto) -> str:
        for attribute in _BODIES["If"]:
            body = helper.get_node_attr_value(node, attribute)
            body.output.append(self._declared(self.count(body, next(self._sides))))
        node.output.append(name := self._name())
        return name

    def _count_loop(self, node: onnx.NodeProto, zeros: str) -> str:
        """The counts become the first value that the loop carries."""
        body, carried = helper.get_node_attr_value(node, "body"), self._name()
        inputs, outputs = (2, 1) if node.op_type == "Loop" else (0, 0)  # a Loop's trip count and condition come first
        body.output.insert(outputs, self._declared(self.count(body, next(self._sides), carried)))
        body.input.insert(inputs, self._declared(carried))
        node.input.extend([""] * (inputs - len(node.input)))
        node.input.insert(inputs, zeros)
        node.output.insert(0, name := self._name())
        return name

    def _name(self) -> str:
        return f"coverage:{next(self._names)}"

    def _declared(self, name: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [self._length])
