"""Writes a product with a 4-bit or 8-bit matrix as MatMulNBits.

onnxruntime would fuse these itself, but it would repack each matrix whenever it loads the model.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from converter.ir.nodes import dims_of, input_at, setting, use_count
from converter.ir.weights import Array, computed, constant, weight_of
from converter.passes.matching import operand, producer_with_one_reader
from converter.passes.sweep import Replacement, rewrites
from converter.targets.onnxruntime.fused.operators import own_operator

_BLOCKS = (16, 32, 64, 128, 256)
_BLOCK_OF_8_BITS = 128  # the kernel is several times as slow with short blocks
_INT8_ARITHMETIC = 4  # as onnxruntime's own fusion chooses
_UINT8 = ir.DataType.UINT8


@rewrites("MatMul")
def low_bit_product(node: ir.Node) -> Replacement:
    dequantize = producer_with_one_reader(node, node.inputs[1], "DequantizeLinear")
    if dequantize is None or use_count(operand(dequantize)) > 1:  # a shared matrix would be stored twice
        return None
    levels, scale, zero = (weight_of(input_at(dequantize, index)) for index in range(3))
    if levels is None or scale is None or zero is None or len(levels.dims) != 2 or scale.dtype != ir.DataType.FLOAT:
        return None
    inputs, outputs = levels.dims
    block, form = setting(dequantize, "block_size"), (levels.dtype, setting(dequantize, "axis"))
    if form == (ir.DataType.UINT4, 0) and block in _BLOCKS:
        blocks = -(-inputs // block)
        parts = [
            computed(_UINT8, (outputs, blocks, block // 2), lambda x: _two_a_byte(_padded(x, block)), levels),
            scale.transposed([1, 0]),
            computed(_UINT8, (outputs, -(-blocks // 2)), lambda x: _two_a_byte(_padded(x, 2)), zero),
        ]
    elif form == (ir.DataType.INT8, 1) and scale.dims == (outputs,) and not zero.numpy().any():
        block = _BLOCK_OF_8_BITS
        blocks = -(-inputs // block)
        parts = [  # flipping the top bit adds 128, the default zero point
            computed(_UINT8, (outputs, blocks, block), lambda x: _padded(x, block) ^ 128, levels),
            computed(scale.dtype, (outputs, blocks), lambda x: np.repeat(x, blocks), scale),
        ]
    else:
        return None
    x, weights = operand(node), [constant(part, operand(dequantize, at).name) for at, part in enumerate(parts)]
    settings = {"K": inputs, "N": outputs, "bits": levels.dtype.bitwidth, "block_size": block}
    shapes = [dims_of(node.outputs[0])]
    return own_operator(node, "MatMulNBits", [x, *weights], shapes, accuracy_level=_INT8_ARITHMETIC, **settings)


def _padded(matrix: Array, step: int) -> Array:
    """Transposed to a row for each output, as bytes, and filled up to a multiple of `step`."""
    return np.pad(matrix.view(np.uint8), ((0, -len(matrix) % step), (0, 0))).T


def _two_a_byte(rows: Array) -> Array:
    packed: Array = rows[:, ::2] | rows[:, 1::2] << 4
    return packed
