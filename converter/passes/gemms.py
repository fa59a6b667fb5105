"""Matrix products take over the biases, Transposes and Reshapes around them."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, input_at, setting, signature
from converter.ir.weights import weight_of
from converter.passes.matching import (
    FLOAT_TYPES,
    either_order,
    is_rewritable,
    maker,
    operand,
    private_maker,
    rank_of,
    same_shape,
    settings_of,
)
from converter.passes.recipes import can_derive, derived
from converter.passes.reshapes import RESHAPES
from converter.passes.sweep import Replacement, rewrites
from converter.passes.transposes import inverse, permutation

_OPTIONAL_BIAS_OPSET = 11


def _could_be_gemm(product: ir.Node) -> bool:
    """Runtimes look for MatMul itself behind a DequantizeLinear."""
    plain = all(rank_of(value) == 2 and not maker(value, "DequantizeLinear") for value in product.inputs[:2])
    return plain and product.outputs[0].dtype in FLOAT_TYPES


def _flipped(value: ir.Value | None) -> ir.Node | None:
    transpose = maker(value, "Transpose")
    return transpose if transpose is not None and permutation(transpose) == (1, 0) else None


@rewrites("Add")
def absorb_bias(node: ir.Node) -> Replacement:
    for result, bias in either_order(node):
        product = private_maker(node, result, "MatMul", "Gemm")
        if product and input_at(product, 2) is None and _could_be_gemm(product) and same_shape(result, node.outputs[0]):
            return Builder.before(node, product).Gemm(*product.inputs[:2], bias, **settings_of(product, beta=None))
    return None


@rewrites("MatMul", "Gemm")
def absorb_transposes(node: ir.Node) -> Replacement:
    if node.op_type == "MatMul" and (node.version or 0) < _OPTIONAL_BIAS_OPSET:
        return None
    for index, flag in enumerate(("transA", "transB")):
        if (transpose := _flipped(node.inputs[index])) is not None and _could_be_gemm(node):
            inputs = [*node.inputs[:index], operand(transpose), *node.inputs[index + 1 :]]
            settings = settings_of(node, **{flag: not setting(node, flag, 0)})
            return Builder.before(node, transpose).Gemm(*inputs, **settings)
    return None


@rewrites("MatMul")
def share_tied_weight(node: ir.Node) -> Replacement:
    """A weight that is also read as it is stays stored once: Gemm reads it transposed, on the flattened input."""
    x, transpose = operand(node), _flipped(node.inputs[1])
    weight = None if transpose is None else weight_of(transpose.inputs[0])
    if transpose is None or weight is None or weight.dtype not in FLOAT_TYPES or not weight.size:
        return None
    if (rank_of(x) or 0) < 3 or (node.version or 0) < _OPTIONAL_BIAS_OPSET:
        return None
    b = Builder.before(node, transpose)
    rows = b.Gemm(b.Reshape(x, [-1, weight.dims[1]]), operand(transpose), transB=1)
    target = [*(b.dim(x, axis) for axis in range(b.rank(x) - 1)), weight.dims[0]]
    return b.Reshape(rows, target, allowzero=1 if "allowzero" in signature("Reshape", b.opset)[1] else None)


@rewrites(*RESHAPES)
def keep_leading_axes(node: ir.Node) -> Replacement:
    """MatMul needs no flattening of its first input, and no Reshape back."""
    product = private_maker(node, node.inputs[0], "MatMul")
    flatten = None if product is None else maker(product.inputs[0], *RESHAPES)
    if product is None or flatten is None or rank_of(product.inputs[1]) != 2:
        return None
    x, matrix = operand(flatten), dims_of(product.inputs[1]) or ()
    dims = dims_of(x)
    if not dims or dims[-1] != matrix[0] or dims_of(node.outputs[0]) != (*dims[:-1], matrix[1]):
        return None
    return Builder.before(node, flatten, product).MatMul(x, product.inputs[1])


@rewrites("MatMul", "Gemm")
def reorder_rows(node: ir.Node) -> Replacement:
    """A dense layer on a transposed, flattened image reads the image as it is, with its weights in that order."""
    flatten, matrix = private_maker(node, node.inputs[0], "Reshape", "Flatten"), operand(node, 1)
    transpose = None if flatten is None else private_maker(flatten, flatten.inputs[0], "Transpose")
    weight = weight_of(matrix) if is_rewritable(matrix) and can_derive(matrix) and rank_of(matrix) == 2 else None
    if flatten is None or transpose is None or weight is None or setting(node, "transA", 0):
        return None
    order, dims, flat = permutation(transpose), dims_of(flatten.inputs[0]), dims_of(node.inputs[0])
    if not order or not dims or not flat or order[0] != 0 or flat[:-1] != dims[:1] or not weight.size:
        return None
    image = [size for size in dims[1:] if isinstance(size, int)]
    if len(image) != len(dims) - 1:
        return None
    if setting(node, "transB", 0):
        moved = weight.reshaped([-1, *image]).transposed(inverse(order))
    else:
        moved = weight.reshaped([*image, -1]).transposed([*inverse(order[1:]), len(image)])
    b = Builder.before(node, transpose, flatten)
    inputs = [b.Flatten(operand(transpose), axis=1), derived(moved.reshaped(weight.dims), matrix), *node.inputs[2:]]
    return b.node(node.op_type, inputs, settings_of(node))[0]


RULES = (reorder_rows, absorb_transposes, share_tied_weight, absorb_bias)
