"""At the edges of arithmetic the converted model answers as its framework does, and elsewhere it stays plain."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from converter import convert
from tests.support import operators, run_onnx

NAN, INF = math.nan, math.inf
TAILS = np.float32([[-80, -30, -17, -9.6, 0, 9, 17.844, 40]])
HOLES = np.float32([[1, NAN, 3, 2, -INF, -INF, 5, NAN], [NAN, 1, INF, 2, -4, -INF, 7, 6]])
HUGE = np.int64([[2**60 + 1, 2**60 + 3, 5], [7, -(2**60) - 7, 2**55 + 1]])
NO_ROWS = np.zeros((0, 3), np.float32)


def assert_exact(path, x, want):
    (got,) = run_onnx(path, x)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_allclose(got, want, rtol=1e-5) if want.dtype.kind == "f" else np.testing.assert_array_equal(
        got, want
    )


def from_pytorch(path, function, x, **options):
    module = type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})().eval()
    sample = torch.from_numpy(np.ones((2, *x.shape[1:]), x.dtype))
    convert(module, path, sample=(sample,), input_shapes={"x": ("rows", *x.shape[1:])}, verify=False, **options)


def after_a_layer(x):
    return F.conv1d(F.max_pool1d(x[:, None], 2), torch.ones(1, 1, 1)).nan_to_num(-9, 8, -8)


PYTORCH = {
    "log_of_sigmoid": (lambda x: x.sigmoid().log(), TAILS[:, :5]),
    "root_of_the_rest": (lambda x: (1 - x.sigmoid()).sqrt().isnan(), TAILS),
    "normalized_gates": (lambda x: x[:, :3].sigmoid() / x[:, :3].sigmoid().sum(1, keepdim=True), TAILS),
    "ranked_scores": (lambda x: x[:, :4].sigmoid().argsort(descending=True), TAILS),
    "any_chance": (lambda x: x.sigmoid() > 0, TAILS),
    "squashed": (lambda x: (1 - x.tanh() ** 2).sqrt().isnan(), np.linspace(7, 10, 30000, dtype=np.float32)[None]),
    "pooled_holes": (lambda x: F.max_pool1d(x, 2).nan_to_num(-9, 8, -8), HOLES),
    "pooled_holes_after_a_layer": (after_a_layer, HOLES),
    "position_of_a_hole": (
        lambda x: sum(y.nan_to_num(0, 0, 0) for y in F.max_pool1d(x, 2, return_indices=True)),
        HOLES,
    ),
    "masked_pool": (lambda x: F.max_pool1d(x.masked_fill(x < -5, -INF), 2), TAILS),
    "top_holes": (lambda x: x.topk(3).values.nan_to_num(-9, 8, -8), HOLES),
    "bottom_holes": (lambda x: x.topk(7, largest=False).values.nan_to_num(-9, 8, -8), HOLES),
    "clamped_infinity": (lambda x: x.clamp(min=0.5).isinf(), HOLES),
    "mean_of_nothing": (lambda x: x.mean(0), NO_ROWS),
    "mean_of_no_selection": (lambda x: x[x > 99].mean().exp(), TAILS),
    "row_sums": (lambda x: torch.einsum("ij->i", x), HUGE),
    "trace": (lambda x: torch.einsum("...ii", x[:, None].expand(-1, 3, 3)), HUGE),
    "outer_sums": (lambda x: torch.einsum("ij,kl->ik", x, x % 2), HUGE),
    "fixed_power": (lambda x: x**39, np.int64([[3, -3, 2, 0]])),
    "computed_power": (lambda x: (x % 7) ** x, np.int64([[38, 22, 0, 73]])),
}


@pytest.mark.parametrize("name", PYTORCH)
def test_pytorch(name, tmp_path):
    function, x = PYTORCH[name]
    from_pytorch(tmp_path / "m.onnx", function, x, opset=13 if name in ("masked_pool", "row_sums") else None)
    assert_exact(tmp_path / "m.onnx", x, function(torch.from_numpy(x)).numpy())


TENSORFLOW = {
    "log_of_sigmoid": (lambda tf, x: tf.math.log(tf.sigmoid(x)), TAILS[:, :5]),
    "largest": (lambda tf, x: tf.reduce_max(x, 1), HOLES),
    "smallest": (lambda tf, x: tf.reduce_min(x, 1, keepdims=True), HOLES),
    "pooled_holes": (lambda tf, x: tf.math.is_nan(tf.nn.max_pool1d(x[..., None], 2, 2, "VALID")), HOLES),
    "mean_of_nothing": (lambda tf, x: tf.reduce_mean(x, 0), NO_ROWS),
    "sum": (lambda tf, x: tf.reduce_sum(x), HUGE),
    "sum_of_nothing": (lambda tf, x: tf.reduce_sum(x, 0), HUGE[:0]),
    "wrapping_sum": (lambda tf, x: tf.reduce_sum(x, 1), np.int32([[2**31 - 1, 5]])),
    "mean": (lambda tf, x: tf.reduce_mean(x, 1), HUGE),
    "short_product": (lambda tf, x: tf.reduce_prod(x, 1), np.int64([[2**30 + 1, 2**30 + 3]])),
    "long_product": (lambda tf, x: tf.reduce_prod(x, 0), np.full((39, 2), 3)),
}


@pytest.mark.parametrize("name", TENSORFLOW)
def test_tensorflow(name, tmp_path):
    import tensorflow as tf

    function, x = TENSORFLOW[name]
    signature = [tf.TensorSpec([None, *x.shape[1:]], x.dtype)]
    traced = tf.function(lambda x: function(tf, x), input_signature=signature, autograph=False)
    convert(traced, tmp_path / "m.onnx", verify=False)
    assert_exact(tmp_path / "m.onnx", x, np.asarray(traced(x)))


@pytest.mark.parametrize(
    ("function", "plain"),
    [
        (lambda x: x.sigmoid(), "Sigmoid"),
        (lambda x: F.normalize(F.silu(x)), "Sigmoid"),
        (lambda x: (x.sigmoid() @ torch.eye(8)).log(), "Sigmoid"),
        (lambda x: (F.max_pool1d(x, 2) @ torch.eye(4)).argmax(1), "MaxPool"),
        (lambda x: x.gt(0).sum(1), "ReduceSum"),
    ],
)
def test_elsewhere_the_plain_operator_stays(function, plain, tmp_path):
    from_pytorch(tmp_path / "m.onnx", function, TAILS)
    assert operators(tmp_path / "m.onnx").count(plain) == 1
