"""Operators that take the same inputs and options as one of TensorFlow's, and mean the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder

from ..model import Operator
from .table import apply_tensorflow, rule

_SAME_NAME = (
    "Abs Add AddN ArgMax ArgMin Atan2 BitwiseXor BroadcastArgs BroadcastTo Bucketize Ceil ComplexAbs Cos Cumsum "
    "DepthToSpace Div Elu Equal Exp ExpandDims Fill Floor FloorDiv FloorMod GatherNd Greater GreaterEqual Imag "
    "LeakyRelu Less LessEqual Log LogSoftmax LogicalAnd LogicalNot LogicalOr MatrixDiag MatrixSetDiag Maximum Mean "
    "Minimum MirrorPad Mul Multinomial Neg NotEqual OneHot Pack Pad Range Rank Real Relu Relu6 ResizeBilinear "
    "ResizeNearestNeighbor ReverseSequence ReverseV2 RightShift Round Rsqrt ScatterNd SegmentSum Select SelectV2 Sign "
    "Sin Slice SpaceToDepth SparseToDense Split SplitV Sqrt Square SquaredDifference Squeeze Sub Sum Tanh Tile "
    "Transpose Unique Unpack Where ZerosLike"
)
_RENAMED = {
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "DENSIFY": "Identity",  # the reader expands sparse weights
    "DEQUANTIZE": "Identity",  # the walk dequantizes inputs, and gives results their type
    "FAKE_QUANT": "FakeQuantWithMinMaxArgs",
    "LOCAL_RESPONSE_NORMALIZATION": "LRN",
    "LOGISTIC": "Sigmoid",
    "PADV2": "PadV2",
    "QUANTIZE": "Identity",
    "REDUCE_ALL": "All",
    "REDUCE_ANY": "Any",
    "REDUCE_MAX": "Max",
    "REDUCE_MIN": "Min",
    "REDUCE_PROD": "Prod",
    "RFFT2D": "RFFT2D",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
    "TOPK_V2": "TopKV2",
    # Custom operators that come with the interpreter.
    "AudioSpectrogram": "AudioSpectrogram",
    "Mfcc": "Mfcc",
}
# TensorFlow's rule needs the result's type, under this name.
_TYPED = {
    "BITCAST": ("Bitcast", "type"),
    "CAST": ("Cast", "DstT"),
    "RANDOM_STANDARD_NORMAL": ("RandomStandardNormal", "dtype"),
    "RANDOM_UNIFORM": ("RandomUniform", "dtype"),
    "SHAPE": ("Shape", "out_type"),
}


def _capitals(name: str) -> str:
    """`ReverseV2` becomes `REVERSE_V2`."""
    return "".join(f"_{letter}" if letter.isupper() else letter for letter in name)[1:].upper()


def _same_as(name: str, type_attribute: str | None = None) -> Callable[..., Any]:
    def lower(b: Builder, *inputs: Any, operator: Operator, **options: Any) -> Any:
        if not inputs:
            raise Refusal("it has no inputs")
        typed = {type_attribute: operator.outputs[0].dtype} if type_attribute else {}
        return apply_tensorflow(b, name, inputs, options | typed)

    return lower


for _builtin, _name in ({_capitals(name): name for name in _SAME_NAME.split()} | _RENAMED).items():
    rule(_builtin)(_same_as(_name))
for _builtin, _typed in _TYPED.items():
    rule(_builtin)(_same_as(*_typed))
