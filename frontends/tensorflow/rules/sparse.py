"""Sparse and ragged tensors, which a graph holds as their plain parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.indices import require_in_range
from converter.ops.tensors import TO_THE_END, arange, checked_axis, filled, transposed

from .scatter import (
    binned,
    coordinates,
    flat_positions,
    members,
    one_past_largest,
    require_inside,
    scatter_nd,
    scatter_rows,
    segments,
)
from .slicing import require_indices
from .table import rule
from .tensor_utils import (
    constants,
    here,
    int64,
    product,
    require_size,
    reshape,
    sizes,
    stack,
    trailing,
)


@rule("SparseToDense")
def sparse_to_dense(
    b: Builder, indices: Value, shape: Value, values: Value, default: Value, *, validate_indices: bool = True
) -> Value:
    indices = trailing(b, indices, 2 - b.rank(indices))
    if validate_indices:
        steps = row_lengths(b, flat_positions(b, indices, sizes(b, shape)))
        b.require(b.Greater(steps, 0), f"sparse indices in order, without repeats{here(b)}")
    return scatter_nd(b, b.Expand(default, int64(b, shape)), indices, b.Expand(values, [b.dim(indices, 0)]))


@rule("SparseReshape")
def sparse_reshape(b: Builder, indices: Value, old: Value, new: Value) -> tuple[Value, Value]:
    missing = b.Div(b.ReduceProd(old), b.Max(b.Abs(b.ReduceProd(new)), 1))
    new = b.Where(b.Less(new, 0), missing, new)
    return coordinates(b, flat_positions(b, indices, sizes(b, old)), sizes(b, new), 1), new


@rule("SparseFillEmptyRows")
def fill_empty_rows(
    b: Builder, indices: Value, values: Value, shape: Value, default: Value
) -> tuple[Value, Value, Value, Value]:
    count, rank = b.shape(indices)
    height = sizes(b, shape)[0]
    require_in_range(b, b.Gather(indices, 0, axis=1), height, f"indices that lie inside the tensor{here(b)}")
    empty = b.Equal(members(b, b.Gather(indices, 0, axis=1), height), 0)
    added = b.Compress(arange(b, height), empty, axis=0)
    indices = b.Concat(indices, b.Pad(trailing(b, added, 1), [0, 0, 0, rank - 1]), axis=0)
    values = b.Concat(values, b.Expand(default, b.Shape(added)), axis=0)
    # TopK keeps equal rows in their order.
    total = b.dim(indices, 0)
    order = b.node("TopK", [b.Gather(indices, 0, axis=1), [total]], {"largest": 0}, 2)[1]
    moved_to = b.Slice(scatter_rows(b, order, order, arange(b, total)), [0], [count])
    return b.Gather(indices, order, axis=0), b.Gather(values, order, axis=0), empty, moved_to


@rule("SparseTensorDenseMatMul")
def sparse_product(
    b: Builder,
    indices: Value,
    values: Value,
    shape: Value,
    x: Value,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    rows, columns = (b.Gather(indices, int(axis), axis=1) for axis in (adjoint_a, not adjoint_a))
    terms = b.Mul(b.Gather(transposed(b, x, [1, 0] if adjoint_b else [0, 1]), columns, axis=0), trailing(b, values, 1))
    require_inside(b, indices, sizes(b, shape))
    return segments(b, terms, rows, sizes(b, shape)[adjoint_a])


@rule("SparseReorder")
def sparse_reorder(b: Builder, indices: Value, values: Value, shape: Value) -> tuple[Value, Value]:
    places = flat_positions(b, indices, sizes(b, shape))
    order = b.node("TopK", [places, [b.dim(indices, 0)]], {"largest": 0}, 2)[1]
    return b.assume_shape(b.Gather(indices, order, axis=0), b.dims(indices)), b.Gather(values, order, axis=0)


@rule("SparseReduceSum")
def sparse_sum(
    b: Builder, indices: Value, values: Value, shape: Value, axes: Value, *, keep_dims: bool = False
) -> Value:
    dims = sizes(b, shape)
    summed = {checked_axis(axis, len(dims)) for axis in constants(b, axes, "axis")}
    kept = [1 if axis in summed else size for axis, size in enumerate(dims)]
    places = b.Mul(indices, [int(axis not in summed) for axis in range(len(dims))])
    total = scatter_nd(b, filled(b, kept, 0, b.dtype(values)), places, values, "add")
    return total if keep_dims or not summed else b.Squeeze(total, sorted(summed))


def _with_dense(op_type: str) -> Callable[..., Value]:
    def combine(b: Builder, indices: Value, values: Value, shape: Value, dense: Value) -> Value:
        require_inside(b, indices, sizes(b, shape))
        if b.rank(dense):  # it broadcasts from the right
            own = b.Slice(indices, [-b.rank(dense)], [TO_THE_END], [1])
            places = flat_positions(b, b.Mod(own, b.Shape(dense)), b.shape(dense))
            dense = b.Gather(b.Reshape(dense, [-1]), places, axis=0)
        return b.node(op_type, [values, dense])[0]

    return combine


for _name in ("Add", "Mul", "Div"):
    rule(f"SparseDenseCwise{_name}")(_with_dense(_name))


@rule("SparseTensorDenseAdd")
def sparse_add(b: Builder, indices: Value, values: Value, shape: Value, x: Value) -> Value:
    return scatter_nd(b, x, indices, values, "add")


def row_splits(b: Builder, lengths: Value) -> Value:
    return b.Concat([0], b.CumSum(lengths, b.const(0)), axis=0)


def row_lengths(b: Builder, splits: Value) -> Value:
    return b.Sub(b.Slice(splits, [1], [TO_THE_END]), b.Slice(splits, [0], [-1]))


def row_places(b: Builder, splits: Value) -> tuple[Value, Value]:
    """The row of each value of a ragged tensor, and its position in that row."""
    total = b.size(b.Gather(splits, -1, axis=0))
    rows = b.CumSum(members(b, b.Slice(splits, [1], [TO_THE_END]), total), b.const(0))
    return rows, b.Sub(arange(b, total), b.Gather(splits, rows, axis=0))


@rule("RaggedRange")
def ragged_range(
    b: Builder, starts: Value, limits: Value, deltas: Value, *, Tsplits: DataType = DataType.INT64
) -> tuple[Value, Value]:
    steps = b.Div(*(b.cast(x, DataType.DOUBLE) for x in (b.Sub(limits, starts), deltas)))
    lengths = b.Reshape(b.Max(int64(b, b.Ceil(steps)), 0), [-1])
    rows, positions = row_places(b, splits := row_splits(b, lengths))
    starts, deltas = (b.Gather(b.Expand(x, b.Shape(lengths)), rows, axis=0) for x in (starts, deltas))
    return b.cast(splits, Tsplits), b.Add(starts, b.Mul(b.cast(positions, b.dtype(starts)), deltas))


@rule("RaggedGather")
def ragged_gather(b: Builder, *inputs: Value) -> tuple[Value, ...]:
    *nested, values, chosen = inputs
    if b.rank(chosen) != 1:
        raise Refusal("only a vector of indices is supported")
    require_indices(b, chosen)
    results = []
    for given in nested:
        splits = int64(b, given)
        gathered = row_splits(b, b.Gather(row_lengths(b, splits), chosen, axis=0))
        rows, positions = row_places(b, gathered)
        chosen = b.Add(b.Gather(b.Gather(splits, chosen, axis=0), rows, axis=0), positions)
        results.append(b.cast(gathered, b.dtype(given)))
    return (*results, b.Gather(values, chosen, axis=0))


def _coordinates(b: Builder, nested: Sequence[Value]) -> tuple[Value, list[Int]]:
    """The coordinates of each value of a ragged tensor, and the shape that holds them all."""
    dims = [b.dim(nested[0], 0) - 1]
    path = [arange(b, dims[0])]
    for splits in nested:
        rows, positions = row_places(b, splits)
        path = [*(b.Gather(axis, rows, axis=0) for axis in path), positions]
        dims.append(one_past_largest(b, positions))
    return stack(b, path), dims


@rule("RaggedTensorToSparse")
def ragged_to_sparse(b: Builder, *inputs: Value) -> tuple[Value, Value, Value]:
    *nested, values = inputs
    nested = [int64(b, splits) for splits in nested]
    count, *inner = b.shape(values)
    for size in inner:
        nested.append(b.Mul(arange(b, count + 1), b.const(size)))
        count *= size
    indices, dims = _coordinates(b, nested)
    return indices, reshape(b, values, [count]), b.const([*dims[: len(inputs)], *inner], DataType.INT64)


@rule("RaggedTensorToTensor")
def ragged_to_dense(
    b: Builder, shape: Value, values: Value, default: Value, *partitions: Value, row_partition_types: Sequence[str]
) -> Value:
    nested: list[Value] = []
    rows: Int = 0
    for kind, partition in zip(row_partition_types, partitions, strict=True):
        if kind == "FIRST_DIM_SIZE":
            rows = b.size(partition)
        else:
            nested.append(int64(b, partition) if kind == "ROW_SPLITS" else row_splits(b, members(b, partition, rows)))
            rows = b.size(b.Gather(nested[-1], -1, axis=0))
    indices, dims = _coordinates(b, nested)
    dims += b.shape(values)[1:]
    stated = sizes(b, shape) if b.rank(shape) else [-1] * len(dims)
    wanted = [_unless_negative(b, size, own) for size, own in zip(stated, dims, strict=True)]
    ragged = len(nested) + 1
    for size, own in zip(wanted[ragged:], dims[ragged:], strict=True):
        require_size(b, size, own, f"a shape that keeps the sizes of the dense axes{here(b)}")
    kept = b.Less(indices, b.const(wanted[:ragged]))
    kept = b.Equal(b.ReduceSum(int64(b, kept), [1], keepdims=0), ragged)
    places = b.Compress(flat_positions(b, indices, wanted[:ragged]), kept, axis=0)
    blank = b.Expand(default, [product(wanted[:ragged]), *wanted[ragged:]])
    dense = scatter_rows(b, blank, places, b.Compress(values, kept, axis=0))
    return reshape(b, dense, wanted)


def _unless_negative(b: Builder, size: Int, otherwise: Int) -> Int:
    if isinstance(size, int):
        return otherwise if size < 0 else size
    return size if size.symbol else b.size(b.Where(b.Less(size.vector, 0), b.const([otherwise]), size.vector))


def _binned_by_row(
    b: Builder, rows: Value, count: Int, ids: Value, size: Value, weights: Value, binary_output: bool
) -> Value:
    require_indices(b, ids)
    ids, bins = int64(b, ids), b.size(size)
    places = b.Where(b.Less(ids, b.const(bins)), b.Add(b.Mul(rows, b.const(bins)), ids), -1)
    weights = filled(b, [0], 0, b.dtype(weights)) if binary_output else weights
    counts = reshape(b, binned(b, places, b.const(count * bins), weights), [count, bins])
    return b.Min(counts, 1) if binary_output else counts


@rule("RaggedBincount")
def ragged_bincount(
    b: Builder, splits: Value, ids: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    return _binned_by_row(b, row_places(b, splits)[0], b.dim(splits, 0) - 1, ids, size, weights, binary_output)


@rule("SparseBincount")
def sparse_bincount(
    b: Builder, indices: Value, ids: Value, shape: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    height, *others = sizes(b, shape)
    if not others:
        return b.Squeeze(_binned_by_row(b, b.const(0), 1, ids, size, weights, binary_output), [0])
    return _binned_by_row(b, b.Gather(indices, 0, axis=1), height, ids, size, weights, binary_output)


@rule("CTCGreedyDecoder")
def greedy_decode(
    b: Builder, logits: Value, lengths: Value, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Value, Value, Value, Value]:
    steps, _, classes = b.shape(logits)
    logits = transposed(b, logits, [1, 0, 2])
    best = b.ArgMax(logits, axis=2, keepdims=0)
    running = b.Less(arange(b, steps), trailing(b, int64(b, lengths), 1))
    kept = b.And(running, b.Not(b.Equal(best, b.const(blank_index + classes if blank_index < 0 else blank_index))))
    if merge_repeated:
        kept = b.And(kept, b.Not(b.Equal(best, b.Pad(b.Slice(best, [0], [-1], [1]), [0, 1, 0, 0], -1))))
    cost = b.Neg(b.ReduceSum(b.Where(running, b.ReduceMax(logits, [2], keepdims=0), 0), [1]))
    return *_compacted(b, best, kept), cost


def _compacted(b: Builder, x: Value, kept: Value) -> tuple[Value, Value, Value]:
    """A sparse tensor of the kept elements, moved to the start of the last axis."""
    places, last = transposed(b, b.NonZero(kept), [1, 0]), b.rank(x) - 1
    positions = b.GatherND(b.CumSum(int64(b, kept), b.const(last), exclusive=1), places)
    indices = b.Concat(b.Slice(places, [0], [last], [1]), trailing(b, positions, 1), axis=1)
    return indices, b.GatherND(x, places), b.const([*b.shape(x)[:last], one_past_largest(b, positions)])


@rule("DenseToDenseSetOperation")
def set_operation(b: Builder, first: Value, second: Value, *, set_operation: str) -> tuple[Value, Value, Value]:
    """The sets lie along the last axis."""
    both = b.Concat(first, second, axis=-1)
    ordered = b.assume_shape(b.node("TopK", [both, [b.dim(both, -1)]], {"largest": 0}, 2)[0], b.dims(both))

    def among(others: Value, mask: Value | bool = True) -> Value:
        matches = b.And(b.Equal(trailing(b, ordered, 1), b.Unsqueeze(others, [-2])), mask)
        return b.Greater(b.ReduceSum(int64(b, matches), [b.rank(ordered)], keepdims=0), 0)

    in_first, in_second, order = among(first), among(second), arange(b, b.dim(both, -1))
    wanted = {
        "union": b.Or(in_first, in_second),
        "intersection": b.And(in_first, in_second),
        "a-b": b.Not(in_second),
        "b-a": b.Not(in_first),
    }[set_operation.lower()]
    return _compacted(b, ordered, b.And(wanted, b.Not(among(ordered, b.Less(order, trailing(b, order, 1))))))
