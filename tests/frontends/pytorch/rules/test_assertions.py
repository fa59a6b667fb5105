"""Where PyTorch raises an error, the converted model stops."""

import pytest
import torch
import torch.nn.functional as F

from converter import convert
from tests.frontends.pytorch.modules import Function, assert_same_answers, assert_stops, check, numbers

X = numbers(4, 4)


def asserted(x, i):
    torch._assert_async((i >= 0).all(), "no negative ids")
    return x + i


def checked(x, i):
    count = i[0].item()
    torch._check(count >= 0)
    return x * count


# Each is called with a 4 x 4 matrix and four indices, of which the first is then made negative.
REJECTS_NEGATIVE = {
    "embedding": (lambda x, i: F.embedding(i, x), "x_1 >= 0"),
    "index_select": (lambda x, i: x.index_select(1, i), ">= 0"),
    "gather": (lambda x, i: x.gather(1, i[:, None]), ">= 0"),
    "scatter": (lambda x, i: x.scatter(1, i[:, None], 5.0), ">= 0"),
    "scatter_add": (lambda x, i: x.scatter_add(1, i[:, None], x), ">= 0"),
    "index_add": (lambda x, i: x.index_add(0, i, x), ">= 0"),
    "one_hot": (lambda x, i: F.one_hot(i, 4) * x, "0 <= class < num_classes"),
    "cross_entropy": (lambda x, i: F.cross_entropy(x, i), ">= 0"),
    "embedding_bag": (lambda x, i: F.embedding_bag(i[None], x), ">= 0"),
    "probabilities": (lambda x, i: F.binary_cross_entropy(i / 4, x[0].sigmoid()), "from 0 to 1"),
    "assert_async": (asserted, 'the assertion "no negative ids"'),
    "check": (checked, ">= 0"),
}


@pytest.mark.parametrize("name", REJECTS_NEGATIVE)
def test_negative_index_stops(name, tmp_path):
    function, condition = REJECTS_NEGATIVE[name]
    good, bad = (X, torch.tensor([3, 0, 1, 2])), (X, torch.tensor([-1, 0, 1, 2]))
    convert(Function(function), tmp_path / "m.onnx", sample=good, verify=False)
    assert_same_answers(tmp_path / "m.onnx", function, good)
    with pytest.raises((RuntimeError, IndexError)):
        function(*bad)
    assert_stops(tmp_path / "m.onnx", bad, condition)


def test_indices_that_wrap_or_are_proven_need_no_check():
    def function(x, i):
        return x[i], x.take(i), x.index_fill(0, i, 7.0), x.gather(1, x.argsort(1)), F.embedding(i.clamp(0, 3), x)

    assert check(function, (X, torch.tensor([3, 0])), (X, torch.tensor([-1, -4]))).checks == []


@pytest.mark.parametrize(
    ("function", "length", "condition"),
    [
        (lambda x: x.amax(1), 0, "length > 0"),
        (lambda x: x.squeeze(1), 1, "length != 1"),
        (lambda x: x.narrow(1, 1, 3), 3, "length"),
    ],
)
def test_size_that_has_no_answer_stops(function, length, condition, tmp_path):
    path = tmp_path / "m.onnx"
    convert(Function(function), path, sample=(numbers(2, 8),), input_shapes={"x_0": "2,length"}, verify=False)
    assert_same_answers(path, function, (numbers(2, 12),))
    assert_stops(path, (numbers(2, length),), condition)


def test_last_chunk_is_right_when_there_are_fewer(tmp_path):
    path, function = tmp_path / "m.onnx", lambda x: x.chunk(2, 1)[-1]
    convert(Function(function), path, sample=(numbers(2, 8),), input_shapes={"x_0": "2,length"}, verify=False)
    for length in (1, 2, 5):
        assert_same_answers(path, function, (numbers(2, length),))


def test_singular_matrix_stops(tmp_path):
    convert(Function(torch.linalg.inv), tmp_path / "m.onnx", sample=(X,), verify=False)
    assert_stops(tmp_path / "m.onnx", (torch.ones(4, 4),), "not singular")
