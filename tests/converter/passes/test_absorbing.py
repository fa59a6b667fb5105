"""Padding, scales, biases and Transposes that a Conv, a pooling or a matrix product takes over."""

import numpy as np
import pytest

from tests.converter.passes.support import check, normal, weight_bytes

IMAGE = "float[N, 4, 6, 6] x"
BATCH_NORM = "BatchNormalization<epsilon=0.1>(a, w[4], w[4], w[4], w[4])"
RING = "[0, 0, 1, 0, 0, 0, 1, 1]"


@pytest.mark.parametrize("opset", [9, 21])
@pytest.mark.parametrize(
    "layer",
    [
        "Conv(x, w[4, 4, 3, 3])", "Conv<group=2>(x, w[4, 2, 3, 3], w[4])", "ConvTranspose(x, w[4, 4, 2, 2], w[4])",
        "ConvTranspose<group=2>(x, w[4, 2, 2, 2])", "InstanceNormalization(x, w[4], w[4])",
        "BatchNormalization(x, w[4], w[4], w[4], w[4])",
    ],
)  # fmt: skip
def test_numbers_per_channel_fold(layer, opset):
    body = f"a = {layer}; b = {BATCH_NORM}; c = Div(b, w[4, 1, 1]); d = Sub(w[1, 4, 1, 1], c); y = Mul(3.0, d)"
    check(IMAGE, body, layer.split("(")[0].split("<")[0], opset)


@pytest.mark.parametrize(
    "after", ["Mul(a, w[4])", "Add(a, w[4, 4])", "Div(w[4, 1, 1], a)", "Mul(a, w[1, 1, 4, 1, 1])", "Div(a, 0.0)"]
)
def test_other_constants_stay(after):
    check(IMAGE, f"a = Conv(x, w[4, 4, 3, 3]); y = {after}")


def test_a_result_with_another_reader_stays():
    check(IMAGE, f"a = Conv(x, w[4, 4, 3, 3]); b = {BATCH_NORM}; y = Add(a, b)")


def test_a_shared_filter_is_not_stored_twice():
    filters = normal(4, 4, 5, 5)
    body = f"a = Conv(x, filters); y0 = {BATCH_NORM}; n = Neg(x); b = Conv(n, filters); y1 = Add(b, w[4, 1, 1])"
    assert weight_bytes(check(IMAGE, body, "Conv BatchNormalization Neg Conv", filters=filters)) < 2 * filters.nbytes


def test_a_scale_before_a_conv_folds_and_a_shift_does_not():
    conv = "y = Conv<group=2, pads=[1, 1, 1, 1]>(a, w[6, 2, 3, 3])"
    check(IMAGE, f"a = Mul(x, w[4, 1, 1]); {conv}", "Conv")
    check(IMAGE, f"a = Add(x, w[4, 1, 1]); {conv}")


def test_the_shift_of_a_normalization_folds_into_a_conv_without_padding():
    norm = "v = ReduceSumSquare(x, [1]); r = Sqrt(v); n = Div(x, r); g = Mul(n, w[4, 1, 1]); a = Add(g, w[4, 1, 1])"
    check(IMAGE, f"{norm}; y = Conv<strides=[2, 2]>(a, w[30, 4, 2, 2], w[30])", "ReduceSumSquare Sqrt Div Conv")
    check(IMAGE, f"{norm}; y = Conv<pads=[0, 1, 0, 0]>(a, w[3, 4, 2, 2])")


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = MatMul(x, w[4, 4]); y = Add(w[4], a)", "Gemm"),
        (f"a = MatMul(x, w[4, 4]); y = {BATCH_NORM}", "Gemm"),
        ("a = Gemm<alpha=0.5, beta=3.0, transB=1>(x, w[5, 4], w[5]); b = Mul(a, w[5]); y = Add(b, w[1, 5])", "Gemm"),
        ("t = Transpose(x); y = MatMul(t, x)", "Gemm"),
        ("t = Transpose(x); y = Gemm<transB=1>(t, t)", "Gemm"),
        ("a = MatMul(x, w[4, 4]); y = Add(a, w[2, 1, 4])", None),
        ("u = Unsqueeze(x, [0]); a = MatMul(u, w[4, 5]); b = Add(a, w[5]); y = Mul(b, w[5])", "Unsqueeze MatMul Add"),
    ],
)
def test_dense_layers(body, left):
    check("float[N, 4] x", body, left)


def test_integers_have_no_gemm():
    check("int64[N, 2] x", "a = MatMul(x, m); y = Add(a, [1, 2])", m=np.eye(2, dtype=np.int64))


def test_a_product_needs_no_flattening():
    check("float[N, 3, 4] x", "a = Reshape(x, [-1, 4]); b = MatMul(a, w[4, 5]); y = Reshape(b, [-1, 3, 5])", "MatMul")
    body = "a = Reshape(x, [-1, 4]); b = MatMul(a, w[4, 5]); c = Add(b, w[5]); y = Reshape(c, [-1, 3, 5])"
    check("float[N, 3, 4] x", body, "MatMul Add")


@pytest.mark.parametrize(
    ("width", "product", "tail", "left"),
    [
        (4, "Gemm<transB=1>(a, w[6, 4], w[6])", "[2, 6]", "MatMul Add"),
        (4, "Gemm<alpha=2.0>(a, w[4, 6])", "[2, 6]", "Shape Reshape Gemm Concat Reshape"),
        (4, "MatMul(a, w[4, 6])", "[2, 2, 3]", "MatMul Reshape"),
        (8, "MatMul(a, w[8, 6])", "[6]", "Reshape MatMul"),
    ],
)
def test_dynamic_leading_axes_stay_as_they_are(width, product, tail, left):
    body = f"""s = Shape<end=2>(x); a = Reshape(x, [-1, {width}]); p = {product}
               target = Concat<axis=0>(s, {tail}); y = Reshape(p, target)"""
    check("float[N, T, 2, 4] x", body, left)


def test_a_transposed_product_swaps_its_factors():
    body = """a = Transpose<perm=[1, 0, 2]>(k); b = Transpose<perm=[1, 2, 0]>(q); p = MatMul(a, b)
              y = Transpose<perm=[0, 2, 1]>(p)"""
    check("float[S, 2, 4] k, float[T, 2, 4] q", body, "Transpose Transpose MatMul")


def test_a_shared_dense_layer_is_reordered_for_all_its_readers_or_none():
    inputs, matrix = "float[N, 2, 3, 4] x, float[N, 2, 3, 4] u", normal(24, 20)
    tower = "t{0} = Transpose<perm={1}>({0}); f{0} = Flatten(t{0}); y{0} = MatMul(f{0}, matrix);".format
    model = check(
        inputs, tower("x", [0, 2, 3, 1]) + tower("u", [0, 2, 3, 1]), "Flatten MatMul Flatten MatMul", matrix=matrix
    )
    assert weight_bytes(model) == matrix.nbytes
    check(inputs, tower("x", [0, 2, 3, 1]) + tower("u", [0, 3, 2, 1]), matrix=matrix)


@pytest.mark.parametrize("dense", ["MatMul(f, w[24, 5])", "Gemm<transB=1>(f, w[5, 24], w[5])"])
def test_a_dense_layer_reads_an_image_in_any_layout(dense):
    body = f"t = Transpose<perm=[0, 2, 3, 1]>(x); f = Reshape(t, [-1, 24]); y = {dense}"
    check("float[N, 2, 3, 4] x", body, f"Flatten {dense[:6].split('<')[0]}")


CONV, WINDOW = "Conv<pads=[0, 1, 0, 0]>(a, w[2, 4, 3, 3])", "kernel_shape=[3, 3], strides=[2, 2]"


@pytest.mark.parametrize(
    ("pad", "layer", "left"),
    [
        (f"Pad(x, {RING})", CONV, "Conv"),
        ("Pad(x, [2, 1], , [-1])", 'Conv<auto_pad="VALID">(a, w[2, 4, 3, 3])', "Conv"),
        ("Pad(x, [0, 0, 1, 1, 0, 0, 1, 1])", f"AveragePool<{WINDOW}>(a)", "AveragePool"),
        (f"Pad(x, {RING})", f"AveragePool<{WINDOW}>(a)", None),
        (f"Pad(x, {RING}, lowest)", f"MaxPool<{WINDOW}>(a)", "MaxPool"),
        (f"Pad(x, {RING}, 1.0)", CONV, None),
        (f'Pad<mode="edge">(x, {RING})', CONV, None),
        ("Pad(x, [0, 0, -1, 0, 0, 0, 0, 0])", CONV, None),
        ("Pad(x, [1, 0, 0, 0, 0, 0, 0, 0])", CONV, None),
        (f"Pad(x, {RING})", 'Conv<auto_pad="SAME_UPPER">(a, w[2, 4, 3, 3])', None),
        (f"Pad(x, {RING})", f"MaxPool<{WINDOW}>(a)", None),
        (f"Pad(x, {RING})", f"AveragePool<{WINDOW}, pads=[1, 1, 1, 1]>(a)", None),
        (f"Pad(x, {RING})", f"AveragePool<{WINDOW}, ceil_mode=1>(a)", None),
        (f"Pad(x, {RING})", "AveragePool<kernel_shape=[1, 1]>(a)", None),
    ],
)
def test_padding(pad, layer, left):
    check(IMAGE, f"a = {pad}; y = {layer}", left, lowest=np.float32("-inf"))


def test_zeros_around_a_relu_never_win_a_maximum():
    check(IMAGE, f"r = Relu(x); a = Pad(r, {RING}); y = MaxPool<{WINDOW}>(a)", "Relu MaxPool")


def test_padding_as_attributes():
    check(IMAGE, f"a = Pad<pads={RING}>(x); y = {CONV}", "Conv", 7)
    check(IMAGE, f"a = Pad<pads={RING}, value=2.0>(x); y = {CONV}", None, 7)
