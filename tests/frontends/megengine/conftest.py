import os
from pathlib import Path

import numpy as np
import pytest

from converter import convert
from tests.support import assert_close, run_onnx


@pytest.fixture(scope="session")
def megengine_python():
    if "MEGENGINE_PYTHON" not in os.environ:
        pytest.skip("set MEGENGINE_PYTHON to a Python that has MegEngine")
    return Path(os.environ["MEGENGINE_PYTHON"])


@pytest.fixture
def matches_record(tmp_path):
    """Converts a model, compares it with the answers that MegEngine gave, and returns the report."""

    def check(model, answers=None, tolerance=1e-4, **options):
        report = convert(model, tmp_path / "model.onnx", verify=False, **options)
        with np.load(answers or model.with_suffix(".npz")) as arrays:
            inputs = {key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")}
            expected = [arrays[key] for key in arrays if key.startswith("out:")]
        for got, want in zip(run_onnx(tmp_path / "model.onnx", inputs), expected, strict=True):
            assert_close(got, want, tolerance)
        return report

    return check
