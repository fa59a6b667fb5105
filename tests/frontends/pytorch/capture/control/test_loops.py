"""Python's own loops, where a value or a dynamic size decides how often they run."""

import itertools

import pytest
import torch

from converter.errors import UnsupportedModelError
from tests.frontends.pytorch.capture.control.paths import INPUTS, check_paths, converted
from tests.frontends.pytorch.modules import Function, assert_same_answers, assert_stops


def halves(x):
    steps = 0
    while x.max() > 1:
        x, steps = x / 2, steps + 1
    return x, torch.tensor(steps)


def starts_as_none(x):
    state = None
    for row in x:
        state = row if state is None else (state + row).tanh()
    return state


def starts_as_zero(x):
    total = 0
    for at in reversed(range(len(x))):
        total = total * 0.5 + x[at]
    return total


def returns_from_inside(x):
    while True:
        x = x + 0.75
        if x.min() > 2:
            return x


def counts(x):
    for step in itertools.count(1):
        if x.max() < step:
            break
    return x * step


def searches(x):
    at = 0
    for number, row in enumerate(x):
        at = number
        if row.max() < 0:
            continue
        if row.max() > 1:
            break
    else:
        at = -1
    return x * at


def grows_a_tensor(x):
    made = x[:1]
    while made.size(0) < 2 * x.size(0):
        made = torch.cat([made, made[-1:] * 0.5])
    return made


def fills_a_dict(x):
    found = {"rows": [], "sum": torch.zeros(4)}
    with torch.no_grad():
        for row in x.unbind():
            doubled = row * 2
            found["rows"].append(doubled)
            found["sum"] += doubled
    return torch.stack(found["rows"][::-1], 1), found["sum"]


def looks_back(x):
    rows = []
    for at, row in enumerate(x):
        count = len(rows)
        rows.append(row + rows[-1] * count if at > 0 else row)
    return torch.stack(rows)


def nested(x):
    y = torch.zeros(len(x), len(x))
    for i in range(len(x)):
        for j in range(i + 1):
            y[i, j] = x[i] @ x[j]
    return y


@pytest.mark.parametrize(
    "function",
    [
        *(halves, starts_as_none, starts_as_zero, returns_from_inside, counts, searches),
        *(grows_a_tensor, fills_a_dict, looks_back, nested),
        lambda x: sum(row for row in x),
        lambda x: torch.stack([x[0], x[-1]][:1] + [row * 2 for row in x if row.max() > 0]),
        lambda x: torch.vstack([row * max(other.sum().item() for other in x) for row in x]),
        lambda x: torch.cat([part.softmax(0) for part in x.split(2)]),
        lambda x: torch.tensor([number + 1 for number in x[:, 0].tolist()]),
    ],
    ids=lambda function: function.__name__,
)
def test_a_loop_is_right_for_every_length(function, tmp_path):
    check_paths(function, tmp_path)


def test_a_loop_of_fixed_length_stays_unrolled(tmp_path):
    def thrice(x):
        for _ in range(3):
            x = x.sin() if x.max() > 1 else x.cos()
        return x

    operators = check_paths(thrice, tmp_path)
    assert (operators.count("If"), operators.count("Loop")) == (3, 0)


def test_layers_that_are_left_early_are_unrolled(tmp_path):
    def until_small(x, layers):
        for at in range(len(layers)):
            x = layers[at](x)
            if x.max() < 0.5:
                break
        return x

    torch.manual_seed(0)
    check_paths(until_small, tmp_path, layers=torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(5)))


def test_random_numbers_are_drawn_in_each_iteration(tmp_path):
    def distinct(x):
        drawn = torch.stack([torch.rand(()) for _ in x])
        return x * (drawn[0] != drawn[-1])

    converted(distinct, tmp_path)
    assert_same_answers(tmp_path / "m.onnx", Function(distinct), (torch.ones(5, 4),))


def picks_by_its_counter(x):
    total = 0
    for at in range(len(x)):
        total = total + (torch.sin, torch.cos, torch.exp)[at](x[at])
    return total


def test_a_loop_that_picks_python_objects_is_unrolled_as_far_as_they_go(tmp_path):
    check_paths(lambda x: sum(f(row) for row, f in zip(x, (torch.sin, torch.cos, torch.exp), strict=False)), tmp_path)
    check_paths(picks_by_its_counter, tmp_path, inputs=INPUTS[:3])
    assert_stops(tmp_path / "m.onnx", INPUTS[3:], "rows")


def test_a_loop_that_cannot_be_followed_is_refused_by_its_line(tmp_path):
    with pytest.raises(UnsupportedModelError, match=r"'rows' cannot be dynamic.*test_loops.py"):
        converted(lambda x: torch.cat(list({str(at): row for at, row in enumerate(x)}.values())), tmp_path)
