"""OpenVINO 2026.5, from its table of ONNX operators and from running ONNX's operator tests on its CPU device."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.nodes import is_op, setting
from converter.targets import engines, facts
from converter.targets.facts import FIX_SIZES, has_type, is_given, is_one_of, rank_is_not
from converter.targets.profile import Limit, Profile
from converter.targets.substitutes import elementwise, images, indexing, recurrent

_Type = ir.DataType
_MISSING = "Det ImageDecoder MelWeightMatrix RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer"


def _may_pass_32_bits(value: ir.Value) -> bool:
    """Whether this is an int64 input of the model, or is computed from one in int64."""

    def sources(x: ir.Value) -> bool | list[ir.Value]:
        if x.dtype != _Type.INT64 or (node := x.producer()) is None:
            return x.dtype == _Type.INT64 and x.const_value is None and x.graph is not None and bool(x.name)
        if is_op(node, "Shape", "Size", "ArgMax", "ArgMin", "NonZero", "CumSum", "ReduceSum"):
            return False  # sizes, positions, and counts such as that of a mask
        return [operand for operand in node.inputs[: 1 if node.op_type.startswith("Gather") else None] if operand]

    return facts.traced(value, "convert.may_pass_32_bits", sources)


def _has_other_filter(node: ir.Node) -> bool:
    unusual = setting(node, "coordinate_transformation_mode") in ("tf_crop_and_resize", "half_pixel_symmetric")
    return unusual or bool(setting(node, "antialias", 0) or setting(node, "exclude_outside", 0))


PROFILE = Profile(
    "openvino",
    "OpenVINO",
    oldest_opset=7,
    newest_opset=23,
    operators=facts.standard_operators(23, without=_MISSING),
    limits=(
        Limit("*", "computes nothing on strings", has_type(_Type.STRING)),
        Limit("*", "needs to know every rank", facts.has_unknown_rank, hint=FIX_SIZES),
        Limit("Div Mod", "holds int64 in 32 bits, so it divides large inputs wrongly",
              lambda node: any(x is not None and _may_pass_32_bits(x) for x in node.inputs),
              hint="--input-type NAME=int32, if the input stays below 2**24"),
        Limit("Add Sub Mul", "saturates short integers", has_type(_Type.INT8, _Type.UINT8, _Type.INT16, _Type.UINT16),
              elementwise.wrapping_around),
        Limit("Col2Im", "folds images only", lambda node: len(setting(node, "block_shape") or ()) != 2, images.col2im),
        Limit("GatherElements", "needs data and indices of one size", facts.has_smaller_indices,
              indexing.gather_from_first_part),
        Limit("GridSample", "samples images only", rank_is_not(4)),
        Limit("Pad", "cannot wrap", is_one_of("mode", "wrap"), indexing.pad_by_gather),
        Limit("Resize", "ignores axes and the aspect ratio",
              lambda node: {"axes", "keep_aspect_ratio_policy"} & set(node.attributes), images.resize_all_axes),
        Limit("Resize", "computes this filter wrongly", _has_other_filter, images.resize_by_taps, FIX_SIZES),
        Limit("RNN GRU LSTM", "has only the usual activations", facts.has_other_activations, recurrent.as_scan),
        Limit("LSTM", "ignores peepholes", is_given(7), recurrent.as_scan),
    ),
    notes={
        _Type.DOUBLE: "OpenVINO computes float64 in float32",
        _Type.INT64: "OpenVINO holds int64 in 32 bits, and its integer arithmetic is exact up to 2**24",
    },
    engine=engines.in_python("OpenVINO", "openvino"),
)  # fmt: skip
