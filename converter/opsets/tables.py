"""The rules for one step between two versions of an operator.

A rule takes a builder for the new opset, the node, and the node's inputs. It returns the values that
replace the node's outputs, or `None` if the node can stay (the rule may edit it). `check_node` then checks it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import use_count
from converter.ir.rule_table import RuleTable

Results = Value | Sequence[Value | None] | None

# By the opset that made the change.
DOWN: dict[int, RuleTable] = {}
UP: dict[int, RuleTable] = {}
# Rules for nodes that onnxruntime runs but ONNX's checker rejects. They apply last, in the target opset.
mend = RuleTable("mending")


def down(opset: int) -> RuleTable:
    """The decorator for rules that go from this opset to the one before."""
    return DOWN.setdefault(opset, RuleTable(f"below opset {opset}"))


def up(opset: int) -> RuleTable:
    """The decorator for rules that come to this opset from the one before."""
    return UP.setdefault(opset, RuleTable(f"from opset {opset}"))


def rule_for(op_type: str, near: int, far: int) -> Callable[..., Results] | None:
    table = DOWN.get(near) if far < near else UP.get(far)
    return table.rules.get(op_type) if table else None


def rebuilt(b: Builder, node: ir.Node, inputs: Sequence[Any] | None = None, **changed: Any) -> list[Value]:
    """Build the node again with these changes. The builder moves `axes` and the like between attributes and inputs."""
    given = node.inputs if inputs is None else inputs
    settings = {name: attribute.value for name, attribute in node.attributes.items()}
    return b.node(node.op_type, given, settings | changed, len(node.outputs))


def is_used(node: ir.Node, output: int) -> bool:
    return output < len(node.outputs) and use_count(node.outputs[output]) > 0


def integers(b: Builder, x: Value, what: str) -> list[int]:
    """The integers of a constant input that becomes an attribute in the new opset."""
    try:
        return [int(number) for number in b.array(x, what).reshape(-1)]
    except Refusal:
        raise Refusal(f"its '{what}' is computed at run time, and opset {b.opset} needs a constant") from None
