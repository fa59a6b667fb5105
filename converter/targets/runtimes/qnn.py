"""onnxruntime's provider for Qualcomm's QNN, from its `op_builder_factory.cc`. Other nodes run on the CPU."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import static_dims
from converter.opsets.tables import Results
from converter.targets.facts import has_type, is_set, names
from converter.targets.profile import Limit, Profile
from converter.targets.runtimes.web import REMOVED_ON_LOADING

_OPERATORS = names("""
    Abs Add And ArgMax ArgMin Asin Atan AveragePool BatchNormalization Cast Ceil Clip Concat Conv ConvTranspose Cos
    CumSum DepthToSpace DequantizeLinear Div Einsum Elu Equal Exp Expand Flatten Floor GRU Gather GatherElements
    GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid
    HardSwish InstanceNormalization IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax
    LpNormalization MatMul Max MaxPool Mean Min Mod Mul Neg NonZero Not Or PRelu Pad Pow QuantizeLinear RandomNormalLike
    RandomUniformLike Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize
    RoiAlign Round STFT ScatterElements ScatterND Selu Sigmoid Sign Sin Slice Softmax Softplus SpaceToDepth Split Sqrt
    Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Unsqueeze Upsample Where Xor
""")


def _reshape_to_fixed_sizes(b: Builder, node: ir.Node, x: Value, shape: Value) -> Results:
    sizes = static_dims(node.outputs[0])
    return None if sizes is None or 0 in sizes else b.Reshape(x, list(sizes))


PROFILE = Profile(
    "qnn",
    "QNN",
    newest_opset=21,
    operators=_OPERATORS | REMOVED_ON_LOADING,
    limits=(
        Limit("*", "has no float64 and no strings", has_type(ir.DataType.DOUBLE, ir.DataType.STRING)),
        Limit("Reshape", "has no allowzero", is_set("allowzero"), _reshape_to_fixed_sizes),
    ),
    falls_back=True,
    needs_fixed_sizes=True,  # with a dynamic batch it takes no node at all
)
