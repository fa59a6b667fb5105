"""tract 0.23, from the operators that its ONNX reader registers, and from running ONNX's operator tests in it."""

from __future__ import annotations

import functools

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import all_graphs, dims_of, is_op, setting
from converter.ir.weights import constant, weight_of
from converter.opsets.products import as_matmul
from converter.opsets.tables import rebuilt
from converter.passes.matching import operand, producer_of, rank_of
from converter.targets import engines, facts, tract_sizes
from converter.targets.facts import FIX_SIZES, has_type, is_computed, is_given, is_one_of
from converter.targets.profile import Limit, Profile
from converter.targets.substitutes import elementwise, images, indexing, recurrent
from converter.targets.substitutes.table import in_type

_Type = ir.DataType
# Not listed: Celu, which it computes wrongly, Compress, which never loads, and OneHot, which may crash.
_OPERATORS = facts.names("""
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization BitShift BitwiseAnd
    BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast CastLike Ceil Clip Concat Constant ConstantOfShape Conv
    ConvInteger ConvTranspose Cos Cosh CumSum DFT DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear Einsum
    Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool
    GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid
    HardSwish Hardmax Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less
    LessOrEqual Log LogSoftmax LpNormalization MatMul MatMulInteger Max MaxPool Mean MeanVarianceNormalization
    MelWeightMatrix Min Mish Mod Mul Multinomial Neg NonMaxSuppression NonZero Not Or PRelu Pad Pow QLinearConv
    QLinearMatMul QuantizeLinear RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
    Relu Reshape Resize Round STFT Scan ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice
    Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu
    Unsqueeze Where Xor
""")


_SAME_NAMES = "fix the inputs' sizes with --input-shape, or give those that are equal one name"


def _is_odd_slice(node: ir.Node) -> bool:
    bounds = zip(setting(node, "starts") or (), setting(node, "ends") or (), strict=False)
    return set(setting(node, "steps", [1]) or [0]) != {1} or any(indexing.ends_before_start(*pair) for pair in bounds)


def _skips_pixels(node: ir.Node) -> bool:
    single = set((dims_of(node.inputs[1]) or ())[2:]) == {1} and not any(setting(node, "pads", []))
    return single and max(setting(node, "strides", [1])) > 1


def _is_not_first_branch(node: ir.Node) -> bool:
    return node is not next(other for other in node.graph or () if is_op(other, "If"))


def _broadcast_constant(node: ir.Node) -> ir.Node | None:
    expansions = (producer_of(x, "Expand") for x in node.inputs)
    return next((expand for expand in expansions if expand and operand(expand).const_value is not None), None)


def _broadcast_last(b: Builder, node: ir.Node, x: Value, y: Value) -> Value:
    expand = _broadcast_constant(node)
    assert expand is not None
    (result,) = rebuilt(b, node, [operand(expand), y if x.producer() is expand else x])
    return b.Expand(result, operand(expand, 1))


def _scales_inexactly(node: ir.Node) -> bool:
    """Whether a Resize has a fractional scale on a dynamic size, or one that aligns corners."""
    sizes = dims_of(node.inputs[0]) or ()
    scales = zip(setting(node, "axes", range(len(sizes))), setting(node, "scales", []) or (), strict=False)
    aligns = setting(node, "coordinate_transformation_mode") == "align_corners"
    return is_computed(2)(node) or any(scale % 1 and (aligns or isinstance(sizes[at], str)) for at, scale in scales)


def _dot_product(b: Builder, node: ir.Node, x: Value, y: Value) -> Value:
    return b.ReduceSum(b.Mul(x, y), [0], keepdims=0)


def _with_vector_settings(b: Builder, node: ir.Node, boxes: Value, scores: Value, *settings: Value | None) -> Value:
    return rebuilt(b, node, [boxes, scores, *(x and b.Reshape(x, [1]) for x in settings)])[0]


def _copy_constants_into_bodies(model: ir.Model) -> None:
    """tract finds no type for a constant that a body shares with the graph around it."""
    for body in list(all_graphs(model.graph))[1:]:
        copies: dict[Value, Value] = {}
        for node in body:
            for position, x in enumerate(node.inputs):
                if x is not None and (weight := weight_of(x)) is not None:
                    node.replace_input_with(position, copies.setdefault(x, constant(weight, x.name)))


PROFILE = Profile(
    "tract",
    "tract",
    oldest_opset=15,  # the first with CastLike
    newest_opset=21,
    operators=_OPERATORS,
    limits=(
        Limit("*", "has no strings", has_type(_Type.STRING)),
        Limit("*", "needs to know every rank", facts.has_unknown_rank, hint=FIX_SIZES),
        Limit("ConstantOfShape Reshape Resize", "needs shapes that follow from the inputs' sizes by plain arithmetic",
              tract_sizes.has_shape_without_formula, hint=FIX_SIZES),
        Limit("Concat GRU Gemm If LSTM MatMul NonMaxSuppression RNN Reshape ScatterElements",
              "cannot prove that the sizes fit", tract_sizes.has_unproven_sizes, hint=_SAME_NAMES),
        Limit("And Or", "loses the shape of a broadcast constant", _broadcast_constant, _broadcast_last),
        Limit("BatchNormalization", "needs constant statistics", is_computed(1, 2, 3, 4), images.batch_normalization),
        Limit("BlackmanWindow HammingWindow HannWindow MelWeightMatrix", "needs constants", is_computed(*range(5))),
        Limit("LRN QLinearMatMul ReduceLogSumExp", "gets float16 wrong here", has_type(_Type.FLOAT16),
              in_type(_Type.FLOAT, _Type.FLOAT16)),
        Limit("Conv", "fails to optimise strides over single pixels", _skips_pixels, images.subsample_first),
        Limit("GatherND ScatterND", "has no negative indices", facts.may_have_negative_indices,
              indexing.counted_from_the_front, wraps=True),
        Limit("Gemm", "has it in float32 only", has_type(_Type.FLOAT16, _Type.DOUBLE), as_matmul),
        Limit("If", "takes only one in a graph", _is_not_first_branch),
        Limit("MatMul", "has no product of two vectors", lambda node: {rank_of(x) for x in node.inputs} == {1},
              _dot_product),
        Limit("Mul", "saturates short integers", has_type(_Type.INT8, _Type.UINT8), elementwise.wrapping_around),
        Limit("NonMaxSuppression", "needs its settings as vectors", lambda node: 0 in map(rank_of, node.inputs),
              _with_vector_settings),
        Limit("Pad", "cannot loop over a padded size", tract_sizes.pads_only_empty_axes, lambda b, node, x, *others: x),
        Limit("Pad", "needs constant amounts, and cannot crop or wrap",
              lambda node: is_computed(1, 2)(node) or facts.has_negative_pads(node) or setting(node, "mode") == "wrap",
              indexing.pad_by_gather),
        Limit("ReduceMax ReduceMin", "has no booleans here", has_type(_Type.BOOL), in_type(_Type.FLOAT, _Type.BOOL)),
        Limit("Resize", "needs whole scales here", _scales_inexactly, images.resize_by_taps, FIX_SIZES),
        Limit("RNN GRU LSTM", "has only the usual activations", facts.has_other_activations, recurrent.as_scan),
        Limit("RNN GRU LSTM", "ignores a reverse direction", is_one_of("direction", "reverse"), recurrent.as_scan),
        Limit("RNN GRU LSTM", "has no sequence lengths", is_given(4), recurrent.as_scan),
        Limit("RNN GRU LSTM", "needs its own value for each first state if the batch is dynamic",
              recurrent.lacks_first_states, recurrent.with_first_states),
        Limit("Round", "has no float64 here", has_type(_Type.DOUBLE), elementwise.round_to_even),
        Limit("Scan", "needs sizes that do not depend on data here", tract_sizes.has_sizes_from_data),
        Limit("Slice", "fails on bounds that depend on data", tract_sizes.has_shape_without_formula,
              functools.partial(indexing.slice_within_bounds, gather=True)),
        Limit("Slice", "gets steps and empty ranges wrong", _is_odd_slice, indexing.slice_within_bounds, wraps=True),
        Limit("Slice", "does not limit bounds to a dynamic size", tract_sizes.may_slice_past_the_end,
              indexing.slice_within_bounds, wraps=True),
        Limit("Softplus", "overflows above 88", instead=elementwise.softplus),
    ),
    last_steps=(_copy_constants_into_bodies, tract_sizes.hide_counters, tract_sizes.use_real_integers,
                tract_sizes.leave_sizes_to_tract),
    engine=engines.in_python("tract", "tract"),
)  # fmt: skip
