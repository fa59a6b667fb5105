"""The graph that a trace writes: its nodes so far, and the layer and line that each one comes from."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from converter.ir.symbols import Dim

from ..graph.aliasing import needed_nodes
from ..graph.nodes import Declared, Graph, Layout, Node, Ref, names_in
from ..live.tensors import element_type
from .frames import frames_of_model, is_library


class Recording:
    def __init__(self, model: Any) -> None:
        self.graph = Graph([], [], [], sizes_are_proven=True)
        self.writes = 0  # how many calls so far have changed a tensor
        self.sizes_seen: dict[Dim, int] = {}  # the first value of each size
        self.ended: set[str | None] = set()  # the names in bodies that are complete
        self.nodes = self.graph.nodes  # of the graph or the body that is being recorded
        self._paths = {id(module): path for path, module in model.named_modules()}
        self._counts: Counter[str] = Counter()

    def new_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem] - 1}".removesuffix("_0")

    def node(self, operator: str, args: list[Any], kwargs: dict[str, Any]) -> Node:
        """A call from the line that is running now. It is not yet part of the graph."""
        node = Node(operator, args, kwargs, [])
        for frame in frames_of_model(sys._getframe(1)):
            code = frame.f_code
            if not node.trace and not is_library(code.co_filename):
                node.trace = f'File "{code.co_filename}", line {frame.f_lineno}, in {code.co_name}'
            if code is torch.nn.Module._call_impl.__code__ and not node.module:
                node.module = self._paths.get(id(frame.f_locals["self"]), "")
            if node.trace and node.module:
                break
        return node

    def add(self, operator: str, args: list[Any]) -> str:
        """Record a call with one result, and return its name."""
        node, name = self.node(operator, args, {}), self.new_name(operator.split(".")[1])
        node.outputs = [name]
        self.nodes.append(node)
        return name

    def add_number(self, operator: str, args: list[Any], hint: Any) -> str:
        name = self.add(operator, args)
        if type(hint) is int:
            self.graph.hints[name] = hint
        return name

    def declare(self, name: str, value: Any, dims: Sequence[Dim]) -> None:
        is_strided = value.layout == torch.strided
        layout = Layout(tuple(value.shape), value.stride(), value.storage_offset()) if is_strided else None
        self.graph.declared[name] = Declared(element_type(value.dtype), tuple(dims), layout)
        for size, actual in zip(dims, value.shape, strict=False):
            self.sizes_seen.setdefault(size, actual)

    def names_needed_by(self, results: Sequence[Any]) -> set[str]:
        """All that the checks and these traced results are computed from."""
        outputs = [Ref(y.name) for y in results if hasattr(y, "name")]
        nodes = needed_nodes(dataclasses.replace(self.graph, outputs=outputs))
        return {*names_in(outputs), *(name for node in nodes for name in node.reads())}

    @contextlib.contextmanager
    def body(self) -> Iterator[Graph]:
        """Record into a subgraph. Names are unique in the whole trace, so all graphs share what is declared."""
        body = Graph([], [], [], self.graph.declared, self.graph.hints, sizes_are_proven=True)
        outer, self.nodes = self.nodes, body.nodes
        try:
            yield body
        finally:
            self.nodes = outer
            self.ended.update(name for node in body.nodes for name in node.outputs)


def outer_names(bodies: Sequence[Graph]) -> list[str]:
    """The names that these subgraphs read from the graph around them."""
    found: dict[str, None] = {}
    for body in bodies:
        body.nodes[:] = needed_nodes(body)
        own = {*body.inputs, *(name for node in body.nodes for name in node.outputs)}
        read = [*(name for node in body.nodes for name in node.reads()), *names_in(body.outputs)]
        found |= {name: None for name in read if name not in own}
    return list(found)
