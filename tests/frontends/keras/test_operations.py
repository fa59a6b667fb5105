"""Operations that a functional model records: `keras.ops` in Keras 3, and TensorFlow's functions in Keras 2."""

import operator

import numpy as np
import pytest

import converter
from tests.frontends.keras.models import assert_cases, normal

UNARY = """exp sin cos tan sinh cosh tanh arctan arcsinh erf erfc expm1 exp2 cbrt floor ceil trunc round abs negative
    sign signbit square reciprocal isnan isinf isfinite deg2rad rad2deg logical_not copy stop_gradient ravel transpose
    tril triu zeros_like ones_like nan_to_num sort argsort flip relu relu6 sigmoid softplus softsign silu gelu selu elu
    celu glu leaky_relu hard_sigmoid hard_silu hard_tanh log_sigmoid squareplus sparsemax softmax log_softmax
    normalize"""
OF_FRACTIONS = "log log2 log10 log1p sqrt rsqrt arcsin arccos arctanh"
BINARY = """add subtract multiply divide divide_no_nan maximum minimum equal not_equal less less_equal greater
    greater_equal floor_divide mod fmod arctan2 hypot logaddexp copysign logical_and logical_or logical_xor"""
REDUCTIONS = "sum prod mean max min var std logsumexp any all argmax argmin count_nonzero cumsum norm"


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_keras_operations(keras, suffix):
    ops = keras.ops

    def whole(x):
        return ops.cast(x * 3, "int32")

    cases = {
        "power": lambda x, y: ops.abs(x) ** y + 2**x,
        "reflected": lambda x, y: 1 - x / np.float32([1, 2, 3, 4]),
        "integers": lambda x, y: [whole(x) // 2, whole(x) % 2, whole(x) / 2, whole(x) * 0.5, ops.sum(x > 0, 1)],
        "magnitude": lambda x, y: ops.fabs(whole(x)),
        "all_axes": lambda x, y: [ops.softmax(x, None), ops.log_softmax(x, None)],
        "clip": lambda x, y: ops.clip(x, -0.5, 1),
        "rounded": lambda x, y: ops.round(x, 1),
        "where": lambda x, y: ops.where(x > y, x, 0),
        "moments": lambda x, y: ops.moments(x, [1, 2]),
        "top": lambda x, y: ops.top_k(x, 2),
        "matmul": lambda x, y: x @ ops.swapaxes(y, 1, 2),
        "dot": lambda x, y: ops.dot(x, normal(2, 4, 3)),
        "einsum": lambda x, y: ops.einsum("bij,bkj->bik", x, y),
        "tensordot": lambda x, y: ops.tensordot(x, normal(4, 3, 2), [[1, 2], [1, 0]]),
        "items": lambda x, y: [x[:, -1], x[..., None, 1::2], x[:, ::-1, 2], x[None, 0, :2], x[:, 2:0:-1]],
        "reshape": lambda x, y: ops.reshape(x, (-1, 2)),
        "squeeze": lambda x, y: ops.squeeze(ops.expand_dims(x, 1), 1),
        "moveaxis": lambda x, y: ops.moveaxis(x, [0, 1], [-1, 0]),
        "stack": lambda x, y: ops.stack([x, y], -1),
        "split": lambda x, y: [*ops.split(x, 2, -1), *ops.split(x, [1, 3], 2), *ops.unstack(x, axis=2)],
        "tile": lambda x, y: ops.tile(x, (2, 1)),
        "repeat": lambda x, y: [ops.repeat(x, 2, 1), ops.repeat(x, [1, 0, 2, 1], 2)],
        "roll": lambda x, y: [ops.roll(x, 1, 1), ops.roll(x, -5)],
        "pad": lambda x, y: [
            ops.pad(x, [[0, 0], [1, 2], [2, 0]], mode) for mode in ("constant", "reflect", "symmetric")
        ],
        "pad_value": lambda x, y: ops.pad(x, [[0, 0], [1, 2], [2, 0]], constant_values=2.0),
        "take": lambda x, y: ops.take(x, [2, 0], 2),
        "along": lambda x, y: ops.take_along_axis(x, ops.argmax(y, 2, keepdims=True), 2),
        "one_hot": lambda x, y: ops.one_hot(ops.argmax(x, 1), 3, axis=1),
        "full": lambda x, y: ops.full_like(x, 3),
        "layer_norm": lambda x, y: ops.layer_normalization(x, normal(4), axis=-1),
        "rms_norm": lambda x, y: ops.rms_normalization(x, axis=1),
        "batch_norm": lambda x, y: ops.batch_normalization(x, normal(4), np.float32([1, 2, 3, 4]), -1),
        "attention": lambda x, y: ops.dot_product_attention(
            x[:, :, None], y[:, :, None], y[:, :, None], is_causal=True
        ),
    }
    if suffix == ".keras":
        cases |= {name: lambda x, y, name=name: getattr(ops, name)(x) for name in UNARY.split()}
        cases |= {name: lambda x, y, name=name: getattr(ops, name)(ops.sigmoid(x)) for name in OF_FRACTIONS.split()}
        cases |= {name: lambda x, y, name=name: getattr(ops, name)(x, y) for name in BINARY.split()}
        cases |= {name: lambda x, y, name=name: getattr(ops, name)(x, axis=1) for name in REDUCTIONS.split()}
    assert_cases(keras, cases, normal(2, 3, 4), normal(2, 3, 4, seed=1), suffix=suffix)


def test_tensorflow_functions(keras2):
    tf = pytest.importorskip("tensorflow")
    unary = "exp sin tanh sigmoid softplus erf floor round abs negative sign square log_sigmoid l2_normalize"
    binary = "add subtract multiply divide maximum minimum less floordiv floormod squared_difference"
    reductions = "sum prod mean max min variance std logsumexp"
    cases = {name: lambda x, y, name=name: getattr(tf.math, name)(x) for name in unary.split()}
    cases |= {name: lambda x, y, name=name: getattr(tf.math, name)(x, y) for name in binary.split()}
    cases |= {
        name: lambda x, y, name=name: getattr(tf.math, f"reduce_{name}")(x, [1, 2], True) for name in reductions.split()
    }
    cases |= {
        name: lambda x, y, name=name: getattr(tf.nn, name)(x)
        for name in ["relu", "relu6", "gelu", "softmax", "leaky_relu"]
    }
    cases |= {
        "operators": lambda x, y: [
            2 - x,
            x + y,
            x * [1.0, 2, 3, 4],
            x**2,
            -x,
            x // 2,
            x % 2,
            tf.equal(tf.round(x), tf.round(y)),
            tf.not_equal(tf.round(x), 1),
            (x > 0) & (y > 0),
        ],
        "integers": lambda x, y: tf.cast(x * 3, tf.int32) / 2,
        "clip": lambda x, y: tf.clip_by_value(x, -1, 0.5),
        "where": lambda x, y: tf.where(x > 0, x, 2.0),
        "add_n": lambda x, y: tf.add_n([x, y, x]),
        "argmax": lambda x, y: tf.argmax(x, -1),
        "norm": lambda x, y: tf.norm(x, axis=-1),
        "cumsum": lambda x, y: tf.cumsum(x, 1, exclusive=True, reverse=True),
        "top": lambda x, y: list(tf.math.top_k(x, 2)),
        "matmul": lambda x, y: tf.matmul(x, y, transpose_b=True),
        "items": lambda x, y: [x[:, -1], x[..., None, 1::2], x[0], x[:, : tf.shape(y)[1] - 1]],
        "reshape": lambda x, y: tf.reshape(x, [tf.shape(x)[0], -1, 2]),
        "transpose": lambda x, y: tf.transpose(x, [0, 2, 1]),
        "squeeze": lambda x, y: tf.squeeze(tf.expand_dims(x, 1), [1]),
        "concat": lambda x, y: tf.concat([x, y], 1),
        "stack": lambda x, y: tf.unstack(tf.stack([x, y], 2), axis=3),
        "split": lambda x, y: tf.split(x, [1, -1], 2),
        "tile": lambda x, y: tf.tile(x, [1, 2, 1]),
        "pad": lambda x, y: tf.pad(x, [[0, 0], [1, 0], [0, 2]], "REFLECT"),
        "pad_by_size": lambda x, y: tf.pad(x, [[0, 0], [1, tf.shape(x)[1] % 2], [0, 0]], constant_values=2),
        "no_axis": lambda x, y: [tf.nn.softmax(x, axis=None), tf.nn.log_softmax(x, axis=None)],
        "batched": lambda x, y: tf.gather(x, tf.argmax(y, 2), axis=2, batch_dims=1),
        "gather": lambda x, y: [tf.gather(x, [2, 0], axis=2), tf.gather(x, tf.argmax(y, 1), batch_dims=1)],
        "one_hot": lambda x, y: tf.one_hot(tf.argmax(x, 1), 3),
        "filled": lambda x, y: [tf.zeros(tf.shape(x)), tf.ones_like(x), tf.fill(tf.shape(x), 2.0)],
        "range": lambda x, y: tf.range(tf.shape(x)[1]),
        "slice": lambda x, y: tf.slice(x, [0, 1, 1], [-1, 1, 2]),
        "resize": lambda x, y: tf.image.resize(x[..., None], [5, 3]),
        "blocks": lambda x, y: tf.nn.depth_to_space(x[:, None], 2),
        "pooled": lambda x, y: tf.nn.max_pool(x[..., None], 2, 2, "SAME"),
    }
    assert_cases(keras2, cases, normal(2, 3, 4), normal(2, 3, 4, seed=1), suffix=".h5", dynamic=(0, 1))


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_a_comparison_whose_operand_keras_2_lost_is_refused(keras2, compare):
    x = keras2.Input([3])
    keras2.Model(x, compare(x, 1)).save("model.h5")
    with pytest.raises(converter.UnsupportedModelError, match="second operand is not in the model"):
        converter.convert("model.h5", "model.onnx")


@pytest.mark.conformance
def test_factorisations(keras):
    ops = keras.ops
    cases = {
        "inverse": ops.inv,
        "det": ops.det,
        "solve": lambda x: ops.solve(x, x[..., 0] ** 2),
        "triangular": lambda x: ops.solve_triangular(x, x * x),
        "cholesky": lambda x: ops.cholesky(ops.matmul(x, ops.swapaxes(x, 1, 2)), upper=True),
        "qr": ops.qr,
        "values": lambda x: ops.svd(x, compute_uv=False),
        "vectors": lambda x: ops.abs(ops.svd(x)[2]),
        "eigenvalues": lambda x: ops.eigh(x)[0],
    }
    assert_cases(keras, cases, normal(2, 3, 3))
