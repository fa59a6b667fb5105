"""What a model keeps between calls."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from converter import convert
from converter.errors import UnsupportedModelError
from tests.frontends.pytorch.modules import numbers
from tests.support import assert_close, run_onnx


def module(forward, kept):
    model = type("Model", (nn.Module,), {"forward": forward})().eval()
    model.kept = kept
    return model


def in_place(self, x):
    self.kept[1:] += x[1:]
    return x * self.kept


def assigned(self, x):
    self.kept = self.kept.maximum(x)
    return self.kept + 1


def through_data(self, x):
    self.kept.data = self.kept + x
    return self.kept * 2


def growing(self, x):
    self.kept = torch.cat([self.kept, x])
    return self.kept.mean(0, keepdim=True)


def counting(self, x):
    self.kept += 1
    return x * self.kept


@pytest.mark.parametrize(
    ("forward", "first"),
    [
        (in_place, lambda: nn.Parameter(torch.ones(3))),
        (assigned, lambda: nn.Buffer(torch.zeros(3))),
        (through_data, lambda: torch.zeros(3)),
        (growing, lambda: torch.zeros(0)),
        (counting, int),
    ],
)
def test_state_becomes_an_input_and_an_output(forward, first, tmp_path):
    model = module(forward, first())
    report = convert(model, tmp_path / "m.onnx", input_shapes={"x": "3"}, verify=True)
    assert [port.name for port in (*report.inputs, *report.outputs)] == ["x", "kept", "output_0", "kept_next"]
    assert torch.equal(torch.as_tensor(model.kept), torch.as_tensor(first()))
    state = np.load(tmp_path / "m.state.npz")["kept"]
    for x in numbers(3, 3):
        y, state = run_onnx(tmp_path / "m.onnx", x.numpy(), state)
        with torch.no_grad():
            assert_close(y, model(x).numpy(), 1e-5)


def cached(self, x):
    if self.kept is None:
        self.kept = x.new_ones(3).cumsum(0)
    return x * self.kept


def masked(self, x):
    self.kept.data *= torch.tensor([1.0, 0.0, 1.0])
    return x * self.kept


def logged(self, x):
    self.kept.append(x)
    return -x


def seeded(self, x):
    return x + torch.randn(3, generator=self.kept.manual_seed(5))


def drawn_once(self, x):
    self.kept = torch.randn(3) if self.kept is None else self.kept
    return x * self.kept


@pytest.mark.parametrize(
    ("forward", "kept"),
    [(cached, None), (masked, nn.Parameter(numbers(3))), (logged, []), (seeded, torch.Generator()), (drawn_once, None)],
)
def test_what_later_calls_do_not_depend_on_is_no_state(forward, kept, tmp_path):
    model, before, generator = module(forward, kept), repr(kept), torch.get_rng_state()
    report = convert(model, tmp_path / "m.onnx", input_shapes={"x": "3"}, verify=True)
    assert (len(report.inputs), report.verification.status) == (1, "passed")
    assert repr(model.kept) == before
    assert torch.get_rng_state().equal(generator)
    first, second = (run_onnx(tmp_path / "m.onnx", numbers(3).numpy())[0] for _ in range(2))
    assert np.array_equal(first, second)


def from_none(self, x):
    self.kept = x if self.kept is None else self.kept.maximum(x)
    return self.kept


def history(self, x):
    self.kept.append(x)
    return torch.stack(self.kept).mean(0)


def first_time(self, x):
    was_first, self.kept = self.kept, False
    return x if was_first else -x


@pytest.mark.parametrize(
    ("forward", "kept", "message"),
    [
        (from_none, None, "changes 'kept'"),
        (history, [], "changes 'kept.0'"),
        (first_time, True, "changes 'kept'"),
        (lambda self, x: x * random.random(), None, "Python's random numbers"),
    ],
)
def test_state_without_a_first_value_is_refused(forward, kept, message, tmp_path):
    model, before = module(forward, kept), repr(kept)
    with pytest.raises(UnsupportedModelError, match=message):
        convert(model, tmp_path / "m.onnx", input_shapes={"x": "3"}, verify=False)
    assert repr(model.kept) == before


def test_running_statistics_are_state_only_if_they_are_read(tmp_path):
    def normalised(self, x):
        return nn.functional.batch_norm(x, self.kept.running_mean, self.kept.running_var, training=True)

    for forward, count in ((normalised, 1), (lambda self, x: normalised(self, x) + self.kept(x), 3)):
        model = module(forward, nn.BatchNorm1d(2).eval())
        assert len(convert(model, tmp_path / "m.onnx", input_shapes={"x": "4,2"}, verify=True).inputs) == count
        assert not model.kept.running_mean.any()
