"""OpenVINO 2026.5, from its table of ONNX operators and from running ONNX's operator tests on its CPU device."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import dims_of, is_op, setting
from converter.ops.tensors import transposed
from converter.opsets.tables import Results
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


def _sorts(node: ir.Node) -> bool:
    """Frameworks promise the order of equal elements only for a whole sort."""
    before, after = dims_of(node.inputs[0]), dims_of(node.outputs[0])
    return facts.uses_output(1)(node) and before is not None and before == after


def _starts_empty(node: ir.Node) -> bool:
    return any(x is not None and x.const_value is not None and 0 in (dims_of(x) or ()) for x in node.inputs[2:])


def _along_second_axis(b: Builder, node: ir.Node, x: Value, length: Value | None = None, *others: Value) -> Results:
    if (axis := setting(node, "axis", -2)) is None or setting(node, "onesided"):
        return None
    order = list(range(b.rank(x)))
    order[1], order[axis] = order[axis], order[1]
    spectrum = b.DFT(transposed(b, x, order), length, axis=1, inverse=setting(node, "inverse"))
    return transposed(b, spectrum, order)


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
        Limit("DFT", "transforms the second axis only, and wholly",
              lambda node: setting(node, "axis", -2) != 1 or setting(node, "onesided"), _along_second_axis),
        Limit("GatherElements", "needs data and indices of one size", facts.has_smaller_indices,
              indexing.gather_from_first_part),
        Limit("GridSample", "samples images only", rank_is_not(4)),
        Limit("Loop", "takes an empty list for a scalar", _starts_empty, hint=FIX_SIZES),
        Limit("Pad", "cannot wrap", is_one_of("mode", "wrap"), indexing.pad_by_gather),
        Limit("Resize", "computes this filter wrongly", _has_other_filter, images.resize_by_taps, FIX_SIZES),
        Limit("Resize", "ignores axes and the aspect ratio", facts.resizes_chosen_axes, images.resize_all_axes),
        Limit("RNN GRU LSTM", "has only the usual activations", facts.has_other_activations, recurrent.as_scan),
        Limit("LSTM", "gets the last states of short sequences wrong",
              lambda node: is_given(4)(node) and facts.uses_output(1, 2)(node), recurrent.as_scan),
        Limit("LSTM", "ignores peepholes", is_given(7), recurrent.as_scan),
        Limit("TopK", "puts equal elements in any order", _sorts, indexing.stable_sort, wraps=True),
        Limit("Unique", "always sorts if only the values are used",
              lambda node: len(node.outputs) == 1 and not setting(node, "sorted")),
    ),
    notes={
        _Type.DOUBLE: "OpenVINO computes float64 in float32",
        _Type.INT32: "OpenVINO divides integers exactly up to 2**24 only",
        _Type.INT64: "OpenVINO holds int64 in 32 bits, and divides it exactly up to 2**24 only",
    },
    engine=engines.in_python("OpenVINO", "openvino"),
)  # fmt: skip
