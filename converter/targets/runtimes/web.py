"""onnxruntime-web 1.31 on WebGPU, from its `docs/webgpu-operators.md`. Other nodes run on the CPU, in WebAssembly."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.nodes import dims_of, setting
from converter.targets import engines
from converter.targets.facts import FIX_SIZES, has_type, names, rank_is_not
from converter.targets.profile import Limit, Profile
from converter.targets.substitutes.images import resize_by_taps

_ON_WEBGPU = names("""
    Abs Acos Acosh Add ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip Concat Conv
    ConvTranspose Cos Cosh CumSum DFT DepthToSpace DequantizeLinear Div Einsum Elu Equal Erf Exp Expand Flatten Floor
    Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample
    HardSigmoid HardSwish If InstanceNormalization LayerNormalization LeakyRelu Less LessOrEqual Log MatMul MaxPool Mul
    Neg Not Pad Pow Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ScatterND Shape Sigmoid SimplifiedLayerNormalization Sin
    Sinh Slice Softmax Split Sqrt Squeeze Sub Tan Tanh ThresholdedRelu Tile Transpose Unsqueeze Where
""")
_OF_ONNXRUNTIME = names("""
    Attention BiasAdd BiasSplitGelu FastGelu FusedConv GatherBlockQuantized Gelu GroupQueryAttention MatMulNBits
    MultiHeadAttention QuickGelu RotaryEmbedding SkipLayerNormalization SkipSimplifiedLayerNormalization
""")
# onnxruntime removes these before it assigns nodes to a provider.
REMOVED_ON_LOADING = names("Constant Dropout Identity")


def _may_shrink_with_aligned_corners(node: ir.Node) -> bool:
    if setting(node, "coordinate_transformation_mode") != "align_corners":
        return False
    sizes = zip(dims_of(node.inputs[0]) or (), dims_of(node.outputs[0]) or (), strict=False)
    grows = all(old == new or (isinstance(old, int) and isinstance(new, int) and old < new) for old, new in sizes)
    return not grows and min(setting(node, "scales") or [0]) < 1


PROFILE = Profile(
    "web",
    "WebGPU",
    newest_opset=21,  # its kernels for Conv and pooling end there
    operators=_ON_WEBGPU | REMOVED_ON_LOADING | {f"com.microsoft.{name}" for name in _OF_ONNXRUNTIME},
    limits=(
        Limit("*", "has no float64 and no strings", has_type(ir.DataType.DOUBLE, ir.DataType.STRING)),
        Limit("Conv", "has no convolution in three dimensions", rank_is_not(3, 4)),
        Limit("GridSample", "has it up to opset 19 only", lambda node: (node.version or 0) > 19, hint="--opset 19"),
        Limit(
            "Resize", "cannot shrink with aligned corners", _may_shrink_with_aligned_corners, resize_by_taps, FIX_SIZES
        ),
    ),
    falls_back=True,
    inline_weights=True,  # a page has to fetch a data file itself, and hand it over by name
    engine=engines.IN_NODE,
)
