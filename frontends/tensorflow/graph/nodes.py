"""A TensorFlow graph as linked nodes, in which each use of a function gets its own copy of the function's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from converter._schemas import tensorflow_pb2 as pb
from converter.errors import UnreadableModelError, damaged
from converter.system import limits

from ..files.protobuf import attribute_value
from .output_names import OUTPUT_NAMES

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
# The stateless operators behave the same, so they are renamed to the plain ones.
BRANCHING = {"If": "If", "StatelessIf": "If", "Case": "Case", "StatelessCase": "Case"}
LOOPING = ("While", "StatelessWhile")
IDENTITIES = ("Identity", "RefIdentity", "ReadVariableOp")


class Tensor(NamedTuple):
    node: Node
    port: int

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.port}" if self.port else self.node.name


# A condition, and the value that it must have for a node to run.
Guard = tuple[Tensor, bool]


@dataclass(eq=False, repr=False)
class Node:
    """One TensorFlow operator, or one of two that we add: `Input`, and `Parameter` for a loop variable.

    For an If or a Case, `bodies` holds the results of each branch. For a While, it holds the results of the condition
    and of the body, both computed from `parameters`. Any inputs after the operator's own are tensors that its bodies
    capture.
    """

    op: str
    name: str
    scope: Scope
    definition: pb.Node = field(default_factory=pb.Node)
    inputs: list[Tensor] = field(default_factory=list)
    control: list[Node] = field(default_factory=list)  # control dependencies: nodes that must run, but pass no data
    # For each function that it calls: the nodes that must have run before that function returns.
    inner: list[list[Node]] = field(default_factory=list)
    bodies: list[list[Tensor]] = field(default_factory=list)
    parameters: list[Node] = field(default_factory=list)
    stands_for: Tensor | None = None  # for a Parameter: the loop's output for the same variable
    guards: frozenset[Guard] = frozenset()  # those of TF1's branches that it is in
    aliases: dict[int, Tensor] = field(default_factory=dict)  # by port: outputs that are just other tensors
    fed: dict[int, Tensor] = field(default_factory=dict)  # by port: outputs that a model input replaces
    linked: bool = False

    def __repr__(self) -> str:
        return self.name

    def attribute(self, name: str, default: Any = None) -> Any:
        stored = self.definition.attr
        return attribute_value(stored[name], self.scope.graph.file) if name in stored else default


def resolved(tensor: Tensor) -> Tensor:
    """Follow aliases to the tensor that holds the value."""
    passed: dict[Tensor, None] = {}
    while behind := tensor.node.fed.get(tensor.port) or tensor.node.aliases.get(tensor.port):
        if tensor in passed:
            raise UnreadableModelError(f"the graph has a cycle through '{tensor.name}'", "save the model again")
        passed[tensor] = None
        tensor = behind
    return tensor


def origin(tensor: Tensor) -> Tensor:
    """Follow aliases and Identity nodes to the tensor that holds the value."""
    passed = set()
    while (tensor := resolved(tensor)).node.op in IDENTITIES and tensor.node.inputs and tensor not in passed:
        passed.add(tensor)
        tensor = tensor.node.inputs[0]
    return tensor


class Scope:
    """The top graph, or one call of a function.

    `calls` names the call nodes that lead here, and is `None` inside a branch or a loop.
    """

    def __init__(
        self,
        graph: Graph,
        definitions: Iterable[pb.Node],
        arguments: Mapping[str, Tensor] | None = None,
        calls: tuple[str, ...] | None = (),
        depth: int = 0,
    ) -> None:
        self.graph, self.arguments, self.calls, self.depth = graph, arguments or {}, calls, depth
        self.nodes = {node.name: Node(node.op, node.name, self, node) for node in definitions}
        graph.size += len(self.nodes) + 1
        limits.check("the number of nodes", graph.size, limits.NODES)
        limits.check("the nesting of functions", depth, limits.NESTING)

    def node(self, name: str) -> Node:
        if name in self.arguments:
            return self.arguments[name].node
        if name not in self.nodes:
            raise self.graph.damaged(f"it refers to a missing node '{name}'")
        return self.nodes[name]

    def tensor(self, text: str) -> Tensor:
        """Look up a tensor: `node` or `node:1` in a graph, and `argument` or `node:output:1` in a function."""
        if text in self.arguments:
            return self.arguments[text]
        name, *rest = text.split(":")
        node = self.node(name)
        port = int(rest.pop()) if rest and rest[-1].isdecimal() and len(rest[-1]) < 10 else 0
        for entry in OUTPUT_NAMES.get(node.op, "").split() if rest else ():
            output, _, length = entry.partition("*")
            if output == rest[0]:
                break
            port += node.definition.attr[length].i if length else 1
        return Tensor(node, port)


class Graph:
    def __init__(self, definition: pb.Graph, file: Path | None) -> None:
        self.file = file
        self.producer = definition.versions.producer
        self.size = 0
        self._functions = {function.signature.name: function for function in definition.library.function}
        self.top = Scope(self, definition.node)

    def damaged(self, why: str) -> UnreadableModelError:
        return damaged(self.file or "the graph", why)

    def executed(self, tensors: Iterable[Tensor], targets: Iterable[Node] = ()) -> list[Node]:
        """The nodes that TensorFlow may run for these tensors and targets.

        A function's nodes come after their caller.
        """
        found: dict[Node, None] = {}
        pending = [*targets, *(tensor.node for tensor in tensors if tensor.port not in tensor.node.fed)]
        while pending:
            node = pending.pop()
            if node not in found:
                found[node] = None
                self._link(node)
                pending += predecessors(node)
        return list(found)

    def _link(self, node: Node) -> None:
        if node.linked:
            return
        node.linked = True
        for text in node.definition.input:
            if text.startswith("^"):
                node.control.append(node.scope.node(text[1:]))
            else:
                node.inputs.append(node.scope.tensor(text))
        if node.op in CALLS or node.op in self._functions:
            name = node.attribute("f") if node.op in CALLS else node.op
            path = None if node.scope.calls is None or node.op not in CALLS else (*node.scope.calls, node.name)
            node.aliases = dict(enumerate(self._instantiate(node, name, node.inputs, path)))
            node.op = CALLS[0]
        elif node.op == "IdentityN":
            node.aliases = dict(enumerate(node.inputs))
        elif node.op in BRANCHING:
            self._link_branches(node)
        elif node.op in LOOPING:
            node.op = "While"
            node.parameters = [parameter(Node("", node.name, node.scope), node, at) for at in range(len(node.inputs))]
            variables = [Tensor(variable, 0) for variable in node.parameters]
            node.bodies = [self._instantiate(node, node.attribute(role), variables) for role in ("cond", "body")]
            if [len(results) for results in node.bodies] != [1, len(variables)]:
                raise self.damaged(f"the condition or body of '{node.name}' has the wrong number of results")

    def _link_branches(self, node: Node) -> None:
        node.op = BRANCHING[node.op]
        if node.inputs and node.op == "If":
            roles = ("then_branch", "else_branch")
            node.bodies = [self._instantiate(node, node.attribute(role), node.inputs[1:]) for role in roles]
        elif node.inputs:
            names = node.definition.attr["branches"].list.func
            node.bodies = [self._instantiate(node, function.name, node.inputs[1:]) for function in names]
        if len({len(results) for results in node.bodies}) != 1:
            raise self.damaged(f"the branches of '{node.name}' are missing, or differ in their number of results")

    def _instantiate(
        self, user: Node, name: object, arguments: Sequence[Tensor], calls: tuple[str, ...] | None = None
    ) -> list[Tensor]:
        """Make a new copy of the named function for this caller, and return its results."""
        function = self._functions.get(str(name))
        if function is None or len(function.signature.input_arg) != len(arguments):
            raise self.damaged(f"'{user.name}' calls '{name}', which is missing or takes other arguments")
        by_name = {formal.name: given for formal, given in zip(function.signature.input_arg, arguments, strict=True)}
        scope = Scope(self, function.node_def, by_name, calls, user.scope.depth + 1)
        results = [scope.tensor(function.ret[output.name]) for output in function.signature.output_arg]
        effects = [scope.node(effect) for effect in sorted(function.control_ret.values())]
        user.inner.append([*(result.node for result in results if result.port not in result.node.fed), *effects])
        return results


def parameter(node: Node, loop: Node, position: int) -> Node:
    """Turn the node into the loop's variable at this position."""
    node.op, node.stands_for, node.inputs, node.linked = "Parameter", Tensor(loop, position), [], True
    return node


def add_loop_variable(loop: Node, initial: Tensor) -> Tensor:
    """Give a While one more variable, and return its value in the body. The caller sets its next value."""
    position = len(loop.parameters)
    loop.parameters.append(parameter(Node("", loop.name, loop.scope), loop, position))
    loop.inputs.insert(position, initial)
    loop.bodies[1].append(Tensor(loop.parameters[position], 0))
    return loop.bodies[1][position]


def new_node(like: Node, op: str, *inputs: Tensor, definition: pb.Node | None = None) -> Tensor:
    """Add a node for a rewrite, and return its output.

    It takes the name of `like` for messages, but is not compared with the source during verification.
    """
    unrecorded = Scope(like.scope.graph, (), calls=None)
    return Tensor(Node(op, like.name, unrecorded, definition or pb.Node(), list(inputs), linked=True), 0)


def predecessors(node: Node) -> list[Node]:
    called = (end for ends in node.inner for end in ends)
    return [*node.control, *called, *(tensor.node for tensor in node.inputs if tensor.port not in tensor.node.fed)]
