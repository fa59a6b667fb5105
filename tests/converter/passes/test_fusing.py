"""Activations, normalizations, attention and rotary embeddings from their parts."""

import numpy as np
import pytest

from tests.converter.passes.support import check, graph, normal, optimised

X = "float[N, 4, 4] x"
ERF = "a = Div(x, 1.4142135); e = Erf(a)"
TANH = "c = Pow(x, 3.0); d = Mul(c, 0.044715); s = Add(x, d); a = Mul(s, 0.7978846); e = Tanh(a)"
CLIP = "a = Add(x, 3.0); c = Clip(a, 0.0, 6.0)"


@pytest.mark.parametrize("gate", [ERF, TANH])
@pytest.mark.parametrize(
    "rest",
    [
        "p = Add(e, 1.0); q = Mul(x, p); y = Mul(q, 0.5)",
        "h = Mul(0.5, x); p = Add(1.0, e); y = Mul(h, p)",
        "h = Div(e, 2.0); p = Add(h, 0.5); y = Mul(p, x)",
    ],
)
def test_gelu_however_it_is_bracketed(gate, rest):
    check(X, f"{gate}; {rest}", "Gelu")
    check(X, f"{gate}; {rest}", opset=19)


@pytest.mark.parametrize(
    "body",
    [
        "a = Div(x, 1.415); e = Erf(a); p = Add(e, 1.0); q = Mul(x, p); y = Mul(q, 0.5)",
        f"{ERF}; p = Add(e, 1.0); q = Mul(a, p); y = Mul(q, 0.5)",
        f"{ERF}; p = Add(e, 1.0); q = Mul(x, p); y = Mul(q, deep)",
        "g = HardSigmoid(x); y = Mul(x, g)",
        "a = Add(x, 3.0); c = Clip(a, 0.0, 5.0); y = Div(c, 6.0)",
    ],
)
def test_near_activations_stay(body):
    check(X, body, deep=np.full((1, 1, 1, 1), 0.5, np.float32))


def test_hard_activations_and_mish():
    check(X, f"{CLIP}; y = Div(c, 6.0)", "HardSigmoid")
    check(X, f"{CLIP}; m = Mul(x, c); y = Div(m, 6.0)", "HardSwish")
    check(X, f"{CLIP}; g = Mul(c, 0.16666667); y = Mul(g, x)", "HardSwish")
    check(X, f"{CLIP}; m = Mul(x, c); y = Div(m, 6.0)", "HardSigmoid Mul", 13)
    check(X, "s = Softplus(x); t = Tanh(s); y = Mul(t, x)", "Mish")


def moments(axes="[-1]", keepdims=1):
    mean = f"ReduceMean<keepdims={keepdims}>"
    return f"m = {mean}(x, {axes}); d = Sub(x, m); q = Mul(d, d); v = {mean}(q, {axes}); e = Add(v, 0.01); r = Sqrt(e)"


@pytest.mark.parametrize(
    "rest",
    [
        "y = Div(d, r)",
        "n = Div(d, r); s = Mul(n, w[4]); y = Add(s, w[4])",
        "s = Mul(w[4], d); n = Div(s, r); y = Add(n, w[1, 1, 4])",
        "i = Reciprocal(r); g = Mul(i, w[4]); a = Mul(x, g); b = Mul(m, g); c = Sub(w[4], b); y = Add(a, c)",
    ],
)
def test_layer_normalization(rest):
    check(X, f"{moments()}; {rest}", "LayerNormalization")


def test_layer_normalization_over_two_axes():
    check(X, f"{moments('[1, 2]')}; s = Mul(d, w[4, 4]); y = Div(s, r)", "LayerNormalization")


def test_layer_normalization_as_keras_spells_it():
    body = f"""s = Shape(u); x = Reshape(u, [1, -1, 4, 1]); {moments("[0, 2, 3]")}; n = Div(d, r)
               rows = Shape<start=1, end=2>(x); ones = Expand(1.0, rows); scale = Unsqueeze(ones, [1, 2])
               o = Mul(n, scale); back = Reshape(o, s); y = Mul(back, w[4])"""
    check("float[N, T, 4] u", body, "LayerNormalization")


def test_near_normalizations_stay():
    check(X, f"{moments('[1]')}; y = Div(d, r)")
    check("float[4, 4] x", f"{moments(keepdims=0)}; y = Div(d, r)")
    check(X, f"{moments()}; y = Div(x, r)")
    check(X, f"{moments()}; n = Div(d, r); y = Mul(n, w[4, 1])", "LayerNormalization Mul")


def test_rms_normalization():
    body = (
        "q = Pow(x, 2.0); v = ReduceMean(q, [2]); e = Add(v, 0.01); i = Pow(e, -0.5); n = Mul(x, i); s = Mul(w[4], n)"
    )
    check(X, f"{body}; y = Add(s, w[4])", "RMSNormalization Add", 23)
    check(X, f"{body}; y = Add(s, w[4])", None, 22)


HEADS = "float[N, 2, T, 4] q, float[N, 2, S, 4] k, float[N, 2, S, 6] v"
SCORES = "t = Transpose<perm=[0, 1, 3, 2]>(k); p = MatMul(q, t); s = Div(p, 3.0)"
MASKED = f"{SCORES}; a = Add(mask, s); n = Softmax(a); y = MatMul(n, v)"


def test_attention():
    check(HEADS, f"{SCORES}; n = Softmax(s); y = MatMul(n, v)", "Attention", 23)
    check(HEADS, f"{SCORES}; n = Softmax<axis=2>(s); y = MatMul(n, v)", None, 23)
    check(HEADS.replace("N, 2, S", "N, 1, S"), f"{SCORES}; n = Softmax(s); y = MatMul(n, v)", None, 23)
    check(f"{HEADS}, float[T, S] mask", MASKED, "Mul Attention", 23)
    assert optimised(graph(f"{HEADS}, float[N, 1, 1, S] mask", MASKED, 23)).endswith("Expand Attention")


def test_a_row_masked_with_the_lowest_float_keeps_its_mean():
    mask = np.zeros((3, 5), np.float32)
    mask[0] = mask[1, :2] = np.finfo(np.float32).min
    mask[1, 2:] = -np.inf
    feed = {"q": normal(1, 2, 3, 4), "k": normal(1, 2, 5, 4), "v": normal(1, 2, 5, 6), "mask": mask}
    assert optimised(graph(f"{HEADS}, float[T, S] mask", MASKED, 23), feed) == "Mul Attention"


ROTATION = """a = Slice(x, [0], [2], [3]); b = Slice(x, [2], [4], [3]); n = Neg(b); r = Concat<axis=-1>(n, a)
              c = Cos(angles); s = Sin(angles); p = Mul(x, c); q = Mul(r, s); y = Add(p, q)"""


@pytest.mark.parametrize("table", ["T", "1, 1, T", "N, 1, T"])
def test_rotary_embedding(table):
    inputs = f"float[N, 3, T, 4] x, float[{table}, 2] f, float[{table}, 2] g"
    assert optimised(graph(inputs, f"angles = Concat<axis=-1>(f, f); {ROTATION}", 23)).endswith("RotaryEmbedding")
    assert "Rotary" not in optimised(graph(inputs, f"angles = Concat<axis=-1>(f, g); {ROTATION}", 23))


def test_rotary_embedding_with_constant_tables():
    check("float[1, 3, 5, 4] x", ROTATION, "RotaryEmbedding", 23, angles=np.tile(normal(5, 2), 2))
    check("float[1, 3, 5, 4] x", ROTATION, "Split Neg Concat Mul Mul Add", 23, angles=normal(5, 4))
