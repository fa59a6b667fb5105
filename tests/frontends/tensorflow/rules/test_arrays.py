"""Slicing, rearranging, scattering, sparse and ragged tensors and tables, against TensorFlow."""

import itertools

import numpy as np
import pytest

tf = pytest.importorskip("tensorflow")
ops = tf.raw_ops


def numbered(*results):
    return {f"{index:02}": y for index, y in enumerate(results)}


def test_strided_slices(agrees, normal):
    def model(x, at):
        bounds = (None, -9, -2, 1, 9)
        results = {f"{cut}": x[:, slice(*cut)] for cut in itertools.product(bounds, bounds, (2, -1))}
        return results | numbered(
            x[..., None, -1],
            x[None, 0, ..., 1:, None],
            x[at, :, at],
            x[:, at::-1],
            x[:, -at:at:-2],
            x[-1, None, at:],
            tf.slice(x, [0, 1, at], [-1, 2, -at]),
            tf.slice(x, [0, 0, 0], tf.shape(x) - 1),
        )

    agrees(model, (normal(2, 5, 3), np.int32(1)), (normal(3, 3, 4), np.int32(1)))


def test_rearranging(agrees, normal):
    def model(x):
        shape, pads = tf.shape(x), [[0, 0], [1, 2], [2, 0], [0, 1]]
        blocks = tf.space_to_batch(x, [2, 3], [[1, 1], [0, -shape[2] % 3]])
        return numbered(
            *tf.split(x, 2, -1),
            *tf.split(x, [1, -1, 2], 1),
            *tf.split(x, [shape[0], -1], 2),
            *tf.unstack(x, axis=3),
            *(tf.pad(x, pads, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
            tf.pad(x, pads, constant_values=3),
            tf.reshape(x, [shape[0], -1]),
            tf.reshape(x, [shape[0], shape[1], shape[2], 2, 2]),
            tf.reshape(x[:0], [3, 0]),
            tf.reshape(x, tf.reverse(shape, [0])),
            tf.squeeze(x[:, :1, :1], [-3]),
            tf.stack([x, x], -2),
            tf.tile(x, [2, 1, shape[0], 1]),
            tf.broadcast_to(x[0, 0, :1], shape),
            tf.broadcast_dynamic_shape(shape, [1, 4]),
            tf.size(x),
            ops.Rank(input=x),
            tf.reverse(x, [0, -2]),
            tf.roll(x, [1, -7, shape[0]], [1, 2, 1]),
            blocks,
            tf.batch_to_space(blocks, [2, 3], [[1, 0], [0, 2]]),
            tf.nn.depth_to_space(x, 2),
            tf.nn.space_to_depth(x, 2),
            tf.reverse_sequence(x, [0, 1, 3, 2], 1, 3),
            tf.zeros_like(x, tf.int32),
            tf.ones_like(x),
            tf.fill(shape[:2], x[0, 0, 0, 0]),
            tf.range(shape[1], -3, -2),
            tf.range(0.5, tf.cast(shape[2], tf.float32), 0.3),
            ops.LinSpace(start=1.0, stop=2.0, num=shape[1]),
        )

    agrees(model, normal(1, 4, 6, 4), normal(2, 6, 4, 4))


def test_gathering(agrees, normal):
    def model(x):
        ids = tf.ensure_shape(tf.argsort(x[:, :, 0, 0])[:, :2] % 3, [None, 2])
        return numbered(
            *(tf.gather(x, ids, axis=axis, batch_dims=batch) for axis, batch in [(1, 0), (1, 1), (-1, 1), (2, -1)]),
            tf.gather(x, ids[:, 0], axis=2, batch_dims=1),
            tf.gather_nd(x, [[0, 1], [1, 2]]),
            tf.gather_nd(x, ids, batch_dims=1),
            *(tf.one_hot(ids - 1, 2, 5.0, -1.0, axis) for axis in (0, 1, -1)),
            tf.where(x > 1),
            tf.boolean_mask(x, x[:, :, 0, 0] > 0),
            tf.math.invert_permutation(tf.argsort(x[0, 0, 0])),
            tf.unravel_index(ids[0] * 7, tf.shape(x)),
        )

    agrees(model, normal(2, 3, 4, 5), normal(3, 4, 3, 3))


def test_scattering_and_segments(agrees, normal):
    def model(x, ids):
        places, ordered, math = ids[:, None] % 3, tf.sort(tf.abs(ids)), tf.math
        parts = tf.dynamic_partition(x, ids % 2, 3)
        scatters = (
            tf.tensor_scatter_nd_add,
            tf.tensor_scatter_nd_sub,
            tf.tensor_scatter_nd_max,
            tf.tensor_scatter_nd_min,
        )
        return numbered(
            *(scatter(x, places, x * 2) for scatter in scatters),
            tf.tensor_scatter_nd_update(x, [[[1, 0], [0, 1]]], x[:1, :2]),
            tf.scatter_nd(places, x, [4, 2]),
            *parts,
            tf.dynamic_stitch(tf.dynamic_partition(tf.range(tf.size(ids)), ids % 2, 3), [part * 2 for part in parts]),
            *(getattr(math, f"segment_{kind}")(x, ordered) for kind in ("sum", "prod", "max", "min", "mean")),
            *(getattr(math, f"unsorted_segment_{kind}")(x, ids, 6) for kind in ("sum", "prod")),
            *(getattr(math, f"unsorted_segment_{kind}")(tf.cast(x * 9, tf.int32), ids, 6) for kind in ("max", "min")),
            *(
                getattr(tf.sparse, f"segment_{kind}")(x, places[:, 0], ordered, count)
                for kind in ("sum", "mean", "sqrt_n")
                for count in (None, 7)
            ),
            ops.Bincount(arr=ordered, size=3, weights=x[:, 0]),
            ops.Bincount(arr=ordered, size=6, weights=x[:0, 0]),
            *(
                ops.DenseBincount(
                    input=tf.stack([ordered, ordered // 2]), size=3, weights=x[:0, 0], binary_output=binary
                )
                for binary in (False, True)
            ),
        )

    agrees(model, (normal(5, 2), np.int32([4, 0, -1, 0, 4])), (normal(3, 2), np.int32([2, 2, 2])))


def test_scattering_halves(agrees):
    def model(x):
        return numbered(tf.scatter_nd([[1], [1]], x, [3, 2]), tf.math.unsorted_segment_max(x, [0, 0], 2))

    agrees(model, np.float16([[1, -2], [0.5, 4]]))


def test_sparse_and_ragged_tensors(agrees, normal):
    def model(x):
        sparse = tf.sparse.from_dense(tf.nn.relu(x - 0.7))
        lengths = tf.math.count_nonzero(x > 0.7, 1)
        ranges = tf.ragged.range(1, lengths * 2, 2)
        nested = tf.RaggedTensor.from_row_lengths(ranges, [1, 0, tf.size(lengths, tf.int64) - 1])
        by_rows = tf.RaggedTensor.from_value_rowids(
            tf.gather(x, sparse.indices[:, 1] % 2), sparse.indices[:, 0], tf.shape(x, tf.int64)[0], validate=False
        )
        decoded = [
            ops.CTCGreedyDecoder(
                inputs=tf.stack([x, -x], 1), sequence_length=[4, 2], merge_repeated=merge, blank_index=blank
            )
            for merge, blank in [(True, -1), (False, 0)]
        ]
        parts = {"indices": sparse.indices, "values": sparse.values, "dense_shape": sparse.dense_shape}
        as_sparse = by_rows.to_sparse()
        return numbered(
            tf.sparse.to_dense(sparse, 2.0),
            *ops.SparseFillEmptyRows(**parts, default_value=5.0),
            *ops.SparseReshape(input_indices=sparse.indices, input_shape=sparse.dense_shape, new_shape=[-1, 2]),
            tf.sparse.sparse_dense_matmul(sparse, x, adjoint_a=True),
            tf.sparse.sparse_dense_matmul(sparse, x, adjoint_b=True),
            tf.sparse.add(sparse, x),
            ranges.values,
            ranges.row_splits,
            nested.to_tensor(-1),
            ranges.to_tensor(shape=[9, 1]),
            tf.gather(nested, [2, 1, 2]).to_tensor(),
            by_rows.to_tensor(),
            as_sparse.indices,
            as_sparse.values,
            as_sparse.dense_shape,
            *decoded[0],
            *decoded[1],
        )

    agrees(model, normal(6, 3), normal(5, 4))


def test_sets_and_slice_updates(agrees, normal):
    def model(x):
        whole = tf.cast(x * 2, tf.int32)
        kinds = ("union", "intersection", "a-b", "b-a")
        sets = [ops.DenseToDenseSetOperation(set1=whole, set2=-whole[..., 1:], set_operation=kind) for kind in kinds]
        place = {"begin": [1, 3], "end": [2, 0], "strides": [1, -2], "shrink_axis_mask": 1}
        return numbered(*itertools.chain(*sets), ops.TensorStridedSliceUpdate(input=x, value=x[0, :2], **place))

    agrees(model, normal(2, 4, 5), normal(3, 5, 4))


def test_tables_and_strings(agrees):
    def table(keys, values, default):
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)

    weights, names = table(["é", "b7"], [0.5, 2.0], -1.0), table(np.int64([7, -3]), ["seven", "less"], "?")

    def model(words, numbers):
        texts = tf.strings.as_string(numbers)
        return numbered(
            weights.lookup(words + texts[0]),
            weights.lookup(words),
            names.lookup(numbers),
            names.size(),
            words == "b",
            tf.strings.to_number(texts),
            tf.strings.join([words, texts], "-"),
            tf.strings.regex_full_match(words, "[a-c]+"),
            tf.strings.as_string(numbers > 0),
        )

    agrees(model, (np.array(["é", "b", "cd"], object), np.int64([7, 0, -3])))
