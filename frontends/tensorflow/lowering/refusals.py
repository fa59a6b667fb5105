"""Operators that deliberately have no rule: why each is refused, and what the user can do."""

from __future__ import annotations

import re

from converter.errors import Refusal

from ..graph.nodes import Node

_CUT = "start the graph after it, with --input-tensor {name} --input-shape {name}=..."
_REASONS = {
    r".*PyFunc.*": ("it calls back into Python (py_func), and the file does not hold that code", _CUT),
    r"Decode.*|Parse.*Example.*|ParseTensor|ReadFile": (
        "ONNX has no operator for this kind of preprocessing",
        _CUT,
    ),
    r"Placeholder(V2)?": (
        "the outputs need it, and it is not an input of the signature",
        "make it one, with --input-tensor {name}",
    ),
    r"Stateless(Random|Truncated|Multinomial).*": (
        "ONNX cannot reproduce the numbers that TensorFlow derives from a seed",
        "export the model for inference, with training=False",
    ),
    r"LookupTable(Insert|Remove|Import).*": (
        "it changes a table that the outputs read, and ONNX has no tables that change",
        "fill the table before exporting, and export a signature that only reads it",
    ),
    r"(Resource)?(Sparse)?Apply.*": (
        "it is a step of an optimizer, and changes a variable that the outputs read",
        "export a signature that does not train",
    ),
    r"Unicode.*|Substr|StringLength|StringStrip": ("ONNX cannot read the characters of a string", _CUT),
    r"_SwitchN": (
        "it is what remains of a tf.switch_case after freezing",
        "convert the SavedModel or the tf.function that was frozen",
    ),
    r"Merge|Exit|Parameter": (
        "it is not part of a regular branch or loop",
        "choose tensors outside loops and branches",
    ),
}


def refuse_known(node: Node) -> None:
    for pattern, (reason, hint) in _REASONS.items():
        if re.fullmatch(pattern, node.op):
            raise Refusal(reason, hint.format(name=node.name))
