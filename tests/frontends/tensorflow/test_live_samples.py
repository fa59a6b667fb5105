"""Files as the sample of a `tf.function`."""

import numpy as np
import pytest

from converter import convert
from converter.errors import UsageError
from tests.support import assert_close, run_onnx

tf = pytest.importorskip("tensorflow")
X, Y = np.random.default_rng(0).standard_normal((2, 2, 3)).astype(np.float32)
CASES = {
    "flat": (lambda x, Scale: tf.tanh(x) * Scale, (X, Y)),
    "nested": (lambda batch, *more: batch["x"] - tf.tanh(more[0]) * more[1], ({"x": X}, Y, X)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_of_save_expect_is_a_sample(case, tmp_path):
    function, sample = tf.function(CASES[case][0], autograph=False), CASES[case][1]
    convert(function, tmp_path / "a/m.onnx", sample=sample, save_expect=tmp_path / "run.npz")
    report = convert(function, tmp_path / "b/m.onnx", sample=tmp_path / "run.npz", verify=True)
    assert report.verification.status == "passed"
    inputs = dict(zip((port.name for port in report.inputs), tf.nest.flatten(sample), strict=True))
    assert_close(run_onnx(tmp_path / "b/m.onnx", **inputs)[0], function(*sample))


def test_unnamed_arrays_go_by_position(tmp_path):
    np.savez(tmp_path / "sample.npz", X, Y)
    convert(tf.function(lambda a, b: a - b, autograph=False), tmp_path / "m.onnx", sample=tmp_path / "sample.npz")
    assert_close(run_onnx(tmp_path / "m.onnx", a=X, b=Y)[0], X - Y)


def test_a_file_that_is_not_an_npz(tmp_path):
    (tmp_path / "sample.npz").write_text("1, 2, 3")
    with pytest.raises(UsageError, match=r"cannot be read as an \.npz"):
        convert(tf.function(lambda x: x, autograph=False), tmp_path / "m.onnx", sample=tmp_path / "sample.npz")
