"""Run-time checks: conditions under which the converted model must stop with an error.

In the IR a check is one Not node that reads the condition and carries its wording. Nothing reads the node's output, so
it blocks no rewrite, and the model is valid ONNX at every step. Passes neither rewrite nor remove it. The backend turns
it into operators that fail (`targets/onnxruntime/checks.py`).
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable

import onnx_ir as ir

from converter.ir.nodes import all_nodes, is_op
from converter.ir.weights import array_of

_KEY = "convert.check"
# The origin of the nodes that a check becomes in the written file, and the start of their names.
CHECK = "check"
_FUNCTIONS = ("min", "max", "abs", "round", "float", "floor", "ceil", "trunc", "sqrt")


def check_node(condition: ir.Value, text: str, opset: int) -> ir.Node:
    """A check that all elements of `condition` are true. It is in no graph yet."""
    violated = ir.Value(type=ir.TensorType(ir.DataType.BOOL), shape=condition.shape)
    return ir.Node("", "Not", [condition], outputs=[violated], version=opset, metadata_props={_KEY: text})


def is_name_of_check(name: str) -> bool:
    """For a node of a written model."""
    return name.startswith(f"{CHECK}: ")


def is_check(node: ir.Node) -> bool:
    return is_op(node, "Not") and _KEY in node.metadata_props


def text_of(check: ir.Node) -> str:
    return check.metadata_props[_KEY]


def unmark(check: ir.Node) -> None:
    """Make a check an ordinary Not node, which goes when nothing reads it."""
    del check.metadata_props[_KEY]


def always_holds(condition: ir.Value | None) -> bool:
    known = array_of(condition)
    return known is not None and bool(known.all())


def checks_in(graph: ir.Graph) -> list[ir.Node]:
    """Those of its subgraphs too."""
    return list(filter(is_check, all_nodes(graph)))


def constraints_of(graph: ir.Graph) -> list[str]:
    """The wording of each check that can fail, once."""
    return list({text_of(check): None for check in checks_in(graph) if not always_holds(check.inputs[0])})


def size_conditions(texts: Iterable[str], sizes: Collection[str]) -> list[str]:
    """The wordings that a program can evaluate from these sizes alone, without the layer that they name."""

    def is_expression(text: str) -> bool:
        try:
            names = {node.id for node in ast.walk(ast.parse(text, mode="eval")) if isinstance(node, ast.Name)}
        except (SyntaxError, ValueError, RecursionError):
            return False
        return any(name in sizes for name in names) and all(name in sizes or name in _FUNCTIONS for name in names)

    return list(filter(is_expression, dict.fromkeys(text.partition(" in ")[0] for text in texts)))
