"""Makes assignments part of the data flow: a node that reads a variable gets the value that was last written to it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from converter._schemas import tensorflow_pb2 as pb
from converter.errors import Refusal

from ...common.checks import expect
from .nodes import Node, Tensor, add_loop_variable, new_node, resolved
from .schedule import Step, all_nodes

VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
TABLES = (
    "HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2", "MutableHashTableOfTensors",
    "MutableHashTableOfTensorsV2", "MutableDenseHashTable", "MutableDenseHashTableV2", "AnonymousHashTable",
    "AnonymousMutableHashTable", "AnonymousMutableHashTableOfTensors", "AnonymousMutableDenseHashTable",
)  # fmt: skip
ASSIGNMENTS = ("Assign", "AssignVariableOp")
WRITERS = re.compile(
    r"Assign.*|(Resource)?(Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)|(Sparse)?Apply.*|CountUpTo|StridedSliceAssign)"
    r"|LookupTable(Insert|Remove|Import).*"
)


class Change(NamedTuple):
    """A variable or a table that a call may write to."""

    handle: Node
    before: Tensor  # its value when the call starts: an `Input` node, which the caller must bind or alias
    after: Tensor


def resource_key(handle: Node) -> object:
    """A key for the resource behind a handle. Handles with the same `shared_name` are the same resource."""
    return expect(handle.attribute("shared_name"), str | None, "'shared_name'") or handle


def thread_assignments(steps: Sequence[Step], outputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Change]]:
    """Rewrite the graph in place. Returns the outputs, which may be variables themselves, and what is written to."""
    handles = _written(steps)
    before = {key: new_node(handle, "Input") for key, handle in handles.items()}
    values = _Values(dict(before))
    values.run(steps)
    changes = [Change(handle, before[key], values.current[key]) for key, handle in handles.items()]
    return list(map(values.read, outputs)), changes


def _passes_handle(node: Node) -> bool:
    is_resource = "T" in node.definition.attr and node.definition.attr["T"].type == pb.DT_RESOURCE
    return node.op == "RefIdentity" or (node.op == "Identity" and is_resource)


def _handle(tensor: Tensor, *, through_writers: bool = False) -> Node | None:
    """The variable or table that this tensor refers to. In TF1, an assignment returns its variable."""
    passed = set()
    while (node := resolved(tensor).node) not in passed and node.op not in (*VARIABLES, *TABLES):
        if not node.inputs or not (_passes_handle(node) or (through_writers and WRITERS.fullmatch(node.op))):
            return None
        passed.add(node)
        tensor = node.inputs[0]
    return None if node in passed else node


def _targets(node: Node) -> dict[object, Node]:
    """The handles that a node writes to, by their keys. An optimizer's step writes to several."""
    if not WRITERS.fullmatch(node.op):
        return {}
    handles = (_handle(tensor, through_writers=True) for tensor in node.inputs[: None if "Apply" in node.op else 1])
    return {resource_key(handle): handle for handle in handles if handle}


def _written(steps: Sequence[Step]) -> dict[object, Node]:
    return {key: handle for node in all_nodes(steps) for key, handle in _targets(node).items()}


class _Values:
    """Steps through a graph, and keeps the tensor that each written variable holds at that point."""

    def __init__(self, current: dict[object, Tensor]) -> None:
        self.current = current

    def read(self, tensor: Tensor) -> Tensor:
        handle = _handle(tensor)
        return self.current.get(resource_key(handle), tensor) if handle else tensor

    def run(self, steps: Sequence[Step]) -> None:
        for node, bodies in steps:
            if node.op == "While":
                self._loop(node, bodies)
            elif bodies:
                self._branches(node, bodies)
            elif targets := _targets(node):
                self._write(node, list(targets))
            elif not node.aliases and not _passes_handle(node):
                node.inputs = list(map(self.read, node.inputs))

    def _write(self, node: Node, keys: Sequence[object]) -> None:
        operands = list(map(self.read, node.inputs[1:]))
        if node.op in ASSIGNMENTS:
            new = new_node(node, "Identity", *operands)
        else:  # the rule of such an operator takes the old value, and returns the new one
            new = new_node(node, node.op, self.current[keys[0]], *operands, definition=node.definition)
        self.current.update(dict.fromkeys(keys, new))
        node.op, node.inputs = "RefIdentity", node.inputs[:1]  # TF1 goes on to use the result as the variable

    def _branches(self, node: Node, bodies: Sequence[Sequence[Step]]) -> None:
        keys = list(_written([step for body in bodies for step in body]))
        node.inputs = [self.read(node.inputs[0]), *node.inputs[1:], *self.current.values()]
        for results, body in zip(node.bodies, bodies, strict=True):
            inside = _Values(dict(self.current))
            inside.run(body)
            results[:] = [*map(inside.read, results), *(inside.current[key] for key in keys)]
        first = len(node.bodies[0]) - len(keys)
        self.current.update({key: Tensor(node, port) for port, key in enumerate(keys, first)})

    def _loop(self, node: Node, bodies: Sequence[Sequence[Step]]) -> None:
        condition, body = bodies
        if _written(condition):
            raise Refusal(f"the condition of the loop '{node.name}' assigns to a variable", "assign in its body")
        for position, variable in enumerate(node.parameters):
            if not variable.aliases:
                node.inputs[position] = self.read(node.inputs[position])
        node.inputs += self.current.values()
        ports = {key: port for port, key in enumerate(_written(body), len(node.parameters))}
        inside = _Values(self.current | {key: add_loop_variable(node, self.current[key]) for key in ports})
        inside.run([*condition, *body])
        for key, port in ports.items():
            node.bodies[1][port], self.current[key] = inside.current[key], Tensor(node, port)
