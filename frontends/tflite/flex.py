"""Flex operators: TensorFlow's own, which a file holds as custom operators. They go through TensorFlow's rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from converter._schemas import tensorflow_pb2 as pb
from converter.errors import Refusal
from converter.ir.builder import Builder, Value

from ..common.checks import expect
from ..tensorflow.graph.assignments import WRITERS
from ..tensorflow.graph.nodes import Graph, Node
from ..tensorflow.lowering.refusals import refuse_known
from ..tensorflow.lowering.walk import rule_attributes
from ..tensorflow.rules import rule as tensorflow_rule
from .custom import parsed_options
from .model import Model, Operator
from .rules.table import apply_tensorflow
from .variables import Handle, Store

_PREFIX = "Flex"
# The operators that need no rule, because a builtin operator does the same.
_BUILTIN_TWINS = {
    "VarHandleOp": "VAR_HANDLE", "AssignVariableOp": "ASSIGN_VARIABLE", "HashTableV2": "HASHTABLE",
    "LookupTableImportV2": "HASHTABLE_IMPORT", "Case": "STABLEHLO_CASE", "StatelessCase": "STABLEHLO_CASE",
}  # fmt: skip


def is_flex(operator: Operator) -> bool:
    return operator.custom is not None and operator.kind.startswith(_PREFIX)


def _node(operator: Operator) -> Node:
    """The options of a Flex operator are a list of two strings: its name, and its serialized NodeDef."""
    definition = parsed_options(operator, lambda root: pb.Node.FromString(bytes(root.AsVector[1].AsStringBytes)))
    definition.name = operator.name
    return Graph(pb.Graph(node=[definition]), None).top.node(operator.name)


def replace_builtin_twins(model: Model) -> None:
    """Turn the Flex operators for handles and for Case into builtin ones."""
    positions = {graph.name: index for index, graph in enumerate(model.subgraphs)}
    for operator in (operator for graph in model.subgraphs for operator in graph.operators):
        if is_flex(operator) and (twin := _BUILTIN_TWINS.get(operator.kind.removeprefix(_PREFIX))):
            node = _node(operator)
            if twin == "STABLEHLO_CASE":
                names = (function.name for function in node.definition.attr["branches"].list.func)
                operator.options = {"branches": [positions.get(name, -1) for name in names]}
            elif twin in ("VAR_HANDLE", "HASHTABLE"):
                name = expect(node.attribute("shared_name", ""), str, "'shared_name'") or operator.name
                operator.options = {"id" if twin == "HASHTABLE" else "name": name}
            operator.kind, operator.custom = twin, None


def lower_flex(b: Builder, store: Store, operator: Operator, inputs: Sequence[Any]) -> Any:
    node = _node(operator)
    if node.op == "Assert":
        b.require(inputs[0], f"the assertion on '{node.name}'")
        return []
    if node.op not in tensorflow_rule:
        refuse_known(node)
    attributes = rule_attributes(node, tensorflow_rule.require(node.op))
    # TensorFlow's rules take what a handle points to, and those that change it return its new value.
    contents = [(store.tables.get(x) or store.read(b, x)) if isinstance(x, Handle) else x for x in inputs]
    returned = apply_tensorflow(b, node.op, contents, attributes)
    if not (isinstance(next(iter(inputs), None), Handle) and WRITERS.fullmatch(node.op)):
        return returned
    if not isinstance(returned, Value):
        raise Refusal("it changes a lookup table")
    store.write(inputs[0], returned)
    return []
