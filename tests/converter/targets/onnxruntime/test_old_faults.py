"""With an older onnxruntime, the safe forms are written, and give the answers of ONNX's reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from converter.errors import UsageError
from converter.system import ort
from tests.onnx_support import converted, parse, random_inputs
from tests.support import assert_close, operators, run_onnx


@pytest.fixture(autouse=True)
def old_runtime(monkeypatch):
    monkeypatch.setattr(ort, "release", lambda: (1, 23))
    monkeypatch.setattr(ort, "newest_opset", lambda: 23)


def answers_for_target(model, inputs, folder):
    path = converted(model, folder, target="onnxruntime")
    return run_onnx(path, inputs), operators(path)


@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_average_pool_with_unequal_counted_pads(ceil_mode, tmp_path):
    settings = f"kernel_shape=[3,3], strides=[2,2], pads=[0,0,1,2], count_include_pad=1, ceil_mode={ceil_mode}"
    model = parse(21, f"(float[1,1,6,8] x) => (float[1,1,?,?] y) {{ y = AveragePool<{settings}>(x) }}")
    inputs = random_inputs(model)
    (got,), written = answers_for_target(model, inputs, tmp_path)
    assert_close(got, ReferenceEvaluator(model).run(None, inputs)[0])
    assert "Pad" in written


def test_attention_with_a_masked_row(tmp_path):
    model = parse(23, "(float[1,2,2,4] q, bool[2,2] m) => (float[1,2,2,4] y) { y = Attention(q, q, q, m) }")
    inputs = random_inputs(model) | {"m": np.array([[False, False], [True, False]])}
    (got,), written = answers_for_target(model, inputs, tmp_path)
    assert_close(got, np.stack([np.zeros((1, 2, 4), np.float32), inputs["q"][:, :, 0]], 2))
    assert "Attention" not in written


def test_a_sequence_of_length_zero_is_kept(tmp_path):
    model = parse(21, "(float[t,2] x, int64[2] n) => (float[t,2] y) { y = ReverseSequence(x, n) }")
    inputs = {"x": np.float32([[1, 2], [3, 4], [5, 6]]), "n": np.int64([0, 2])}
    (got,), written = answers_for_target(model, inputs, tmp_path)
    assert got.tolist() == [[1, 4], [3, 2], [5, 6]]
    assert "Where" in written


@pytest.mark.parametrize("rows", [0, 2])
def test_top_k_of_any_number_of_rows(rows, tmp_path):
    model = parse(21, "(float[n,3] x) => (float[n,1] y, int64[n,1] i) <int64[1] k={1}> { y, i = TopK(x, k) }")
    inputs = random_inputs(model, n=rows)
    (top, at), written = answers_for_target(model, inputs, tmp_path)
    np.testing.assert_array_equal(top, inputs["x"].max(1, keepdims=True))
    np.testing.assert_array_equal(at, inputs["x"].argmax(1, keepdims=True))
    assert "Pad" in written


def test_an_opset_beyond_the_runtime_is_refused(tmp_path):
    with pytest.raises(UsageError, match="cannot check a model of opset 24"):
        converted(parse(21, "(float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path, opset=24)
