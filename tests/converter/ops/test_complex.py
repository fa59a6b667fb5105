"""Complex arithmetic, against numpy."""

import numpy as np
import onnx_ir as ir
import pytest

from converter.ir.builder import Builder
from converter.ops.complex import Complex, quotient
from tests.support import run_onnx


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_division_survives_a_divisor_whose_square_is_out_of_range(scale):
    parts = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32) * np.float32(scale)
    b = Builder()
    inputs = [b.input(name, ir.DataType.FLOAT, [5]) for name in "abcd"]
    result = quotient(b, Complex(*inputs[:2]), Complex(*inputs[2:]))

    real, imag = run_onnx(b.finish({"real": result.real, "imag": result.imag}), *parts)
    wide = parts.astype(np.float64)
    np.testing.assert_allclose(real + 1j * imag, (wide[0] + 1j * wide[1]) / (wide[2] + 1j * wide[3]), rtol=1e-5)
