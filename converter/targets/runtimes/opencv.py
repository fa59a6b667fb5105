"""The DNN module of OpenCV 5.1, from running ONNX's operator tests in it. It publishes no table."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.nodes import dims_of
from converter.targets import engines, facts
from converter.targets.facts import has_type
from converter.targets.profile import Limit, Profile
from converter.targets.substitutes import elementwise, indexing, recurrent
from converter.targets.substitutes.table import in_type

_Type = ir.DataType
_MISSING = """
    Bernoulli Col2Im DeformConv GlobalLpPool ImageDecoder MaxRoiPool MeanVarianceNormalization MelWeightMatrix
    Multinomial RandomNormal RandomUniform RandomUniformLike RegexFullMatch ReverseSequence STFT StringConcat
    StringNormalizer StringSplit TfIdfVectorizer
"""


def _may_have_more_indices(node: ir.Node) -> bool:
    sizes = zip(dims_of(node.inputs[0]) or (), dims_of(node.inputs[1]) or (), strict=False)
    return not all(own == given or (isinstance(own, int) and isinstance(given, int) and own > given)
                   for own, given in sizes)  # fmt: skip


PROFILE = Profile(
    "opencv",
    "OpenCV",
    newest_opset=21,
    operators=facts.standard_operators(21, without=_MISSING),
    limits=(
        Limit("*", "has no strings", has_type(_Type.STRING)),
        Limit("Loop Scan", "gets many loops wrong"),
        Limit("GatherElements", "needs data and indices of one size", facts.has_smaller_indices,
              indexing.gather_from_first_part),
        Limit("LayerNormalization", "has no float16 here", has_type(_Type.FLOAT16),
              in_type(_Type.FLOAT, _Type.FLOAT16)),
        Limit("Pad", "cannot crop", facts.has_negative_pads, indexing.pad_by_gather),
        Limit("RNN GRU LSTM", "has only the usual activations", facts.has_other_activations, recurrent.unrolled,
              "fix the length of the sequence with --input-shape"),
        Limit("ScatterElements", "takes no more indices than the data has elements", _may_have_more_indices,
              indexing.scatter_by_tuples),
        Limit("Softmax LogSoftmax", "has no float64 here", has_type(_Type.DOUBLE), hint="a source in float32"),
        Limit("Softplus", "overflows above 88", instead=elementwise.softplus),
    ),
    inline_weights=True,
    engine=engines.in_python("OpenCV", "cv2"),
)  # fmt: skip
