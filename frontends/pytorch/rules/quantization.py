"""The rounding that quantization-aware training leaves in a model. It stays in floats, as in PyTorch."""

from __future__ import annotations

from onnx_ir import Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ops.promotion import Operand, working_type
from converter.ops.tensors import along
from frontends.pytorch.rules.table import rule


@rule("aten.fake_quantize_per_tensor_affine")
def per_tensor(b: Builder, x: Value, scale: Operand, zero_point: Operand, quant_min: int, quant_max: int) -> Value:
    scale, zero_point = (b.Reshape(b.const(y, working_type(b.dtype(x))), []) for y in (scale, zero_point))
    return _rounded(b, x, scale, zero_point, quant_min, quant_max)


@rule("aten.fake_quantize_per_channel_affine")
def per_channel(
    b: Builder, x: Value, scale: Value, zero_point: Value, axis: int, quant_min: int, quant_max: int
) -> Value:
    if b.dtype(zero_point).is_floating_point():
        raise Refusal("a zero point that is a float is not supported", "use a scheme with integer zero points")
    scale, zero_point = (along(b, b.cast(y, working_type(b.dtype(x))), axis, b.rank(x)) for y in (scale, zero_point))
    return _rounded(b, x, scale, zero_point, quant_min, quant_max)


def _rounded(b: Builder, x: Value, scale: Value, zero_point: Value, lowest: int, highest: int) -> Value:
    # PyTorch multiplies by the reciprocal of the scale. QuantizeLinear divides, and may round to another level.
    levels = b.Add(b.Round(b.Mul(b.cast(x, scale.dtype), b.Reciprocal(scale))), zero_point)
    return b.cast(b.Mul(b.Sub(b.Clip(levels, lowest, highest), zero_point), scale), x.dtype)
