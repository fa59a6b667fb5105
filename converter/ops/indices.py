"""Run-time checks on indices that a source rejects, and that ONNX would count from the end or ignore.

An index past the end needs no check before a Gather or a Scatter, since onnxruntime stops there by itself.
"""

from __future__ import annotations

import functools

from onnx_ir import DataType

from converter.ir import symbols
from converter.ir.builder import Builder, Value
from converter.ir.shapes.tracking import contents
from converter.ir.sizes import Int
from converter.ir.weights import array_of

_DEEPEST_PROOF = 24  # nodes
_ASSUMED = "convert.not_negative"
_ALL = slice(None)
_NONE = slice(0)
_FIRST = slice(1)
_MOVES = "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Compress Trilu"
_PICKS = "Gather GatherElements GatherND TopK Unique ReduceMax ReduceMin"
# An operator's first result is not negative if these of its inputs are not.
_DEPENDS_ON = {
    **dict.fromkeys(["Shape", "Size", "ArgMax", "ArgMin", "NonZero", "NonMaxSuppression", "Abs", "Relu"], _NONE),
    **dict.fromkeys([*_MOVES.split(), *_PICKS.split(), "Cast", "CumSum", "ReduceSum"], _FIRST),
    **dict.fromkeys(["Add", "Mul", "Div", "Min", "Concat"], _ALL),
    "Where": slice(1, None),
    "Range": slice(0, None, 2),  # the start and the step
}
_POSITIONS_FOLLOW = ("TopK", "Unique", "MaxPool")  # their other results are positions or counts


def require_not_negative(b: Builder, indices: Value, text: str) -> None:
    """Make the model stop if an index is negative. Adds nothing if the graph shows that none is."""
    if not never_negative(indices):
        b.require(b.Not(b.Less(indices, 0)), text)


def require_in_range(b: Builder, indices: Value, size: Int, text: str) -> None:
    """Make the model stop unless `0 <= index < size`. For indices that reach no Gather or Scatter."""
    inside = b.Less(b.cast(indices, DataType.INT64), b.const(size))
    b.require(inside if never_negative(indices) else b.And(inside, b.Not(b.Less(indices, 0))), text)


def assume_not_negative(x: Value) -> None:
    """Record what the caller has proven in another way, as of a loop's counter."""
    x.meta[_ASSUMED] = True


def never_negative(x: Value) -> bool:
    """Whether the nodes that make this tensor prove that no element is negative. Sums are taken not to overflow."""

    @functools.cache
    def proven(x: Value | None, depth: int) -> bool:
        if x is None or x.dtype is None or x.dtype.is_floating_point():
            return False
        if x.dtype == DataType.BOOL or x.dtype.name.startswith("UINT") or x.meta.get(_ASSUMED):
            return True
        if (known := array_of(x)) is not None:
            return bool((known >= 0).all())
        if (sizes := contents(x)) and all(size is not None and symbols.never_negative(size) for size in sizes):
            return True
        node = x.producer()
        if node is None or node.domain or depth == _DEEPEST_PROOF:
            return False
        if node.op_type in _POSITIONS_FOLLOW and x.index():
            return True
        if node.op_type == "Max":
            return any(proven(operand, depth + 1) for operand in node.inputs)
        if node.op_type == "Clip":
            lowest, highest = (*node.inputs, None, None)[1:3]
            return proven(lowest, depth + 1) and (highest is None or proven(highest, depth + 1))
        if node.op_type == "Mod":  # the result has the divisor's sign, or with `fmod` the dividend's
            return proven(node.inputs[0 if node.attributes.get_int("fmod") else 1], depth + 1)
        if node.op_type == "Cast" and x.dtype.itemsize < DataType.INT32.itemsize:
            return False
        needed = _DEPENDS_ON.get(node.op_type)
        return needed is not None and all(proven(operand, depth + 1) for operand in node.inputs[needed])

    return proven(x, 0)
