"""The conditions under which a .pt2 was exported become checks, but only those that its graph needs."""

import pytest
import torch
import torch.nn.functional as F

from converter import convert
from tests.frontends.pytorch.modules import Function, assert_same_answers, assert_stops, check, numbers, save
from tests.versions import needs


@pytest.mark.parametrize(
    ("function", "good", "bad", "condition"),
    [
        (lambda x: x[:, -16:] if x.size(1) > 16 else x + 1, 16, 17, "length <= 16"),
        (lambda x: x[:, :16] * 2 if x.size(1) >= 16 else x[:, :16], 15, 16, "length <= 15"),
        (lambda x: F.pad(x, (0, 1)) if x.size(1) % 4 else x + 1, 12, 10, "length % 4 == 0"),
    ],
)
@needs("torch", "2.9", "a .pt2 that stores its guards")
def test_branch_on_a_size_is_checked(function, good, bad, condition, tmp_path):
    file, path = save(Function(function), (numbers(2, 8),), tmp_path / "m.pt2", ["2,length"]), tmp_path / "m.onnx"
    assert condition in convert(file, path, input_shapes={"x_0": "2,length"}).checks
    assert_same_answers(path, function, (numbers(2, good),))
    assert_stops(path, (numbers(2, bad),), condition)


def test_slices_that_cut_nothing_off_the_sample_stay_and_need_no_check():
    def function(x, y):
        return x[:, : y.size(1)].tanh(), x[:, :128].sum(1)

    runs = [(numbers(2, n), numbers(2, m)) for n, m in ((8, 12), (200, 5), (128, 128))]
    assert check(function, *runs, shapes=["2,n", "2,m"], saved=True).checks == []


def test_division_of_integers_is_a_float_whatever_the_file_declares(tmp_path):
    """torch 2.7 declares it, and all that follows from it, as integers if a size is dynamic."""
    x = torch.arange(6, dtype=torch.int32)
    program = torch.export.export(Function(lambda x: x / 2 + 1), (x,))
    for node in program.graph.nodes:
        if node.op == "call_function":
            node.meta["val"] = node.meta["val"].to(torch.int32)
    torch.export.save(program, tmp_path / "m.pt2")
    convert(tmp_path / "m.pt2", tmp_path / "m.onnx", verify=False)
    assert_same_answers(tmp_path / "m.onnx", lambda x: x / 2 + 1, (x,))
