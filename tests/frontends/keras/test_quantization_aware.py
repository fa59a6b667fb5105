"""Models of tensorflow_model_optimization, against answers that Keras gave (see fixtures/record.py)."""

from pathlib import Path

import numpy as np
import pytest

from converter import convert
from tests.support import assert_close, operators, run_onnx

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_it_becomes_quantize_and_dequantize_nodes(suffix):
    answers = FIXTURES / "quantization_aware.npz"
    report = convert(FIXTURES / f"quantization_aware.{suffix}", "model.onnx", expect=answers)
    assert report.verification.status == "passed"
    with np.load(answers) as arrays:
        assert_close(run_onnx("model.onnx", arrays["in:x"])[0], arrays["out:quant_y"])
    found = operators("model.onnx")
    assert found.count("QuantizeLinear") == 7 and found.count("DequantizeLinear") == 7 + 4
