"""Each profile replaces the nodes that its runtime lacks by others that compute the same."""

import numpy as np
import pytest

from converter.targets import profile_named
from converter.targets.fitting import fit, misfits
from tests.converter.passes.support import graph, normal, op_types
from tests.support import assert_close, run_onnx
from tests.versions import is_older

X, Z = normal(2, 5, 4) * 3, normal(2, 5, 4, seed=1)
ODD = np.array([np.nan, -np.inf, np.inf, -0.5, 0, 0.5, 1.5, 2.5, -2.5], np.float32)
IMAGE, FLAGS = normal(1, 2, 6, 7), (X > 0, Z > 0)
ONE, TWO = "float[N, T, 4] x", "float[N, T, 4] x, float[N, T, 4] z"
VECTORS, BOOLS, FIXED = "float[N] x, float[N] z", "bool[N, T, 4] x, bool[N, T, 4] z", "float[1, 2, 6, 7] x"
LENGTHS, SOME = f"{ONE}, int32[T] n", np.array([2, 1, 0, 2, 1], np.int32)
BOTH_WAYS = 'hidden_size=3, direction="bidirectional"'

# The target, the inputs, a graph with a node that does not fit, and a sample.
CASES = {
    "sum": ("web", TWO, "a = Sum(x, z, x); y = Mean(a, z)", X, Z),
    "extremes": ("web", VECTORS, "y = Max(x, z); y1 = Min(z, x); y2 = Max(x, 1.0)", ODD, np.roll(ODD, 2)),
    "logic": ("web", BOOLS, "y = And(x, z); y1 = Or(x, z); y2 = Xor(x, z)", *FLAGS),
    "odd numbers": ("web", "float[N] x", "y = IsNaN(x); y1 = IsInf(x); y2 = IsInf<detect_positive=0>(x)", ODD),
    "rounding": ("web", "float[N] x", "y = Round(x); y1 = Sign(x)", ODD[1:]),
    "activations": ("web", ONE, "y = PRelu(x, w[4]); y1 = Mish(x); y2 = Selu(x)", X),
    "triangle": ("web", ONE, "y = Trilu(x, 1); y1 = Trilu<upper=0>(x)", X),
    "signs": ("coreml", ONE, "y = Abs(x); y1 = Floor(x); y2 = HardSwish(x)", X),
    "expand": ("coreml", "float[5, 1] x", "y = Expand(x, [2, 1, 3])", normal(5, 1)),
    "compress": ("tensorrt", f"{ONE}, bool[T] c", "y = Compress<axis=1>(x, c)", X, SOME > 0),
    "pool in one dimension": ("tensorrt", ONE, "y = MaxPool<kernel_shape=[2], pads=[1, 0], strides=[2]>(x)", X),
    "cubic": ("tensorrt", FIXED, 'y = Resize<mode="cubic">(x, , [1.0, 1.0, 1.7, 0.6])', IMAGE),
    "antialias": ("openvino", FIXED, 'y = Resize<mode="linear", antialias=1, axes=[2, 3]>(x, , , [3, 2])', IMAGE),
    "short integers": ("openvino", "int8[N] x", "y = Mul(x, x); y1 = Add(x, x)", np.array([100, -77, 3], np.int8)),
    "sort": ("openvino", "float[N, 4] x", "y, y1 = TopK(x, [4])", np.round(Z[0])),
    "peepholes": ("openvino", ONE, f"y, y1, y2 = LSTM<{BOTH_WAYS}>(x, w[2, 12, 4], w[2, 12, 3], , , , , w[2, 9])", Z),
    "fold": ("opencv", "float[N, 8, 12] x", "y = Col2Im<strides=[2, 1], pads=[1, 0, 0, 0]>(x, [6, 5], [2, 2])",
             normal(2, 8, 12)),
    "reverse": ("opencv", f"{ONE}, int64[T] n", "y = ReverseSequence(x, n)", X, SOME.astype(np.int64)),
    "few indices": ("opencv", f"{ONE}, int64[1, K, 2] i", "y = GatherElements<axis=1>(x, i)", X, np.array([[[4, 1]]])),
    "many indices": ("opencv", "float[2, 4] x, int64[3, 4] i, float[3, 4] u",
                     'y = ScatterElements<reduction="add">(x, i, u)', X[:, 0], -(X[0, :3] > 0).astype(int), Z[0, :3]),
    "negative indices": ("opencv", f"{ONE}, int64[K, 2] i", "y = GatherND(x, i)", X, np.array([[-1, 2], [0, -5]])),
    "tests of a scalar": ("opencv", "float x", "y = IsNaN(x); y1 = IsInf(x)", np.array(np.inf, np.float32)),
    "softplus": ("opencv", ONE, "y = Softplus(x)", X * 40),
    "activations of a GRU": ("opencv", ONE, 'y, y1 = GRU<hidden_size=3, activations=["HardSigmoid", "Relu"], '
                             "activation_alpha=[0.3], activation_beta=[0.4]>(x, w[1, 9, 4], w[1, 9, 3], w[1, 18])", Z),
    "lengths": ("tract", LENGTHS, f"y, y1 = GRU<{BOTH_WAYS}, linear_before_reset=1>"
                "(x, w[2, 9, 4], w[2, 9, 3], w[2, 18], n)", Z, SOME),
    "backwards": ("tract", ONE, 'y, y1 = RNN<hidden_size=3, direction="reverse", clip=0.5>(x, w[1, 3, 4], w[1, 3, 3])',
                  Z),
    "first states": ("tract", ONE, f"y, y1, y2 = LSTM<{BOTH_WAYS}>(x, w[2, 12, 4], w[2, 12, 3])", Z),
    "one hot": ("tract", "int64[N] x", "y = OneHot<axis=0>(x, 3, [0.5, 2.0])", np.array([0, -1, 7, 2])),
    "strided 1x1": ("tract", "float[N, 2, H, W] x", "y = Conv<strides=[2, 3]>(x, w[3, 2, 1, 1], w[3])", IMAGE),
}  # fmt: skip


def fitted(target, model, *samples):
    """Fit a model that does not fit, and check that it then does, and gives the same results."""
    profile, wanted = profile_named(target), [run_onnx(model, *sample) for sample in samples]
    assert misfits(model, profile)
    assert fit(model, profile)
    assert not misfits(model, profile)
    for sample, results in zip(samples, wanted, strict=True):
        for got, want in zip(run_onnx(model, *sample), results, strict=True):
            assert_close(got, want, 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_a_substitute_computes_the_same(name):
    if name == "reverse" and is_older("onnxruntime", "1.32"):
        pytest.skip("this onnxruntime leaves a row of length 0 unwritten")
    target, inputs, body, *sample = CASES[name]
    fitted(target, graph(inputs, body), sample)


@pytest.mark.parametrize("step", [1, 2, -1, -2])
def test_slices_with_any_bounds(step):
    bounds = (-(2**63) + 1, -3, -1, 0, 3, 2**62)
    slices = [f"Slice(x, [{start}], [{end}], [0], [{step}])" for start in bounds for end in bounds]
    model = graph("float[N] x", "; ".join(f"y{at} = {text}" for at, text in enumerate(slices)))
    fitted("tract", model, [normal(1)], [normal(2)], [normal(7)])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads_that_are_computed_or_negative(mode):
    model = graph("float[N, T] x, int64[4] pads", f'y = Pad<mode="{mode}">(x, pads, 1.5)')
    fitted("tract", model, *([normal(4, 5), np.array(pads)] for pads in ([1, 2, 3, 0], [0, -1, 2, 2], [1, 1, -2, -1])))


def test_a_node_stays_whole_if_part_of_its_substitute_does_not_fit():
    model = graph(TWO, "y = Min(x, z)")  # this needs Where, which CoreML lacks too
    assert not fit(model, profile_named("coreml"))
    assert op_types(model) == "Min"


def test_arithmetic_on_sizes_may_stay_on_the_cpu():
    model = graph(ONE, "s = Shape(x); m = Max(s, [3, 1, 1]); y = Expand(x, m)")
    assert not misfits(model, profile_named("web"))
