"""Python that asks about a dynamic size, and above all whether it is 1."""

import pytest
import torch

from converter import convert
from converter.errors import UnsupportedModelError, VerificationError
from frontends.pytorch.graph.guards import Condition, essential
from tests.frontends.pytorch.modules import Function, check, numbers


def converted(function, folder, verify=False):
    shapes = {"x_0": "batch,length"}
    return convert(Function(function), folder / "m.onnx", sample=(numbers(2, 6),), input_shapes=shapes, verify=verify)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x + 1 if x.size(0) == 1 else x * 3, "batch"),
        (lambda x: x - x.mean(1, keepdim=True) if x.size(1) > 1 else x, "length"),
        (lambda x: x * 3 if x.numel() - 1 else x, "batch"),
    ],
)
def test_other_numbers_at_a_size_of_one_are_refused_with_their_line(function, name, tmp_path):
    line = function.__code__.co_firstlineno
    with pytest.raises(UnsupportedModelError, match=rf"where '{name}' is 1.*test_branches.py:{line}\)"):
        converted(function, tmp_path)


def test_a_branch_that_only_saves_work_asks_nothing(tmp_path):
    assert converted(lambda x: x.cumsum(1) if x.size(1) > 1 else x, tmp_path).constraints == []


def several(x):
    assert x.size(0) > 1
    return -x


@pytest.mark.parametrize(
    ("function", "constraint"),
    [
        (several, "batch > 1"),
        (lambda x: x[0] if x.size(0) == 1 else -x, "batch != 1"),
        (lambda x: x if x.size(0) * x.size(1) == 49 else -x, "batch * length != 49"),
        (lambda x: x.sum(1, keepdim=True).squeeze(), "batch != 1 in squeeze"),
        (lambda x: torch.nn.functional.avg_pool1d(x, 2).squeeze(1), "size(1) != 1 in squeeze"),
    ],
)
def test_sizes_that_the_graph_does_not_serve_are_stated(function, constraint, tmp_path):
    [found] = converted(function, tmp_path, verify=True).constraints
    assert found.replace("length * batch", "batch * length") == constraint


def test_cond_keeps_both_sides():
    def either(x):
        return torch.cond(x.size(0) == 1, lambda t: t + 1, lambda t: t * 3, (x,))

    check(either, (numbers(2, 3),), (numbers(1, 3),), shapes=["batch,3"])


def test_verification_tries_a_batch_of_one(tmp_path):
    with pytest.raises(VerificationError):  # capture takes the first two rows to be two
        converted(lambda x: x * x[:2].size(0), tmp_path, verify=True)


@pytest.mark.parametrize("text", ["length != 40", "past + length <= 4096"])
def test_a_condition_that_few_sizes_break_is_told(text):
    assert list(map(str, essential([Condition.of(text)]))) == [text]
