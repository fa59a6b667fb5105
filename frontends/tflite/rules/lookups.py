"""Looking up rows of a table."""

from __future__ import annotations

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.nodes import is_op, setting
from converter.ir.weights import weight_of

from ...tensorflow.rules.scatter import flat_positions, members, segments
from ...tensorflow.rules.slicing import require_indices
from ...tensorflow.rules.tensor_utils import product, reshape, sizes, trailing
from .table import rule


@rule("EMBEDDING_LOOKUP")
def embedding(b: Builder, ids: Value, table: Value) -> Value:
    """Of a quantized table, only the rows that are looked up become floats."""
    require_indices(b, ids)
    node = table.producer()
    stored = weight_of(node.inputs[0]) if node is not None and is_op(node, "DequantizeLinear") else None
    if node is None or stored is None or stored.dtype.bitwidth < 8 or b.rank(ids) != 1:
        return b.Gather(table, ids, axis=0)
    axis, block_size = setting(node, "axis"), setting(node, "block_size")
    rows, *parameters = (
        b.Gather(x, ids, axis=0) if x is node.inputs[0] or (b.rank(x) and (axis == 0 or block_size)) else x
        for x in node.inputs
        if x is not None
    )
    return b.DequantizeLinear(rows, *parameters, axis=axis, block_size=block_size or None)


@rule("EMBEDDING_LOOKUP_SPARSE")
def sparse_embedding(
    b: Builder,
    ids: Value,
    indices: Value,
    shape: Value,
    weights: Value,
    table: Value,
    *,
    combiner: str = "SUM",
) -> Value:
    """`ids` and `weights` are the values of a sparse tensor. Their rows are combined along its last axis."""
    require_indices(b, ids)
    dims, row = sizes(b, shape)[:-1], b.shape(table)[1:]
    groups, count = flat_positions(b, b.Slice(indices, [0], [-1], [1]), dims), product(dims)
    totals = segments(b, b.Mul(b.Gather(table, ids, axis=0), trailing(b, weights, len(row))), groups, count)
    if combiner != "SUM":
        root = {"MEAN": False, "SQRTN": True}[combiner]
        divisor = segments(b, b.Mul(weights, weights) if root else weights, groups, count)
        divisor = b.Where(b.Equal(members(b, groups, count), 0), 1, b.Sqrt(divisor) if root else divisor)
        totals = b.Div(totals, trailing(b, divisor, len(row)))
    return reshape(b, totals, [*dims, *row])


@rule("HASHTABLE_LOOKUP")
def lookup(b: Builder, wanted: Value, keys: Value, table: Value) -> list[Value]:
    """The row of each key, and whether it was found. A missing key gives zeros."""
    matches = b.cast(b.Equal(trailing(b, wanted, 1), keys), DataType.INT32)
    found = b.cast(b.ReduceMax(matches, [1], keepdims=0), DataType.BOOL)
    rows = b.Gather(table, b.ArgMax(matches, axis=1, keepdims=0), axis=0)
    blank = b.const(b"" if b.dtype(table) == DataType.STRING else 0, b.dtype(table))
    return [b.Where(trailing(b, found, b.rank(table) - 1), rows, blank), found]
