"""A delegate takes over the nodes that its runtime supports; onnxruntime runs the rest."""

from __future__ import annotations

import abc
from collections import Counter
from collections.abc import Callable, Collection
from typing import ClassVar

import onnx_ir as ir

from converter.ir.nodes import operands, with_inner
from converter.runtimes.partition import partition
from converter.runtimes.parts import Kernel, as_model, inputs_of, outputs_of

_DOMAIN = "convert.delegate"
DELEGATES: dict[str, Callable[[], Delegate]] = {}


class Delegate(abc.ABC):
    """Subclass it with a name, as in `class Mine(Delegate, name="mine")`, for `--delegate mine`.

    Implement `why_unsupported` and `compile`. A session also calls `replace_nodes`, `is_delegate_node` and
    `create_kernel`, which may be overridden too.
    """

    name: ClassVar[str]
    excluded_operators: Collection[str] = ()
    # For each reason, the number of nodes that were not delegated. `replace_nodes` fills it in.
    left_behind: Counter[str]

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.name = name or vars(cls).get("name", cls.__name__)
        if name:
            DELEGATES[name] = cls

    @abc.abstractmethod
    def why_unsupported(self, node: ir.Node) -> str | None:
        """The reason why this delegate cannot run the node, or `None` if it can."""

    @abc.abstractmethod
    def compile(self, model: ir.Model) -> Kernel:
        """Return a function that maps the model's inputs by name to its outputs by name."""

    def close(self) -> None:  # noqa: B027
        """Free what the delegate holds."""

    def replace_nodes(self, graph: ir.Graph) -> None:
        """Replace each group of supported nodes by one delegate node, and keep the graph in topological order."""
        reasons = {node: self._reason(node) for node in graph}
        self.left_behind = Counter(f"{node.op_type}: {why}" for node, why in reasons.items() if why)
        runs = partition(graph, {node for node, why in reasons.items() if not why})
        graph.remove(list(graph))
        graph.extend(node for run in runs for node in run)
        for run in runs:
            if not reasons[run[0]]:
                self._wrap(graph, run)

    def is_delegate_node(self, node: ir.Node) -> bool:
        return (node.domain, node.op_type) == (_DOMAIN, self.name)

    def create_kernel(self, node: ir.Node) -> Kernel:
        return self.compile(part_of(node))

    def _reason(self, node: ir.Node) -> str | None:
        if any(each.op_type in self.excluded_operators for each in with_inner(node)):
            return "excluded by --exclude-operator"
        if not all(isinstance(x.type, ir.TensorType) for x in (*operands(node), *node.outputs) if x.name != ""):
            return "an input or output is not known to be a tensor"
        return self.why_unsupported(node)

    def _wrap(self, graph: ir.Graph, nodes: list[ir.Node]) -> None:
        results, inside = outputs_of(nodes), {inner for node in nodes for inner in with_inner(node)}
        replacements = [ir.Value(name=value.name, type=value.type, shape=value.shape) for value in results]
        delegate_node = ir.Node(_DOMAIN, self.name, inputs_of(nodes), outputs=replacements)
        graph.insert_before(nodes[0], delegate_node)
        for result, replacement in zip(results, replacements, strict=True):
            for user, index in result.uses():
                if user not in inside:
                    user.replace_input_with(index, replacement)
            while result.is_graph_output():
                graph.outputs[graph.outputs.index(result)] = replacement
        graph.remove(nodes)
        delegate_node.attributes.add(ir.AttrGraph("body", ir.Graph([], results, nodes=nodes)))


def part_of(node: ir.Node) -> ir.Model:
    """The nodes that a delegate node stands for, as a model."""
    assert node.graph is not None
    body = node.attributes["body"].as_graph()
    return as_model(list(body), list(body.outputs), node.graph.opset_imports)


def single_node_model(node: ir.Node) -> ir.Model:
    """A model of just this node, for asking a runtime whether it supports the node."""
    assert node.graph is not None
    return as_model([node], [value for value in node.outputs if value.name], node.graph.opset_imports)
