"""Scattering, the reductions that it gained in opsets 16 and 18, and Col2Im."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.opsets.tables import Results, down, rebuilt, up


@up(11)("Scatter")
def renamed(b: Builder, node: ir.Node, *inputs: Value) -> Results:
    return b.ScatterElements(*inputs, **node.attributes)


@down(29)("ScatterElements", "ScatterND")
def with_older_indices(b: Builder, node: ir.Node, x: Value, indices: Value, updates: Value) -> Results:
    if setting(node, "reduction") == "mean":
        raise Refusal(f"opset {b.opset} has no reduction='mean'")
    if node.op_type == "ScatterElements":
        return None
    if b.dim(indices, -1) != 0:
        return rebuilt(b, node, [x, b.cast(indices, ir.DataType.INT64), updates])
    # An empty index means the whole tensor, which is index 0 along a new axis.
    zeros = b.Expand(b.const(0), [*b.shape(indices)[:-1], 1])
    return b.Squeeze(rebuilt(b, node, [b.Unsqueeze(x, [0]), zeros, updates])[0], [0])


@down(18)("ScatterElements", "ScatterND")
@down(16)("ScatterElements", "ScatterND")
def without_reduction(b: Builder, node: ir.Node, x: Value, indices: Value, updates: Value) -> Results:
    reduction = setting(node, "reduction")
    if reduction not in (("max", "min") if b.opset >= 16 else ("add", "mul")):
        return None
    # Number the rows and gather from those numbers. This turns either kind of index into a flat row number.
    is_nd = node.op_type == "ScatterND"
    indexed = int(b.dim(indices, -1)) if is_nd else b.rank(x)
    sizes = b.shape(x)[:indexed]
    numbers = b.Reshape(b.Range(0, math.prod(sizes), 1), sizes)
    rows = b.GatherND(numbers, indices) if is_nd else b.GatherElements(numbers, indices, axis=setting(node, "axis"))
    dtype = ir.DataType.INT32 if b.dtype(x) == ir.DataType.BOOL else b.dtype(x)
    table, updates = b.Flatten(x, axis=indexed), b.Flatten(updates, axis=b.rank(indices) - is_nd)
    table = _reduced_into(b, reduction.title(), b.cast(table, dtype), b.Reshape(rows, [-1]), b.cast(updates, dtype))
    return b.Reshape(b.cast(table, b.dtype(x)), b.Shape(x))


def _reduced_into(b: Builder, op_type: str, table: Value, rows: Value, updates: Value) -> Value:
    """Scatter with a reduction.

    Sort the updates by row, combine each row's with a prefix scan, then write each row once.
    """
    count = b.dim(rows, 0)
    rows, order = b.node("TopK", [rows, [count]], {"largest": 0}, 2)
    places = b.Range(0, count, 1)

    def double_the_reach(_: Value, values: Value, reach: Value) -> list[Value]:
        earlier = b.Max(b.Sub(places, reach), 0)
        joined = b.And(b.GreaterOrEqual(places, reach), b.Equal(b.Gather(rows, earlier), rows))
        combined = b.node(op_type, [values, b.Gather(values, earlier)])[0]
        reach = b.Add(reach, reach)
        return [b.Less(reach, count), b.Where(b.Unsqueeze(joined, [1]), combined, values), reach]

    values, _ = b.loop(None, True, [b.Gather(updates, order), b.const(1)], double_the_reach)
    following = b.Gather(b.Concat(rows, [-1], axis=0), b.Add(places, 1))
    rows, values = (b.Compress(x, b.Not(b.Equal(rows, following)), axis=0) for x in (rows, values))
    return b.ScatterND(table, b.Unsqueeze(rows, [1]), b.node(op_type, [b.Gather(table, rows), values])[0])


@down(18)("Col2Im")
def columns_to_image(b: Builder, node: ir.Node, x: Value, image_shape: Value, block_shape: Value) -> Results:
    """Each element is added at its place in the padded image."""
    rank = int(b.dim(image_shape, 0))
    image, block = ([b.size(b.Gather(sizes, [axis])) for axis in range(rank)] for sizes in (image_shape, block_shape))
    pads, strides = setting(node, "pads", [0] * 2 * rank), setting(node, "strides", [1] * rank)
    padded = [size + pads[axis] + pads[rank + axis] for axis, size in enumerate(image)]
    places = b.const(0)
    for axis, dilation in enumerate(setting(node, "dilations", [1] * rank)):
        reach = (block[axis] - 1) * dilation + 1
        within = b.Reshape(b.Range(0, reach, dilation), [-1] + [1] * (2 * rank - 1 - axis))
        starts = b.Reshape(b.Range(0, padded[axis] - reach + 1, strides[axis]), [-1] + [1] * (rank - 1 - axis))
        places = b.Add(b.Mul(places, padded[axis]), b.Add(within, starts))
    leading = [b.dim(x, 0), b.dim(x, 1) // math.prod(block)]
    columns = b.Reshape(x, [*leading, -1])
    zeros = b.Expand(np.zeros((), b.dtype(x).numpy()), [*leading, math.prod(padded)])
    places = b.Expand(b.Reshape(places, [-1]), b.Shape(columns))
    summed = b.Reshape(b.ScatterElements(zeros, places, columns, axis=2, reduction="add"), [*leading, *padded])
    ends = [size + pad for size, pad in zip(image, pads, strict=False)]
    return b.Slice(summed, pads[:rank], ends, list(range(2, 2 + rank))) if any(pads) else summed
