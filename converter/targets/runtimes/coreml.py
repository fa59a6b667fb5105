"""onnxruntime's CoreML provider, in the ML Program format. Each node that it does not take cuts the model in two.

From the provider's `op_builder_factory.cc` and `coreml_supported_mlprogram_ops.md`.
"""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.nodes import setting
from converter.targets.facts import FIX_SIZES, has_type, is_computed, is_set, names, rank_is_not
from converter.targets.profile import Limit, Profile
from converter.targets.runtimes.web import REMOVED_ON_LOADING
from converter.targets.substitutes.images import pool_in_two_dimensions

_OPERATORS = names("""
    Add ArgMax AveragePool BatchNormalization Cast Ceil Clip Concat Conv ConvTranspose Cos DepthToSpace Div Elu Erf Exp
    Flatten Gather GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool GridSample GroupNormalization HardSigmoid
    InstanceNormalization LRN LayerNormalization LeakyRelu MatMul Max MaxPool Mul PRelu Pad Pow Range Reciprocal
    ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize Round Shape Sigmoid Sin Slice Softmax
    Softplus Split Sqrt Squeeze Sub Tanh Tile Transpose Unsqueeze com.microsoft.FusedConv com.microsoft.QuickGelu
""")


def _sets_output_size(node: ir.Node) -> bool:
    padded = any(setting(node, "output_padding", [])) or setting(node, "auto_pad").startswith("SAME")
    return padded or "output_shape" in node.attributes


PROFILE = Profile(
    "coreml",
    "CoreML",
    newest_opset=21,
    operators=_OPERATORS | REMOVED_ON_LOADING,
    limits=(
        Limit("*", "has no float64 and no strings", has_type(ir.DataType.DOUBLE, ir.DataType.STRING)),
        Limit("AveragePool MaxPool GlobalAveragePool GlobalMaxPool", "pools images only", rank_is_not(4),
              pool_in_two_dimensions),
        Limit("Conv", "has no convolution in three dimensions", rank_is_not(3, 4)),
        Limit("Conv", "needs a constant bias", is_computed(2)),
        Limit("ConvTranspose", "needs constant weights", is_computed(1, 2)),
        Limit("ConvTranspose", "takes explicit pads only", _sets_output_size),
        Limit("GatherND", "has no batch_dims", is_set("batch_dims")),
        Limit("Gemm", "needs a constant second operand", is_computed(1)),
        Limit("GridSample", "samples images only", rank_is_not(4)),
        Limit("Reshape Split", "needs constant sizes", is_computed(1), hint=FIX_SIZES),
        Limit("Slice", "needs constant bounds", is_computed(1, 2, 3, 4), hint=FIX_SIZES),
        Limit("Tile", "has no tensors above rank 5", rank_is_not(0, 1, 2, 3, 4, 5)),
    ),
    falls_back=True,
)  # fmt: skip
