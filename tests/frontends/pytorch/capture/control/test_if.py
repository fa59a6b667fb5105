"""Python's own branches, on values and on sizes."""

import collections
import dataclasses
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from converter.errors import UnsupportedModelError
from tests.frontends.pytorch.capture.control.paths import HIGH, INPUTS, LOW, check_paths, converted
from tests.frontends.pytorch.modules import assert_same_answers, assert_stops, numbers
from tests.support import assert_close, run_onnx

Pair = collections.namedtuple("Pair", "first second")
SETTINGS = {"scale": 1}


@dataclasses.dataclass
class Found:
    values: torch.Tensor
    count: int


def writes_through_a_view(x):
    y = x.clone()
    column = y[:, 1]
    if x.max() > 1:
        column += 5
        y[0] = y[0] * column[0]
    return y, column * 2


def writes_to_a_constant(x):
    flag = torch.zeros(1)
    if x.max() > 1:
        flag += 2
    return x * flag.item()


def none_on_one_side(x):
    bias = None
    if x.max() > 1:
        bias = x.mean()
    y = x * 2
    return y if bias is None else y + bias


def other_rank_for_one_row(x):
    is_single = x.size(0) == 1
    if is_single:
        x = x.squeeze(0)
    x = x.softmax(-1) * x.dim()
    if is_single:
        x = x.unsqueeze(0)
    return x


def found(x):
    if x.max() > 1:
        return Found(x + 1, 1), Pair(x, [x * 2, 3])
    return Found(x[:1], x.size(0)), Pair(-x, [x, 4])


def returns_objects(x):
    result, pair = found(x)
    return result.values * result.count, pair.first + pair.second[0] * pair.second[1]


def inside_with_and_try(x):
    with torch.no_grad():
        try:
            if x.max() > 1:
                halved = x / 2
                return halved + x
        except BaseException:
            return x * 0
        finally:
            x = x + 1
    return x


def set_scale(scale):
    SETTINGS["scale"] = scale


def changes_a_global(x):
    set_scale(1)
    if x.max() > 1:
        set_scale(3)
    y = x * SETTINGS["scale"]
    set_scale(1)
    return y


def changes_a_closure(x):
    count = 0

    def bump():
        nonlocal count
        count += 2

    if x.max() > 1:
        bump()
    return x + count


def needs_a_long_input(x):
    if x.size(0) > 5:
        return x[5] + x[-6:].view(6, 4).sum(0)
    return x.sum(0)


def best_of_the_found(x):
    kept = x[x > 1]
    return kept.max() if kept.numel() else x.new_zeros(())


def negated_if(x, flag):
    return -x if flag is True else x


def passes_a_flag(x):
    is_large = False
    if x.max() > 1:
        is_large = True
    return negated_if(x, is_large)


def chooses_settings(x):
    axis = 0 if x.max() > 1 else 1
    return (torch.sin, torch.cos)[axis](x).softmax(axis)


def raises_for_both_only(x):
    if x.max() > 1 and x.size(0) > 100:
        raise ValueError
    return -x


@pytest.mark.parametrize(
    "function",
    [
        *(writes_through_a_view, writes_to_a_constant, none_on_one_side, other_rank_for_one_row, returns_objects),
        *(inside_with_and_try, changes_a_global, changes_a_closure, needs_a_long_input, best_of_the_found),
        *(passes_a_flag, chooses_settings, raises_for_both_only),
        lambda x: F.scaled_dot_product_attention(*[x[None]] * 3, is_causal=len(x) > 2 and x.dim() == 2),
        lambda x: negated_if(x + 1, x.size(0) > 2),
        lambda x: x + 1 if x.size(0) == 1 else x * 3,
        lambda x: x * (x.size(0) in (1, 2) or 2 < len(x) <= 3),
        lambda x: x / (int((x > 1).sum()) or 7),
        lambda x: -x if x.shape == (2, 4) or any(y.max() > 1.5 for y in x.unbind(1)) else x,
    ],
    ids=lambda function: function.__name__,
)
def test_both_sides_are_right_whichever_the_sample_takes(function, tmp_path):
    check_paths(function, tmp_path)


def pads_if_needed(x):
    rows = x.size(0)
    if rows % 4 != 0:
        x = F.pad(x, (0, 0, 0, -rows % 4))
    return x.view(-1, 16).sum(1)


def crops_if_needed(x):
    if x.size(0) > 2:
        x = x[:2]
    return x.sum(0)


@pytest.mark.parametrize(
    "function", [pads_if_needed, crops_if_needed, lambda x: x.sin() if x.max() > 1 else torch.sin(x)]
)
def test_no_if_is_needed_where_one_side_serves_all_inputs(function, tmp_path):
    assert "If" not in check_paths(function, tmp_path, inputs=(*INPUTS, numbers(8, 4)))


def test_a_weight_that_both_sides_use_is_stored_once(tmp_path):
    converted(lambda x, wide: wide(x) if x.max() > 1 else wide(-x).relu(), tmp_path, wide=torch.nn.Linear(4, 4096))
    assert (tmp_path / "m.onnx").stat().st_size < 1.2 * 5 * 4096 * 4


def test_verification_takes_each_side(tmp_path):
    report = converted(lambda x: x / 255 if x.max() > 100 else x, tmp_path, verify=True)
    assert report.verification.unreached == []
    report = converted(lambda x: -x if (x.sum() - 123.456).abs() < 1e-9 else x, tmp_path, verify=True)
    assert len(report.verification.unreached) == 1


@pytest.mark.parametrize("side", [lambda x: torch.from_numpy(np.sort(x.numpy())), lambda x: x * random.random()])
def test_a_side_that_cannot_be_converted_becomes_a_check(side, tmp_path):
    converted(lambda x: side(x) if x.max() > 1 else x, tmp_path)
    assert_stops(tmp_path / "m.onnx", (HIGH,), "x.max() > 1")


class Remembering(torch.nn.Module):
    def __init__(self, first):
        super().__init__()
        self.large = first

    def forward(self, x):
        if x.max() > 1:
            self.large = True if isinstance(self.large, bool) else self.large + 1
        return x * self.large


@pytest.mark.parametrize("first", [0, False, torch.zeros(1)])
def test_what_only_the_other_side_changes_is_state_too(first, tmp_path):
    model = Remembering(first).eval()
    assert [port.name for port in converted(model, tmp_path).inputs] == ["x", "large"]
    assert model.large is first
    y, state = run_onnx(tmp_path / "m.onnx", HIGH.numpy(), np.asarray(first))
    assert_close(y, HIGH.numpy())
    assert_close(run_onnx(tmp_path / "m.onnx", LOW.numpy(), state)[0], LOW.numpy())


class Base(torch.nn.Module):
    def forward(self, x):
        return x + 1


class Derived(Base):
    def forward(self, x):
        self.__last: int = 0
        if x.max() > 1:
            x = super().forward(x)
        return x


def test_super_works_inside_a_branch_and_the_class_is_left_as_found(tmp_path):
    code = Derived.forward.__code__
    converted(Derived().eval(), tmp_path)
    assert Derived.forward.__code__ is code
    assert_same_answers(tmp_path / "m.onnx", Derived(), (HIGH,))


def other_ranks(x):
    return x.sum() if x.max() > 1 else x


def writes_to_either(x):
    y = z = x.clone()
    if x.max() > 1:
        z = x * 2
    z += 1
    return y


def appends_to_either(x):
    parts = others = [x]
    if x.max() > 1:
        others = [x * 2]
    others.append(x)
    return torch.cat(parts)


def advances_an_iterator(x):
    scales = iter([2, 3])
    if x.max() > 1:
        x = x * next(scales)
    return x * next(scales)


@pytest.mark.parametrize("function", [other_ranks, writes_to_either, appends_to_either, advances_an_iterator])
def test_what_cannot_be_followed_is_refused_by_its_line(function, tmp_path):
    with pytest.raises(UnsupportedModelError, match=r"test_if.py:\d+"):
        converted(function, tmp_path)


def test_a_function_without_source_is_refused(tmp_path):
    with pytest.raises(UnsupportedModelError, match=r"depends on a tensor's value \(<string>:1\)"):
        converted(eval("lambda x: -x if x.max() > 1 else x"), tmp_path, LOW)
