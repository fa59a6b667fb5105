"""Verification passes a true file, and fails its twin with one fault."""

import tracemalloc

import numpy as np
import pytest

from converter import SetupError, UsageError, VerificationError, convert, verify
from converter.verification.comparison import compare
from tests.models import saved
from tests.support import command_json

WEIGHTS = {"w": (8, 6), "table": (1000, 4)}
ROWS = "(float[n, 8] x) => (float[n, ?] y)"
LENGTHS = "(float[n, 1, s] x) => (float[n, 1, ?] y)"
TOKENS = "(int64[n, s] ids, float[n, s] mask) => (float[n, 1, 4] y)"
POOLED = "a = Constant<value_ints = [1]>()  m = Unsqueeze(mask, a)  e = Gather(table, ids)  y = MatMul(m, e)"
SCORES = """a = MatMul(x, w)  b = Sigmoid(a)  k = Constant<value_floats = [1280.0, 1280.0, 1280.0, 1280.0, 1.0, 1.0]>()
    c = Mul(b, k)  order = Constant<value_ints = [0, 1, 2, 3, 4, 5]>()  y = Gather<axis = 1>(c, order)"""
BANNED = """a = MatMul(x, w)  b = Identity(a)  low = Constant<value_float = -1e9>()  e = Constant<value_float = 0.1>()
    banned = Less(a, e)  y = Where(banned, low, b)"""
BY_BATCH = "n = Shape<end = 1>(x)  k = Constant<value_int = 1>()  m = Max(n, k)  f = Cast<to = 1>(m)  y = Mul(x, f)"
SIZES = "a = Shape<start = 2>(x)  b = Shape<start = 2>(z)  y = Concat<axis = 0>(a, b)"
NOISY = "a = Relu(x)  r = RandomUniformLike<high = 1e-6>(x)  y = Add(a, r)"
STRAY = """s = Constant<value_float = 1e9>()  q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)
    k = Constant<value_float = 1.25>()  r = Relu(x)  a = Mul(r, k)  y = Add(a, d)"""

# The signature, the true body, a part of the text and its faulty replacement, and what the error says.
FAULTS = {
    "scores_beside_boxes": (ROWS, SCORES, "4, 5]", "5, 4]", "relative error"),
    "logits_beside_a_ban": (ROWS, BANNED, "Identity", "Neg", "relative error"),
    "mask_ignored": (TOKENS, POOLED, "m = Unsqueeze(mask,", "o = Cos(mask)  p = Ceil(o)  m = Unsqueeze(p,", "error"),
    "last_row": (
        TOKENS, POOLED, "e = Gather(table, ids)",
        "k = Constant<value_int = 998>()  i = Min(ids, k)  e = Gather(table, i)", "relative error",
    ),
    "odd_length": (
        LENGTHS, "y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)", "mode = 1", "mode = 0", "shape",
    ),
    "unequal_lengths": ("(float[n, 1, s] x, float[n, 1, t] z) => (int64[2] y)", SIZES, "(a, b)", "(a, a)", "differ"),
    "batch_of_one": (ROWS, BY_BATCH, "value_int = 1", "value_int = 2", "relative error"),
    "large_values": (ROWS, "k = Constant<value_float = 6.0>()  y = Min(x, k)", "Min(x, k)", "Identity(x)", "error"),
    "noise_for_an_answer": (ROWS, "y = Relu(x)", "y = Relu(x)", NOISY.replace("Relu", "Neg"), "relative error"),
    "beside_a_random_output": (
        "(float[n, 8] x) => (float[n, 8] y, float[n, 8] r)", "y = Relu(x)  r = RandomNormalLike(x)",
        "Relu", "Neg", "'y'",
    ),
    "stray_quantizer": (ROWS, "y = Relu(x)", "y = Relu(x)", STRAY, "above 0.001"),
    "fixed_batch": (ROWS, "y = Relu(x)", "[n, 8]", "[2, 8]", "axis 0 of 'x' is fixed at 2"),
    "floats_for_integers": (
        "(float[n, 8] x) => (int64[n, 1] y)", "y = ArgMax<axis = 1>(x)", "int64[n, 1] y) { y = ArgMax<axis = 1>(x)",
        "float[n, 1] y) { a = ArgMax<axis = 1>(x)  y = Cast<to = 1>(a)", "'y' is float32, and in the source int64",
    ),
}  # fmt: skip


def model(path, text):
    used = {name: shape for name, shape in WEIGHTS.items() if f"({name}," in text or f" {name})" in text}
    return saved(path, f'<ir_version: 10, opset_import: ["" : 21]> net {text}', used)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_caught(name, tmp_path):
    signature, body, right, wrong, message = FAULTS[name]
    source = model(tmp_path / "source.onnx", text := f"{signature} {{ {body} }}")
    assert convert(source, tmp_path / "good.onnx").verification.status == "passed"
    with pytest.raises(VerificationError, match=message):
        verify(source, model(tmp_path / "bad.onnx", text.replace(right, wrong)))


def branching(condition, deep="Abs"):
    return f"""(float[n, s] x) => (float[n, s] y) {{ {condition}  [outer] y = If(c) <
        then_branch = a () => (float[n, s] p) {{
            low = ReduceMin<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  d = Greater(low, zero)
            [inner] p = If(d) <then_branch = e () => (float[n, s] u) {{ u = {deep}(x) }},
                               else_branch = f () => (float[n, s] v) {{ v = Sin(x) }}> }},
        else_branch = b () => (float[n, s] q) {{ q = Cos(x) }}> }}"""


CONDITIONS = {
    "value": "m = ReduceMax<keepdims = 0>(x)  k = Constant<value_float = 5000.0>()  c = Greater(m, k)",
    "size": "m = Shape<start = 1>(x)  k = Constant<value_int = 777>()  c = Equal(m, k)",
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_inputs_are_found_for_nested_branches(name, tmp_path):
    source = model(tmp_path / "source.onnx", branching(CONDITIONS[name]))
    assert convert(source, tmp_path / "good.onnx").verification.unreached == []
    with pytest.raises(VerificationError):
        verify(source, model(tmp_path / "bad.onnx", branching(CONDITIONS[name], "Neg")))


def test_sides_that_nothing_reaches_are_named(tmp_path):
    never = "a = Abs(x)  m = ReduceMin<keepdims = 0>(a)  k = Constant<value_float = 0.0>()  c = Less(m, k)"
    result = convert(model(tmp_path / "m.onnx", branching(never)), tmp_path / "out.onnx").verification
    assert result.unreached == ["the true side of 'outer'", "the true side of 'inner'", "the false side of 'inner'"]
    assert "the true side of 'outer'" in result.notes[0]


def test_a_number_in_a_condition_does_not_make_a_huge_batch_of_long_rows(tmp_path):
    condition = "m = Shape<start = 1>(x)  k = Constant<value_int = 4000>()  c = Less(m, k)"
    source, sound = model(tmp_path / "m.onnx", branching(condition)), np.float32(np.sin(np.arange(40_000)))
    tracemalloc.start()
    try:
        result = convert(source, tmp_path / "out.onnx", sample=(sound.reshape(2, -1),)).verification
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result.unreached == [] and peak < 300 << 20


def test_an_input_that_crashes_the_runtime_does_not_end_the_conversion(tmp_path):
    """onnxruntime aborts on a GRU with an empty batch, which the search tries."""
    weights = ", ".join(["0.5"] * 3)
    text = f"""(float[2, n, 1] x) => (float[2, n, 1] y, float[2, 1, n, 1] h) <float[1, 3, 1] gates = {{{weights}}}> {{
        h = GRU<hidden_size = 1>(x, gates, gates)  m = Shape<start = 1, end = 2>(x)  k = Constant<value_int = 0>()
        c = Equal(m, k)  [empty] y = If(c) <then_branch = a () => (float[2, n, 1] p) {{ p = Neg(x) }},
                                            else_branch = b () => (float[2, n, 1] q) {{ q = Cos(x) }}> }}"""
    result = command_json(model(tmp_path / "m.onnx", text), "-o", tmp_path / "out.onnx")["verification"]
    assert (result["status"], result["unreached"]) == ("passed", ["the true side of 'empty'"])


def test_a_branch_in_a_loop_is_reached_and_an_endless_loop_is_left(tmp_path):
    text = """(float x) => (float y) { yes = Constant<value = bool {1}>()  y = Loop("", yes, x) <
        body = step (int64 i, bool go, float a) => (bool again, float b) {
            k = Constant<value_float = 900.0>()  c = Greater(a, k)
            b = If(c) <then_branch = t () => (float p) { p = Sqrt(a) },
                       else_branch = e () => (float q) { q = Add(a, a) }>
            ten = Constant<value_float = 10.0>()  again = Less(b, ten) }> }"""
    source = model(tmp_path / "m.onnx", text)
    assert convert(source, tmp_path / "out.onnx", sample=(np.float32(1.5),)).verification.unreached == []
    with pytest.raises(VerificationError):
        verify(source, model(tmp_path / "bad.onnx", text.replace("Sqrt", "Abs")), sample=(np.float32(1.5),))


def test_a_runtime_that_runs_out_of_memory_is_not_a_wrong_answer(tmp_path):
    huge = "k = Constant<value_ints = [1125899906842624, 1, 1]>()  e = Expand(x, k)  m = ReduceMax<keepdims = 0>(e)"
    source = model(tmp_path / "m.onnx", f"{ROWS} {{ m = ReduceMax<keepdims = 0>(x)  y = Mul(x, m) }}")
    with pytest.raises(SetupError, match="out of memory"):
        verify(source, model(tmp_path / "hungry.onnx", f"{ROWS} {{ {huge}  y = Mul(x, m) }}"))


def test_only_random_outputs_are_no_proof(tmp_path):
    source = model(tmp_path / "m.onnx", f"{ROWS} {{ y = RandomNormalLike<seed = 1.0>(x) }}")
    other = model(tmp_path / "other.onnx", f"{ROWS} {{ y = RandomNormalLike<seed = 2.0>(x) }}")
    with pytest.raises(UsageError, match="cannot verify: 'y' depends on random numbers"):
        verify(source, other)


def test_what_rounding_noise_changes_in_the_source_is_excused(tmp_path):
    text = """(float[n, 8] x) => (float[n, 16] y) { k = Constant<value_float = 1e7>()  j = Constant<value_float = 3.0>()
        a = Mul(x, k)  b = Mul(a, j)  s = Sin(b)  r = Relu(x)  y = Concat<axis = 1>(s, r) }"""
    source, regrouped = model(tmp_path / "m.onnx", text), text.replace("(x, k)", "(x, j)").replace("(a, j)", "(a, k)")
    notes = verify(source, model(tmp_path / "good.onnx", regrouped)).verification.notes
    assert notes == ["parts of 'y' were not compared: rounding noise changes them in the source too"]
    with pytest.raises(VerificationError):
        verify(source, model(tmp_path / "bad.onnx", regrouped.replace("Relu", "Abs")))


def test_the_order_of_tied_scores_is_excused(tmp_path):
    text = """(float[n, 8] x) => (float[n, 8] v, int64[n, 8] y) { k = Constant<value_ints = [8]>()  r = Relu(x)
        order = Constant<value_ints = [0, 1, 2, 3, 4, 5, 6, 7]>()  s = Gather<axis = 1>(r, order)
        v, i = TopK(s, k)  y = Gather(order, i) }"""
    backwards = text.replace("0, 1, 2, 3, 4, 5, 6, 7", "7, 6, 5, 4, 3, 2, 1, 0")
    result = verify(model(tmp_path / "m.onnx", text), model(tmp_path / "other.onnx", backwards)).verification
    assert "order of tied scores" in result.notes[0]


def test_a_few_unstable_values_excuse_few_others():
    want = np.arange(100)
    noisy = [np.where(want < 4, -1, want)]
    assert compare("y", np.where(want < 6, -1, want), want, 0, noisy=noisy).agrees
    assert not compare("y", np.where(want < 7, -1, want), want, 0, noisy=noisy).agrees
