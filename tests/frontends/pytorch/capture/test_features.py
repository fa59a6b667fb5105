"""The parts of PyTorch beyond plain operators."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

from converter import convert
from tests.frontends.pytorch.modules import Function, assert_same_answers, assert_stops, check, numbers
from tests.versions import is_older, needs_torchscript

ROWS = (numbers(2, 3),), (numbers(5, 3),), (numbers(1, 3),)


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return (x * 4).round()


def test_transforms_and_gradients():
    def transformed(x, layer):
        with torch.enable_grad():
            moved = x.detach().requires_grad_()
            (slope,) = torch.autograd.grad(layer(moved).tanh().square().sum(), moved)
        return slope, Rounded.apply(x), torch.vmap(lambda row: torch.outer(row, row).softmax(0).diagonal())(x)

    layer = nn.Linear(3, 2)
    # In torch 2.7 the gradient of a product asks whether there is one row, which becomes a check.
    runs = [run for run in ROWS if len(run[0]) != 1 or not is_older("torch", "2.14")]
    check(transformed, *runs, shapes=["rows,3"], layer=layer)
    assert layer.weight.grad is None


def test_what_no_input_reaches_is_computed():
    sparse, gate = torch.eye(3).roll(1, 0).to_sparse(), torch.tensor(2.0)

    def constants(x):
        table = torch.zeros(3)
        table.numpy()[1] = 5
        product = torch.sparse.mm(sparse, x.T).T @ torch.linalg.pinv(torch.vander(torch.arange(3.0)))
        return product + table if gate > 1 else x

    check(constants, *ROWS, shapes=["rows,3"])


def test_hooks_and_wrappers(tmp_path):
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(3, 3))
    wrapped = nn.DataParallel(nn.Sequential(torch.compile(layer), nn.Tanh())).eval()
    hook = wrapped.register_forward_hook(lambda _, inputs, y: y * 2)
    convert(wrapped, tmp_path / "m.onnx", sample=ROWS[0], verify=True)
    hook.remove()
    assert_same_answers(tmp_path / "m.onnx", lambda x: layer(x).tanh() * 2, ROWS[0])


def test_a_distribution_checks_its_arguments_at_run_time(tmp_path):
    model = Function(lambda x: torch.distributions.Normal(0.0, x, validate_args=True).log_prob(x))
    convert(model, tmp_path / "m.onnx", sample=(numbers(3).abs(),), verify=True)
    assert_stops(tmp_path / "m.onnx", (-numbers(3).abs(),), "valid")


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences(kind):
    def packed(x, lengths, layer):
        y, last = layer(rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return *rnn.pad_packed_sequence(y, True, -1.0, x.size(1)), rnn.pad_packed_sequence(y)[0], last

    runs = (numbers(2, 4, 3), torch.tensor([2, 4])), (numbers(3, 6, 3), torch.tensor([5, 1, 3]))
    check(packed, *runs, shapes=["rows,time,3", "rows"], layer=kind(3, 2, 2, bidirectional=True))


@dataclass(frozen=True)
class Batch:
    image: torch.Tensor
    scale: float


class Found:
    def __init__(self, boxes):
        self.boxes, self.kind = boxes, "corners"


def test_plain_objects_as_inputs_and_outputs(tmp_path):
    model = Function(lambda batch: Found(batch.image * batch.scale))
    report = convert(model, tmp_path / "m.onnx", sample=(Batch(numbers(3), 2.0),), verify=True)
    assert [port.name for port in (*report.inputs, *report.outputs)] == ["x_0_image", "boxes"]


def test_the_models_own_code_is_told_of_the_export_only_if_it_must_be():
    def guarded(x):
        return x if torch.compiler.is_exporting() or x.isfinite().all() else x.nan_to_num()

    check(lambda x: -x if torch.compiler.is_compiling() else x, ROWS[0])
    check(guarded, ROWS[0])
    assert not torch.compiler.is_exporting()


def test_two_threads_trace_one_module(tmp_path):
    model = Function(lambda x: x / len(x))

    def converted(name):
        convert(model, tmp_path / name, input_shapes={"x_0": "rows,3"})
        assert_same_answers(tmp_path / name, model, ROWS[1])

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(converted, ["a.onnx", "b.onnx", "c.onnx"]))


def scaled(x: torch.Tensor) -> torch.Tensor:
    return x / x.size(0)


@pytest.mark.filterwarnings("ignore")
@needs_torchscript()
def test_scripted_parts_of_a_module():
    function, layer = torch.jit.script(scaled), torch.jit.script(nn.Sequential(nn.Linear(3, 2), nn.ReLU()))
    check(lambda x, layer: function(layer(x)), *ROWS, shapes=["rows,3"], layer=layer)
