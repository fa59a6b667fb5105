"""A script's `if` and loops, on inputs that take each path."""

import pytest
import torch
from torch import Tensor

from converter.errors import UnsupportedModelError
from tests.frontends.pytorch.modules import numbers
from tests.frontends.pytorch.torchscript.scripts import check, kinds
from tests.versions import needs_torchscript

pytestmark = needs_torchscript()

RUNS = [(numbers(2, 3).abs(),), (-numbers(5, 3).abs(),), (numbers(4, 3).abs() * 9,), (-numbers(1, 3).abs(),)]


def on_value_and_size(x):
    if x.sum() > 0:
        y, scale, count, flag = x.tanh(), 0.1, 2, True
    else:
        y, scale, count, flag = x * 2, 3.0, x.size(0), False
    if x.size(0) > 3:
        y = y[:3]
    return y * scale, torch.ones(count, dtype=torch.int32) * scale, x + 1 if flag else x


def early_returns(x):
    if x.size(0) == 1:
        return x * 5
    for row in range(x.size(0)):
        if x[row].sum() > 9:
            return x[row : row + 1]
    return -x


def writes_in_branches(x):
    base = x * 2
    column = base[:, 1]
    column.add_(1)
    if x.sum() > 0:
        base[0].mul_(column[0].item())
        if x.size(0) > 2:
            column.neg_()
    else:
        base += 3
    return base, column


def lists_in_branches(x):
    parts, table = [x], {"a": x}
    if x.sum() > 0:
        parts.append(x * 2)
        table["a"] = x + 1
    return torch.cat(parts), len(parts), parts[-1], table["a"]


def recurrence(x):
    state, states = torch.zeros(3), []
    for row in x:
        state = (state + row).tanh()
        states.append(state)
    return torch.stack(states, 1).softmax(-1), torch.cat(states), states[0]


def halving(x):
    steps, weight = 0, 1.0
    while x.abs().max() > 1:
        x, steps, weight = x / 2, steps + 1, weight * 0.5
    return x * weight, steps


def writes_in_loops(x):
    out, total = torch.zeros_like(x), torch.zeros(3)
    last = out[-1]
    for row in range(x.size(0) - 1, -1, -2):
        total += x[row]
        out[row] = total + last
    return out, last, total


def growing(x):
    y = x[:1]
    for row in x.unbind(0):
        y = torch.cat([y, y[-1:] * row])
    return y.transpose(0, 1).flatten()


def break_and_continue(x):
    y = x[0]
    for step in range(6):
        if step == 1:
            continue
        y = y * 1.5 + step
        if y.sum() > 12:
            break
    return y


def nested(x):
    rows: list[Tensor] = []
    factors = [0.5, 2.0, 3.0]
    for i in range(x.size(0)):
        y = x[i]
        for j in range(i):
            y = y + x[j] * factors[j % 3]
        if y.sum() > 0 or i == 0:
            rows += [y, -y]
    return torch.stack(rows), torch.cat([part.sum(0) for part in x.split(2)])


def rotation(x):
    a, b, c = x, x * 2, x * 3
    for _ in range(x.size(0)):
        a, b, c = b, c, a
    return a, b


def both_ways(x):
    state, states = torch.zeros(3), []
    for row in x.unbind(0)[::-1]:
        state = (state + row).tanh()
        states.append(state)
    states.reverse()
    odd, late = states[1:-1:2], states[:1:-1]
    odd.append(state)
    late.append(state)
    return torch.stack(states), torch.cat(odd), torch.cat(late)


def long_count(x):
    for _ in range(1000):
        x = x * 0.999 + 0.001
    return x


@pytest.mark.parametrize(
    ("function", "kept"),
    [
        *((f, "If") for f in (on_value_and_size, early_returns, writes_in_branches, lists_in_branches)),
        *((f, "Loop") for f in (recurrence, halving, writes_in_loops, growing, break_and_continue, nested)),
        *((f, "Loop") for f in (rotation, both_ways, long_count)),
    ],
)
def test_what_depends_on_the_inputs_is_kept(function, kept):
    assert kept in kinds(check(function, *RUNS, x="rows,3"))


def test_lists_of_unknown_length_at_the_lowest_opset():
    assert "ConcatFromSequence" in kinds(check(both_ways, *RUNS, opset=13, x="rows,3"))


def test_what_is_known_is_followed_and_assertions_are_dropped():
    def function(x):
        bias: Tensor | None = None
        assert x.size(0) < 100, f"{x.size()} is too long"
        if x.sum() > 1000:
            if x.dim() == 2:
                raise ValueError("too large")
            x = x * 2
        for column in range(x.size(1)):
            x = x + column if bias is None else x + bias
        return x

    assert not {"If", "Loop"} & set(kinds(check(function, *RUNS, x="rows,3")))


def write_to_either(x):
    first, second = x * 1, x * 2
    chosen = first if x.sum() > 0 else second
    chosen += 1
    return second


def write_after_append(x):
    state, states = torch.zeros(3), []
    for row in x:
        state += row
        states.append(state)
    return torch.stack(states)


def write_through_carried(x):
    start = x * 1
    y, total = start, x * 0
    for _ in range(x.size(0)):
        total = total + start
        y = y.add_(1) * 2
    return total


def append_to_either(x):
    first, second = [x], [x * 2]
    chosen = first if x.sum() > 0 else second
    chosen.append(x)
    return torch.cat(first)


def two_types(x):
    return x if x.sum() > 0 else x.long()


def two_ranks(x):
    return x if x.sum() > 0 else x[0]


def sometimes_none(x):
    y: Tensor | None = None
    if x.sum() > 0:
        y = x * 2
    return x if y is None else y


def dynamic_list(x):
    return x.unbind(0)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        *(
            (f, "may also be one that is read later")
            for f in (write_to_either, write_after_append, write_through_carried)
        ),
        (append_to_either, "may also be one that is read later"),
        (two_types, r"type of a value depends on the path taken \(.*test_branches_and_loops.py:\d+\)"),
        (two_ranks, "2 axes on one path and 1 on another"),
        (sometimes_none, "whether a variable is None"),
        (dynamic_list, "torch.stack it"),
    ],
)
def test_what_a_graph_cannot_follow_is_refused(function, cause):
    with pytest.raises(UnsupportedModelError, match=cause):
        check(function, *RUNS, x="rows,3")
