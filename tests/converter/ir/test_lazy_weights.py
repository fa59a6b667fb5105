import numpy as np
import pytest
from onnx_ir import DataType

from converter.ir import weights


def test_a_large_matrix_is_transposed_in_bands_and_then_widened(tmp_path, monkeypatch):
    for name, size in (("_WHOLE_BYTES", 1000), ("_BAND_BYTES", 500), ("CHUNK_BYTES", 256)):
        monkeypatch.setattr(weights, name, size)
    matrix = np.random.default_rng(0).normal(size=(37, 29)).astype(np.float16)
    (tmp_path / "data").write_bytes(b"head" + matrix.tobytes())
    stored = weights.FileWeight(tmp_path / "data", 4, DataType.FLOAT16, matrix.shape)
    transposed = stored.cast(DataType.FLOAT).transposed([1, 0])
    np.testing.assert_array_equal(transposed.numpy(), matrix.T)
    monkeypatch.setattr(stored, "numpy", None)  # streaming must not load the whole
    assert transposed.tobytes() == matrix.T.astype(np.float32).tobytes()


@pytest.mark.parametrize(
    ("shape", "permutation"),
    [
        ((128, 512), (1, 0)),
        ((150, 300), (1, 0)),
        ((40, 300), (1, 0)),
        ((3, 70, 260), (0, 2, 1)),
        ((70, 9, 31), (2, 1, 0)),
    ],
)
def test_a_weight_with_long_rows_is_transposed_whatever_its_shape(shape, permutation):
    array = np.random.default_rng(0).random(shape, np.float32)
    assert weights.ArrayWeight(array).transposed(permutation).tobytes() == array.transpose(permutation).tobytes()
