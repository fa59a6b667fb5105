"""The layer in which Keras 2, up to TensorFlow 2.3, wrapped a node of a TensorFlow graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format

from converter._schemas import tensorflow_pb2 as pb
from converter.errors import Refusal, first_line
from converter.ir.builder import Builder

from ...tensorflow import rules
from ...tensorflow.graph.nodes import Graph
from ...tensorflow.lowering.walk import rule_attributes
from ..model import Layer, leaves
from ..table import keeps_type, rule
from .operands import alike


@rule("TensorFlowOpLayer")
@keeps_type
def graph_node(b: Builder, layer: Layer, inputs: Any, *, node_def: dict[str, Any], constants: Mapping[str, Any]) -> Any:
    try:
        definition = json_format.ParseDict(node_def, pb.Node(), ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise Refusal(f"its node cannot be read: {first_line(error)}") from error
    if definition.op not in rules.rule:
        raise Refusal(f"no rule for the operator {definition.op}", "add a rule with --plugin FILE.py")
    operands = list(leaves(inputs))
    for position in sorted(constants, key=int):
        operands.insert(int(position), *alike(b, constants[position]))
    node = Graph(pb.Graph(node=[definition]), None).top.node(definition.name)
    results = rules.rule.apply(node.op, b, operands, rule_attributes(node, rules.rule.require(node.op)))
    return list(results) if isinstance(results, tuple) else results
