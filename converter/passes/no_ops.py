"""Removes nodes whose result is one of their inputs, and operands that change nothing."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.evaluation import RESHAPING
from converter.ir.nodes import dims_of, input_at, setting, use_count
from converter.ir.shapes.rules import broadcast
from converter.passes.matching import BROADCASTING, is_all, operand, producer_of, same_shape, settings_of
from converter.passes.sweep import Replacement, rewrites

# For each operator: its identity element, and whether that may also be the first operand.
_NEUTRAL = {"Add": (0, True), "Sub": (0, False), "Mul": (1, True), "Div": (1, False), "Pow": (1, False),
            "And": (1, True), "Or": (0, True)}  # fmt: skip


@rewrites("Identity")
def identity(node: ir.Node) -> Replacement:
    x, producer = operand(node), operand(node).producer()
    can_be_output = producer is not None and producer.graph is node.graph and not x.is_graph_output()
    return x if can_be_output or not node.outputs[0].is_graph_output() else None


@rewrites("Dropout")
def inactive_dropout(node: ir.Node) -> Replacement:
    training = input_at(node, 2)
    if any(map(use_count, node.outputs[1:])) or (training is not None and not is_all(training, False)):
        return None
    return operand(node)


@rewrites(*RESHAPING[1:], "Expand", "Tile", "Slice")
def unchanged_shape(node: ir.Node) -> Replacement:
    if not same_shape(operand(node), node.outputs[0]):
        return None
    steps = setting(node, "steps", [1])
    return operand(node) if steps is not None and all(step > 0 for step in steps) else None


@rewrites("Pad")
def empty_padding(node: ir.Node) -> Replacement:
    pads = setting(node, "pads")
    return None if pads is None or any(pads) else operand(node)


@rewrites("Concat", "Split", "Sum", "Mean", "Min", "Max")
def single_part(node: ir.Node) -> Replacement:
    return operand(node) if len(node.outputs if node.op_type == "Split" else node.inputs) == 1 else None


@rewrites(*_NEUTRAL)
def neutral_operand(node: ir.Node) -> Replacement:
    number, either_side = _NEUTRAL[node.op_type]
    for index in (0, 1) if either_side else (0,):
        x = operand(node, index)
        if _is_filled_with(operand(node, 1 - index), number) and same_shape(x, node.outputs[0]):
            return x
    return None


def _is_filled_with(value: ir.Value, number: int) -> bool:
    if reshape := producer_of(value, *RESHAPING):
        value = operand(reshape)
    if fill := producer_of(value, "ConstantOfShape"):
        tensor = setting(fill, "value")
        return bool(number == (0 if tensor is None else tensor.numpy().item()))
    expand = producer_of(value, "Expand")
    return is_all(value if expand is None else expand.inputs[0], number)


@rewrites("Not", "Neg")
def double_negation(node: ir.Node) -> Replacement:
    inner = producer_of(node.inputs[0], node.op_type)
    return None if inner is None else operand(inner)


@rewrites("Relu", "Abs", "Floor", "Ceil", "Round")
def repeated_idempotent(node: ir.Node) -> Replacement:
    return operand(node) if producer_of(node.inputs[0], node.op_type) else None


@rewrites("Where")
def constant_condition(node: ir.Node) -> Replacement:
    for index, truth in ((1, True), (2, False)):
        if is_all(node.inputs[0], truth) and same_shape(operand(node, index), node.outputs[0]):
            return operand(node, index)
    return None


@rewrites(*BROADCASTING)
def needless_expand(node: ir.Node) -> Replacement:
    """Remove an Expand if the operator that reads it broadcasts to the same shape anyway."""
    for index, value in enumerate(node.inputs):
        if (expand := producer_of(value, "Expand")) is None:
            continue
        inputs = [*node.inputs[:index], operand(expand), *node.inputs[index + 1 :]]
        shapes = [dims for dims in map(dims_of, inputs) if dims is not None]
        if len(shapes) == len(inputs) and tuple(broadcast(*shapes)) == dims_of(node.outputs[0]):
            return Builder.before(node).node(node.op_type, inputs, settings_of(node))[0]
    return None


RULES = (identity, inactive_dropout, unchanged_shape, empty_padding, single_part, neutral_operand, double_negation,
         repeated_idempotent, constant_condition, needless_expand)  # fmt: skip
