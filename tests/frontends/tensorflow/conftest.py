"""Compares conversions with what TensorFlow itself computes."""

import os

import numpy as np
import pytest

from converter import convert
from tests.support import assert_close, run_onnx

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def _mismatches(path, inputs, expected, tolerance):
    for name, got in zip(sorted(expected), run_onnx(path, *inputs), strict=True):
        want = np.asarray(expected[name])
        if want.dtype.kind == "c":
            want = np.stack([want.real, want.imag], axis=-1)
        if want.dtype.kind in "OS":
            got, want = got.astype(str), np.char.decode(want.astype(bytes))
        try:
            assert_close(got, want, tolerance) if want.dtype.kind != "U" else np.testing.assert_array_equal(got, want)
        except AssertionError as error:
            yield f"{name}: {' '.join(str(error).split())[:300]}"


@pytest.fixture
def agrees(tmp_path):
    """Checks a function that returns a dict of tensors, on each run's inputs. Returns the last converted file.

    It is converted for the first run's shapes, and again with every size dynamic that differs between the runs.
    """
    import tensorflow as tf

    def check(function, *runs, tolerance=1e-5):
        runs = [run if isinstance(run, tuple) else (run,) for run in runs]
        path = tmp_path / "model.onnx"
        for group in [runs[:1], runs] if len(runs) > 1 else [runs]:
            specs = [
                tf.TensorSpec([sizes[0] if len(set(sizes)) == 1 else None for sizes in shapes], tf.as_dtype(x.dtype))
                for x, *others in zip(*group, strict=True)
                for shapes in [zip(x.shape, *(other.shape for other in others), strict=True)]
            ]
            traced = tf.function(function, input_signature=specs, autograph=False)
            convert(traced, path, verify=False)
            wrong = [problem for run in group for problem in _mismatches(path, run, traced(*run), tolerance)]
            assert not wrong, "\n".join(wrong)
        return path

    return check


@pytest.fixture
def normal():
    """Seeded float32 numbers of a shape."""
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape).astype(np.float32)
