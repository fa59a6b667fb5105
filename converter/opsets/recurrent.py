"""Recurrent layers. Opset 14 added the batch-first layout."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.opsets.tables import Results, down, rebuilt

# The input, and the first hidden and cell states.
_WITH_BATCH_AXIS = (0, 5, 6)


@down(14)("RNN", "GRU", "LSTM")
def time_first(b: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    if not setting(node, "layout"):
        return None
    swapped = [x and b.Transpose(x, perm=[1, 0, 2]) if at in _WITH_BATCH_AXIS else x for at, x in enumerate(inputs)]
    steps, *states = rebuilt(b, node, swapped, layout=None)
    return [b.Transpose(steps, perm=[2, 0, 1, 3]), *(b.Transpose(state, perm=[1, 0, 2]) for state in states)]
