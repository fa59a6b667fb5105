"""Fuses the formulas of Gelu, HardSigmoid, HardSwish and Mish into single operators."""

from __future__ import annotations

import math

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import setting, use_count
from converter.passes.matching import (
    FUSED_TYPES,
    available,
    either_order,
    operand,
    producer_of,
    producer_with_one_reader,
    same_shape,
    scalar_of,
)
from converter.passes.polynomials import agrees, expanded, feeding, is_close, term
from converter.passes.sweep import Replacement, rewrites

_TANH_SLOPE = math.sqrt(2 / math.pi)


@rewrites("Mul", "Div", "Add")
def gelu(node: ir.Node) -> Replacement:
    """`x / 2 * (1 + gate)`, where the gate is an Erf or a Tanh."""
    y = node.outputs[0]
    if y.dtype not in FUSED_TYPES or not available("Gelu", node):
        return None
    for gate in feeding(node, ("Erf", "Tanh"), 3):
        argument = expanded(operand(gate), lambda value: use_count(value) > 1)
        variables = {value for key in argument for value, _ in key}
        if len(variables) != 1 or not same_shape(x := variables.pop(), y):
            continue
        if gate.op_type == "Erf":
            wanted = {term(x): math.sqrt(0.5)}
        else:
            wanted = {term(x): _TANH_SLOPE, term(x, x, x): _TANH_SLOPE * 0.044715}
        whole = {term(x): 0.5, term(x, gate.outputs[0]): 0.5}
        if agrees(argument, wanted, y.dtype) and agrees(expanded(y, {x}.__contains__), whole, y.dtype):
            return Builder.before(node, gate).Gelu(x, approximate="tanh" if gate.op_type == "Tanh" else None)
    return None


@rewrites("Mul", "Div")
def hard_sigmoid(node: ir.Node) -> Replacement:
    """`clip(x + 3, 0, 6) / 6`, perhaps times `x`."""
    y = node.outputs[0]
    for clip in feeding(node, ("Clip",), 1):
        shift = producer_of(clip.inputs[0], "Add")
        if shift is None or setting(clip, "min") != 0 or setting(clip, "max") != 6:
            continue
        x = next((x for x, three in either_order(shift) if scalar_of(three) == 3), None)
        if x is None or not same_shape(x, y):
            continue
        found = expanded(y, {x}.__contains__)
        gated = agrees(found, {term(x, clip.outputs[0]): 1 / 6}, y.dtype)
        if gated or agrees(found, {term(clip.outputs[0]): 1 / 6}, y.dtype):
            b = Builder.before(node, shift, clip)
            gate = b.HardSigmoid(x, alpha=1 / 6, beta=0.5)
            return b.Mul(x, gate) if gated else gate
    return None


@rewrites("Mul")
def hard_swish(node: ir.Node) -> Replacement:
    for x, other in either_order(node):
        gate = producer_with_one_reader(node, other, "HardSigmoid")
        if gate is None or gate.inputs[0] is not x or not available("HardSwish", node):
            continue
        if is_close(setting(gate, "alpha"), 1 / 6, x.dtype) and setting(gate, "beta") == 0.5:
            return Builder.before(node, gate).HardSwish(x)
    return None


@rewrites("Mul")
def mish(node: ir.Node) -> Replacement:
    for x, other in either_order(node):
        tanh = producer_with_one_reader(node, other, "Tanh")
        softplus = None if tanh is None else producer_with_one_reader(tanh, tanh.inputs[0], "Softplus")
        if tanh and softplus and softplus.inputs[0] is x and x.dtype in FUSED_TYPES and available("Mish", node):
            return Builder.before(node, softplus, tanh).Mish(x)
    return None
