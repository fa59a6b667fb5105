"""Python that asks about a dynamic size, and above all whether it is 1."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from converter import convert
from converter.errors import UnsupportedModelError
from converter_frontends.pytorch.graph.guards import Condition, essential
from tests.frontends.pytorch.modules import Function, assert_stops, check, numbers


def converted(function, folder, verify=False):
    shapes = {"x_0": "batch,length"}
    return convert(Function(function), folder / "m.onnx", sample=(numbers(2, 6),), input_shapes=shapes, verify=verify)


def only_warns(x):
    if x.size(1) > 16 or x.max() > 9:
        print("a large input")
    return -x


@pytest.mark.parametrize(
    "function", [only_warns, lambda x: x if x.size(1) + 1 > x[:, :4].size(1) else -x, lambda x: x[:, :128]]
)
def test_a_question_that_is_proven_or_changes_nothing_needs_no_check(function, tmp_path):
    assert converted(function, tmp_path).checks == []


def swallows_errors(x):
    with contextlib.suppress(BaseException):
        x = x * x.numpy().max()
    return x


def test_a_refusal_names_its_line_whatever_the_model_catches(tmp_path):
    line = swallows_errors.__code__.co_firstlineno + 2
    with pytest.raises(UnsupportedModelError, match=rf"hands NumPy .*test_branches.py:{line}\)"):
        converted(swallows_errors, tmp_path)


def falls_back(x):
    try:
        return torch.linalg.inv(x[:2, :2] * 0)
    except RuntimeError:
        return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (falls_back, "catches an error"),
        (lambda x: torch.from_numpy(x.numpy() * 2), "NumPy"),
        (lambda x: ThreadPoolExecutor(1).submit(x.sin).result(), "another thread"),
        (lambda x: x * len("a" * int(x.max() * 3)), "depends on a tensor's value"),
        (lambda x: x * {2: 5}.get(x.size(0), 1), "'batch' cannot be dynamic"),
    ],
)
def test_what_would_freeze_the_sample_is_refused(function, message, tmp_path):
    with pytest.raises(UnsupportedModelError, match=message):
        converted(function, tmp_path)


def several(x):
    assert x.size(0) > 1
    return -x


@pytest.mark.parametrize(
    ("function", "constraint"),
    [
        (several, "batch > 1"),
        (lambda x: x[0] if x.size(0) == 1 else -x, "batch != 1"),
        (lambda x: x.sum(1, keepdim=True).squeeze(), "batch != 1 in squeeze"),
        (lambda x: torch.nn.functional.avg_pool1d(x, 2).squeeze(1), "size(1) != 1 in squeeze"),
    ],
)
def test_sizes_that_the_graph_does_not_serve_are_stated(function, constraint, tmp_path):
    [found] = converted(function, tmp_path, verify=True).checks
    assert found.startswith(constraint)


def test_cond_keeps_both_sides():
    def either(x):
        return torch.cond(x.size(0) == 1, lambda t: t + 1, lambda t: t * 3, (x,))

    check(either, (numbers(2, 3),), (numbers(1, 3),), shapes=["batch,3"])


def test_the_length_of_a_slice_follows_the_input():
    check(lambda x: x * x[:2].size(0), (numbers(3, 3),), (numbers(1, 3),), (numbers(0, 3),), shapes=["batch,3"])


@pytest.mark.parametrize("text", ["length != 40", "past + length <= 4096"])
def test_a_condition_that_few_sizes_break_is_told(text):
    assert list(map(str, essential([Condition.of(text)]))) == [text]


def test_exact_types_are_those_of_the_plain_call():
    def typed(x):
        return x + 1 if type(x) is torch.Tensor and type(x.size(0)) is int else x - 1

    check(typed, (numbers(2, 3),), shapes=["batch,3"])


def writes_to_a_copy(x):
    y = x + 1
    flat = y.T.flatten().mul_(2)  # a view of `y` if one of its sizes is 1
    return flat, y


def test_a_write_that_reaches_another_tensor_at_size_one_is_checked(tmp_path):
    assert converted(lambda x: writes_to_a_copy(x)[0], tmp_path).checks == []
    converted(writes_to_a_copy, tmp_path, verify=True)
    assert_stops(tmp_path / "m.onnx", (numbers(1, 6),), "batch != 1")


def sign_of_type(x):
    return 1 if type(x) is torch.Tensor else -1


def test_an_exact_type_is_also_found_in_a_helper_that_calls_no_operator():
    check(lambda x: x * sign_of_type(x), (numbers(2, 3),))


def test_a_write_through_a_reshape_that_is_a_view_only_for_the_sample_is_not_frozen(tmp_path):
    def writes(x):
        y = x.clone()
        y.t().reshape(-1).add_(1)
        return y

    with pytest.raises(UnsupportedModelError, match="'batch' cannot be dynamic"):
        convert(Function(writes), tmp_path / "m.onnx", sample=(numbers(1, 3),), input_shapes={"x_0": "batch,3"})
