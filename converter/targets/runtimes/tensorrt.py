"""TensorRT 10, from `docs/operators.md` of its ONNX parser."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.nodes import bodies, dims_of, input_at, setting, static_dims
from converter.ir.weights import array_of
from converter.opsets.attention import attention
from converter.targets import facts
from converter.targets.facts import FIX_SIZES, has_type, is_computed, is_given, is_one_of, is_set, rank_is_not
from converter.targets.profile import Limit, Profile
from converter.targets.substitutes import images, recurrent
from converter.targets.substitutes.table import by_definition, in_type

_Type = ir.DataType
_MISSING = """
    AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow CenterCropPad Col2Im
    Compress DFT Det HammingWindow HannWindow ImageDecoder MaxRoiPool MaxUnpool MelWeightMatrix Multinomial
    NegativeLogLikelihoodLoss RegexFullMatch STFT SoftmaxCrossEntropyLoss StringConcat StringNormalizer StringSplit
    TfIdfVectorizer Unique
"""
_SYMMETRIC = "--quantize static --activations int8, or --precision fp16"
_MOST_OF_TOP_K = 3839
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners")


def _is_asymmetric(node: ir.Node) -> bool:
    zero = input_at(node, 2)
    stored = (node.outputs[0] if node.op_type == "QuantizeLinear" else node.inputs[0] or node.outputs[0]).dtype
    nonzero = zero is not None and ((known := array_of(zero)) is None or bool(known.astype(float).any()))
    return nonzero or stored in (_Type.UINT8, _Type.UINT4)


def _has_other_filter(node: ir.Node) -> bool:
    coordinates = setting(node, "coordinate_transformation_mode")
    return setting(node, "mode") == "cubic" or bool(setting(node, "antialias", 0)) or coordinates not in _COORDINATES


def _changes_carried_shape(node: ir.Node) -> bool:
    (body,) = bodies(node)
    return any(dims_of(old) != dims_of(new) for old, new in zip(body.inputs[2:], body.outputs[1:], strict=False))


def _stacks_unknown_count(node: ir.Node) -> bool:
    (body,) = bodies(node)
    return len(body.outputs) >= len(body.inputs) and array_of(node.inputs[0]) is None


def _has_unequal_ranks(node: ir.Node) -> bool:
    first, second = ([len(dims_of(y) or ()) for y in body.outputs] for body in bodies(node))
    return first != second


def _differs_by_direction(node: ir.Node) -> bool:
    given = list(node.attributes.get_strings("activations") or ())
    half = len(given) // 2
    return bool(setting(node, "input_forget", 0)) or (
        setting(node, "direction") == "bidirectional" and given[:half] != given[half:]
    )


def _takes_too_many(node: ir.Node) -> bool:
    return int((setting(node, "K") or [0])[0]) > _MOST_OF_TOP_K


PROFILE = Profile(
    "tensorrt",
    "TensorRT",
    opset=20,  # the newest that every release of version 10 reads
    oldest_opset=9,
    newest_opset=24,
    operators=facts.standard_operators(21, without=_MISSING) | {"Attention"},
    limits=(
        Limit("QuantizeLinear DequantizeLinear", "needs signed integers with a zero point of 0", _is_asymmetric,
              hint=_SYMMETRIC),
        Limit("ConvInteger DynamicQuantizeLinear MatMulInteger QLinearConv QLinearMatMul",
              "has no operators on quantized integers", hint=_SYMMETRIC),
        Limit("Gather", "cannot gather from an int8 table", has_type(_Type.INT8), hint="--keep-fp32 Gather"),
        Limit("*", "lacks one of its types", has_type(_Type.STRING, _Type.INT16, _Type.UINT16, _Type.UINT32,
              _Type.UINT64), hint="--input-type, or another type in the source"),
        Limit("*", "has uint8 only in inputs and outputs",
              lambda node: node.op_type not in ("Cast", "Identity") and has_type(_Type.UINT8)(node),
              in_type(_Type.INT32, _Type.UINT8)),
        Limit("*", "needs to know every rank", facts.has_unknown_rank, hint=FIX_SIZES),
        Limit("Attention", "takes heads that are split already, and no cache",
              lambda node: rank_is_not(4)(node) or is_given(4)(node) or facts.uses_output(1, 2, 3)(node), attention),
        Limit("AveragePool MaxPool", "pools in two or three dimensions", rank_is_not(4, 5),
              images.pool_in_two_dimensions),
        Limit("AveragePool MaxPool LpPool", "has no dilated pooling", facts.is_dilated),
        Limit("CumSum Squeeze Unsqueeze ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
              "ReduceProd ReduceSum ReduceSumSquare", "needs constant axes", is_computed(1), hint=FIX_SIZES),
        Limit("Pad Slice", "needs constant axes", is_computed(3), hint=FIX_SIZES),
        Limit("EyeLike", "needs fixed sizes here", lambda node: static_dims(node.inputs[0]) is None, hint=FIX_SIZES),
        Limit("GridSample", "samples images only", rank_is_not(4)),
        Limit("If", "needs equal ranks in both branches", _has_unequal_ranks),
        Limit("LayerNormalization", "gives no mean or deviation", facts.uses_output(1, 2), by_definition),
        Limit("Loop", "needs each carried value to keep its shape", _changes_carried_shape, hint=FIX_SIZES),
        Limit("Loop", "needs a constant number of steps to stack results", _stacks_unknown_count, hint=FIX_SIZES),
        Limit("MaxPool", "gives no indices", facts.uses_output(1)),
        Limit("OneHot", "needs a constant depth", is_computed(1), hint=FIX_SIZES),
        Limit("Resize", "has no cubic filter, no antialiasing and no cropping", _has_other_filter,
              images.resize_by_taps, FIX_SIZES),
        Limit("Resize", "cannot keep the aspect ratio",
              is_one_of("keep_aspect_ratio_policy", "not_larger", "not_smaller"), images.resize_all_axes),
        Limit("RNN GRU LSTM", "needs the same activations in both directions, and no input_forget",
              _differs_by_direction, recurrent.as_scan),
        Limit("LSTM", "needs time as the first axis", is_set("layout")),
        Limit("ScatterND", "has no reduction", is_one_of("reduction", "add", "mul", "max", "min")),
        Limit("TopK", f"takes at most {_MOST_OF_TOP_K} elements", _takes_too_many),
    ),
    notes={_Type.DOUBLE: "TensorRT computes float64 in float32"},
)  # fmt: skip
