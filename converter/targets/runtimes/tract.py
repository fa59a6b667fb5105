"""tract 0.23, from the operators that its ONNX reader registers, and from running ONNX's operator tests in it."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.nodes import setting
from converter.targets import engines, facts
from converter.targets.facts import FIX_SIZES, has_type, is_computed, is_given, is_one_of
from converter.targets.profile import Limit, Profile
from converter.targets.substitutes import elementwise, images, indexing, recurrent

_Type = ir.DataType
_OPERATORS = facts.names("""
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization BitShift BitwiseAnd
    BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast CastLike Ceil Celu Clip Concat Constant ConstantOfShape Conv
    ConvInteger ConvTranspose Cos Cosh CumSum DFT DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear Einsum
    Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool
    GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid
    HardSwish Hardmax Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less
    LessOrEqual Log LogSoftmax LpNormalization MatMul MatMulInteger Max MaxPool Mean MeanVarianceNormalization
    MelWeightMatrix Min Mish Mod Mul Multinomial Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow QLinearConv
    QLinearMatMul QuantizeLinear RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
    Relu Reshape Resize Round STFT Scan ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice
    Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu
    Unsqueeze Where Xor
""")


def _has_steps(node: ir.Node) -> bool:
    return set(setting(node, "steps", [1]) or [0]) != {1}


PROFILE = Profile(
    "tract",
    "tract",
    newest_opset=21,
    operators=_OPERATORS,
    limits=(
        Limit("*", "has no strings", has_type(_Type.STRING)),
        Limit("*", "needs to know every rank", facts.has_unknown_rank, hint=FIX_SIZES),
        Limit("BatchNormalization", "needs constant statistics", is_computed(1, 2, 3, 4), images.batch_normalization),
        Limit("Pad", "needs constant amounts, and cannot crop or wrap",
              lambda node: is_computed(1, 2)(node) or facts.has_negative_pads(node) or setting(node, "mode") == "wrap",
              indexing.pad_by_gather),
        Limit("RNN GRU LSTM", "has only the usual activations", facts.has_other_activations, recurrent.as_scan),
        Limit("RNN GRU LSTM", "ignores a reverse direction", is_one_of("direction", "reverse"), recurrent.as_scan),
        Limit("RNN GRU LSTM", "has no sequence lengths", is_given(4), recurrent.as_scan),
        Limit("Slice", "gets steps wrong", _has_steps, indexing.slice_by_gather),
        Limit("Softplus", "overflows above 88", instead=elementwise.softplus),
    ),
    engine=engines.in_python("tract", "tract"),
)  # fmt: skip
