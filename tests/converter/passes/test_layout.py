import numpy as np
import onnx_ir as ir
import pytest

from converter.ir.builder import Builder
from converter.ir.origins import origins_of, source_tensors
from tests.converter.passes.support import check, normal, optimised
from tests.support import assert_close, run_onnx

X = "float[N, 4, H, 6] x"
LAST, FIRST = "Transpose<perm=[0, 2, 3, 1]>", "Transpose<perm=[0, 3, 1, 2]>"


@pytest.mark.parametrize(
    "middle",
    [
        "Add(t, w[4])", "Mul(w[6, 1], t)", "PRelu(t, w[4])", "Clip(t, 0.0, 1.0)", "Concat<axis=-1>(t, t)",
        "Pad(t, [0, 1, 2, 0, 0, 0, 1, 3])", "Pad(t, [1, 2], , [-1])", "Slice(t, [0, 0, 1], [9, 9, 3])",
        "Slice(t, [1], [3], [-1])", "Tile(t, [1, 2, 1, 3])", "ReduceMax(t, [1, -1])", "Softmax(t)",
        "ArgMax<axis=3>(t)", "Gather<axis=3>(t, [2, 0])", 'Resize<mode="linear">(t, , [1.0, 2.0, 3.0, 1.0])',
        "Resize<axes=[1, 2]>(t, , , [7, 9])", "QuantizeLinear(t, 0.5)",
    ],
)  # fmt: skip
def test_transposes_cancel_across(middle):
    check(X, f"t = {LAST}(x); a = {middle}; y = {FIRST}(a)", middle.split("(")[0].split("<")[0])


@pytest.mark.parametrize(
    ("middle", "left"),
    [
        ("Pad<pads=[0, 1, 2, 0, 0, 0, 1, 3]>(t)", "Pad"),
        ("Slice<starts=[0, 0, 1], ends=[9, 9, 3]>(t)", "Slice"),
        ("ReduceSum<axes=[3]>(t)", "ReduceSum"),
        ("Softmax<axis=2>(t)", None),
    ],
)
def test_old_opsets(middle, left):
    check(X, f"t = {LAST}(x); a = {middle}; y = {FIRST}(a)", left, 9)


def test_branches_and_run_time_settings():
    body = f"t = {LAST}(x); a, b = Split<axis=3>(t, [1, 3]); c = Mul(a, b); p = Pad(c, pads); y = {FIRST}(p)"
    check(f"{X}, int64[8] pads", body, "Split Mul Gather Pad")


def test_a_reduction_takes_the_transpose_away():
    check(X, f"t = {LAST}(x); r = Relu(t); y = ReduceMean<keepdims=0>(r, [1, 2])", "Relu ReduceMean")


def test_transposes_never_multiply():
    check(X, f"t = {LAST}(x); y0 = Relu(t); y1 = Tanh(t)")
    check(f"{X}, float[N, H, 6, 4] u, float[N, H, 6, 4] v", f"t = {LAST}(x); a = Sum(t, u, v); y = {FIRST}(a)")


def test_moving_an_axis_of_one_is_a_reshape():
    check("float[N, 5, 6, 1] x", f"y = {FIRST}(x)", "Reshape")


def test_transposes_meet_across_squeezing():
    body = f"t = {LAST}(x); s = Squeeze(t, [1]); r = Relu(s); u = Unsqueeze(r, [1]); y = {FIRST}(u)"
    check("float[N, 4, 1, W] x", body, "Squeeze Relu Unsqueeze")


def test_a_channel_shuffle_needs_only_its_own_transpose():
    body = f"""t = {LAST}(x); g = Reshape(t, [-1, 4, 5, 2, 3]); s = Transpose<perm=[0, 1, 2, 4, 3]>(g)
               m = Reshape(s, [-1, 4, 5, 6]); y = {FIRST}(m)"""
    check("float[N, 6, 4, 5] x", body, "Reshape Transpose Reshape")
    check("float[N, 6, 4, 5] x", f"t = {LAST}(x); m = Reshape(t, [-1, 5, 4, 6]); y = {FIRST}(m)")


def test_a_models_own_transposes_keep_its_layer_normalization():
    check(X, f"c = Conv(x, w[4, 4, 1, 1]); t = {LAST}(c); a = LayerNormalization(t, w[4]); y = {FIRST}(a)")


def conv(b, x, name, made, **settings):
    """As a channels-last frontend lowers it."""
    with b.lowering("Conv2D", name):
        filters = normal(made, b.dims(x)[3], 1, 1, seed=len(name))
        y = b.Transpose(b.Conv(b.Transpose(x, perm=[0, 3, 1, 2]), filters, **settings), perm=[0, 2, 3, 1])
    with b.lowering("BiasAdd", f"{name}/bias"):
        y = b.Add(y, normal(made))
        b.record(y, name)
    return y


def network(batch):
    b = Builder(21)
    x = b.input("x", ir.DataType.FLOAT, [batch, "H", "W", 3])
    x = conv(b, b.Pad(b.Sub(x, normal(3)), [0, 0, 0, 0, 0, 1, 1, 0]), "stem", 8, strides=[2, 2])
    stem = x = b.Mul(x, b.Sigmoid(x))
    squeezed = b.Reshape(b.ReduceMean(x, axes=[1, 2], keepdims=0), [b.dim(x, 0), 1, 1, 8])
    x = b.Mul(x, b.Sigmoid(conv(b, b.Relu(conv(b, squeezed, "reduce", 2)), "expanded", 8)))
    block = b.LayerNormalization(conv(b, x, "depthwise", 8), normal(8), normal(8, seed=1))
    block = b.MatMul(b.Gelu(b.Add(b.MatMul(block, normal(8, 16)), normal(16))), normal(16, 8))
    x = b.Concat(b.Add(x, b.Mul(block, normal(8))), stem, axis=3)
    return b.finish({"image": conv(b, x, "head", 5), "pooled": b.ReduceMean(x, axes=[1, 2], keepdims=0)})


@pytest.mark.parametrize("batch", [1, "N"])
def test_a_convolutional_net_keeps_a_transpose_at_each_end(batch):
    left = optimised(network(batch)).split()
    assert left.count("Transpose") == 2
    assert left[0] == "Transpose"
    assert not {"Pad", "Reshape", "Shape", "MatMul", "Unsqueeze"} & set(left)


def test_records_and_origins_stay_true():
    def recorded(model):
        values = {tensor: x for node in model.graph for x in node.outputs for tensor in source_tensors(x)}
        model.graph.outputs[:] = values.values()
        arrays = run_onnx(model, normal(2, 6, 8, 3))
        return {
            tensor.name: array.transpose(np.argsort(tensor.permutation or range(4)))
            for tensor, array in zip(values, arrays, strict=True)
        }

    model = network("N")
    optimised(model)
    first = next(node for node in model.graph if node.op_type == "Conv")
    assert [origin.name for origin in origins_of(first)] == ["stem", "stem/bias"]
    got, want = recorded(model), recorded(network("N"))
    assert got.keys() == want.keys()
    for name, array in want.items():
        assert_close(got[name], array)
