"""A script's `assert` and `raise` become run-time checks."""

import pytest
import torch

from converter import convert
from tests.frontends.pytorch.modules import assert_same_answers, assert_stops
from tests.frontends.pytorch.torchscript.scripts import scripted
from tests.versions import needs_torchscript

pytestmark = needs_torchscript()


def raises(x):
    if bool(x.max() > 5):
        raise ValueError("too large")
    return x * 2


def asserts_a_size(x):
    assert x.size(0) < 4, "too large"
    return x * 2


def asserts_in_a_branch(x):
    if bool(x[0] > 0):
        assert bool(x.max() < 5), "too large"
    return x * 2


def asserts_in_a_loop(x):
    for i in range(x.size(0)):
        torch._assert(bool(x[i] < 5), "too large")
    return x * 2


@pytest.mark.parametrize("function", [raises, asserts_a_size, asserts_in_a_branch, asserts_in_a_loop])
def test_error_in_a_script_stops_the_model(function, tmp_path):
    path, good = tmp_path / "m.onnx", (torch.tensor([1.0, 2.0]),)
    report = convert(scripted(function), path, sample=good, input_shapes={"x": "n"}, verify=False)
    assert report.checks
    assert_same_answers(path, function, good)
    assert_stops(path, (torch.tensor([1.0, 2.0, 9.0, 3.0]),), "too large")
    if function is asserts_in_a_branch:
        assert_same_answers(path, function, (torch.tensor([-1.0, 9.0]),))
