"""Folds biases, Transposes and Reshapes into the matrix products next to them."""

from __future__ import annotations

import functools

import onnx_ir as ir

from converter.ir import symbols
from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, input_at, setting, signature, use_count
from converter.ir.weights import weight_of
from converter.passes.matching import (
    FLOAT_TYPES,
    either_order,
    operand,
    producer_of,
    producer_with_one_reader,
    rank_of,
    same_shape,
    settings_of,
)
from converter.passes.reshapes import RESHAPES, constant_target
from converter.passes.sweep import Replacement, rewrites
from converter.passes.transposes import permutation, transposed

_OPTIONAL_BIAS_OPSET = 11


def _could_be_gemm(product: ir.Node) -> bool:
    """A MatMul that reads a DequantizeLinear must stay a MatMul, because runtimes fuse that pattern."""
    plain = all(rank_of(value) == 2 and not producer_of(value, "DequantizeLinear") for value in product.inputs[:2])
    return plain and product.outputs[0].dtype in FLOAT_TYPES


def _flipped(value: ir.Value | None) -> ir.Node | None:
    transpose = producer_of(value, "Transpose")
    return transpose if transpose is not None and permutation(transpose) == (1, 0) else None


@rewrites("Add")
def absorb_bias(node: ir.Node) -> Replacement:
    for result, bias in either_order(node):
        product = producer_with_one_reader(node, result, "MatMul", "Gemm")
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
    """Avoid storing a transposed copy of a shared weight: flatten the input, and use Gemm with transB."""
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
    """Remove the Reshapes that flatten a product's input and restore its output. MatMul accepts any rank."""
    add = producer_with_one_reader(node, node.inputs[0], "Add")
    product = producer_with_one_reader(node, (add or node).inputs[0], "MatMul", "Gemm")
    flatten = None if product is None else producer_of(product.inputs[0], *RESHAPES)
    if product is None or flatten is None or not _could_be_matmul(product):
        return None
    biases = [bias for bias in (input_at(product, 2), add.inputs[1] if add else None) if bias is not None]
    x, rows, made = operand(flatten), dims_of(product.inputs[0]) or (), dims_of(product.outputs[0]) or ()
    before, after = dims_of(x), dims_of(node.outputs[0])
    if not (before and after and rows and made) or any(dims_of(bias) != made[-1:] for bias in biases):
        return None
    leading = before[:-1] if before[-1] == rows[-1] else after[:-1]
    taken, given = (*leading, rows[-1]), (*leading, made[-1])
    if symbols.product(leading) != symbols.product(rows[:-1]) or taken == rows or (taken != before and given != after):
        return None
    first, last = constant_target(before, taken), constant_target(given, after)
    if first is None or last is None:
        return None
    b = Builder.before(node, flatten, product, *([add] if add else []))
    matrix = transposed(b, operand(product, 1), (1, 0)) if setting(product, "transB", 0) else product.inputs[1]
    y = functools.reduce(b.Add, biases, b.MatMul(x if taken == before else b.Reshape(x, first), matrix))
    return y if given == after else b.Reshape(y, last)


def _could_be_matmul(product: ir.Node) -> bool:
    scaled = setting(product, "alpha", 1.0) != 1 or setting(product, "beta", 1.0) != 1
    matrix = operand(product, 1)
    tied = setting(product, "transB", 0) and (weight_of(matrix) is None or use_count(matrix) > 1)
    return rank_of(matrix) == 2 and not (scaled or tied or setting(product, "transA", 0))


@rewrites("Transpose")
def swap_factors(node: ir.Node) -> Replacement:
    """Rewrite `(a @ b).T` as `b.T @ a.T`, which removes a Transpose if both factors are already transposed."""
    product, rank = producer_with_one_reader(node, node.inputs[0], "MatMul"), rank_of(node.inputs[0]) or 0
    swap = (*range(rank - 2), rank - 1, rank - 2)
    if product is None or permutation(node) != swap:
        return None
    if not all(producer_with_one_reader(product, x, "Transpose") and rank_of(x) == rank for x in product.inputs):
        return None
    b = Builder.before(node, product)
    return b.MatMul(transposed(b, operand(product, 1), swap), transposed(b, operand(product), swap))


RULES = (absorb_transposes, share_tied_weight, absorb_bias)
