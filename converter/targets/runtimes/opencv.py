"""The DNN module of OpenCV 5.1, from running ONNX's operator tests in it. It publishes no table."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import dims_of, is_op, setting
from converter.opsets.tables import rebuilt
from converter.passes.matching import REDUCTIONS, operand, producer_of, scalar_of
from converter.targets import engines, facts
from converter.targets.facts import has_type
from converter.targets.profile import Limit, Profile
from converter.targets.substitutes import elementwise, images, indexing, recurrent
from converter.targets.substitutes.table import in_type

_Type = ir.DataType
_MISSING = """
    Bernoulli Col2Im DeformConv GlobalLpPool ImageDecoder MaxRoiPool MaxUnpool MeanVarianceNormalization
    MelWeightMatrix Multinomial RandomNormal RandomUniform RandomUniformLike RegexFullMatch ReverseSequence STFT
    StringConcat StringNormalizer StringSplit TfIdfVectorizer
"""


def _may_have_more_indices(node: ir.Node) -> bool:
    sizes = zip(dims_of(node.inputs[0]) or (), dims_of(node.inputs[1]) or (), strict=False)
    return not all(own == given or (isinstance(own, int) and isinstance(given, int) and own > given)
                   for own, given in sizes)  # fmt: skip


def _may_be_scalar(node: ir.Node) -> bool:
    return not dims_of(node.inputs[0])


def _has_crossed_bounds(node: ir.Node) -> bool:
    low, high = setting(node, "min"), setting(node, "max")
    return low is not None and high is not None and low > high


def _scales_float64_product(node: ir.Node) -> bool:
    factors = [x for x in node.inputs if x is not None and x.dtype == _Type.DOUBLE]
    return any(producer_of(x, "MatMul", "Gemm") for x in factors) and any(scalar_of(x) is not None for x in factors)


def _negated_twice(b: Builder, node: ir.Node, x: Value, y: Value) -> Value:
    """The same number, with a node between the product and the factor."""
    return b.node(node.op_type, [b.Neg(x), b.Neg(y)])[0]


def _is_in_expm1(node: ir.Node) -> bool:
    """`expm1(x)` is written as `tanh(x / 2) * (exp(x) + 1)`, for the very sake of tiny results."""
    half = producer_of(node.inputs[0], "Mul")
    return half is not None and any(is_op(user, "Exp") for user in operand(half).consumers())


PROFILE = Profile(
    "opencv",
    "OpenCV",
    newest_opset=21,
    operators=facts.standard_operators(21, without=_MISSING),
    limits=(
        Limit("*", "has no strings", has_type(_Type.STRING)),
        Limit("Loop", "gets many loops wrong"),
        Limit(f"Reshape Softmax LogSoftmax {' '.join(REDUCTIONS)}", "has no empty tensors", facts.has_empty_input),
        Limit("Clip", "needs its bounds in order", _has_crossed_bounds,
              lambda b, node, x, low, high: b.Min(b.Max(x, low), high)),
        Limit("GatherND", "has no negative indices", facts.may_have_negative_indices, indexing.counted_from_the_front,
              wraps=True),
        Limit("Mul Div", "drops a factor after a float64 product", _scales_float64_product, _negated_twice),
        Limit("Tanh", "loses the digits of a tiny result", _is_in_expm1, elementwise.tanh_near_zero),
        Limit("GatherElements", "needs data and indices of one size", facts.has_smaller_indices,
              indexing.gather_from_first_part),
        Limit("IsNaN", "leaves a scalar result unwritten", _may_be_scalar, elementwise.is_nan),
        Limit("IsInf", "leaves a scalar result unwritten", _may_be_scalar, elementwise.is_infinite),
        Limit("LayerNormalization", "has no float16 here", has_type(_Type.FLOAT16),
              in_type(_Type.FLOAT, _Type.FLOAT16)),
        Limit("Pad", "cannot crop", facts.has_negative_pads, indexing.pad_by_gather),
        Limit("Resize", "cannot crop", facts.is_one_of("coordinate_transformation_mode", "tf_crop_and_resize")),
        Limit("Resize", "needs the mode stated", lambda node: "mode" not in node.attributes,
              lambda b, node, *inputs: rebuilt(b, node, mode="nearest")),
        Limit("Resize", "has no axes, and cannot keep the aspect ratio", facts.resizes_chosen_axes,
              images.resize_all_axes),
        Limit("RNN GRU LSTM", "has only the usual activations", facts.has_other_activations, recurrent.as_scan),
        Limit("RNN GRU LSTM", "gets sequence lengths wrong", facts.is_given(4), recurrent.as_scan),
        Limit("ScatterElements", "takes no more indices than the data has elements", _may_have_more_indices,
              indexing.scatter_by_tuples),
        Limit("Softmax LogSoftmax", "has no float64 here", has_type(_Type.DOUBLE), hint="a source in float32"),
        Limit("Softplus", "overflows above 88", instead=elementwise.softplus),
    ),
    inline_weights=True,
    engine=engines.in_python("OpenCV", "cv2"),
)  # fmt: skip
