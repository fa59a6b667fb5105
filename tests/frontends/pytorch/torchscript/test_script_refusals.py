"""Scripts that PyTorch runs, and that must not be converted into something else."""

import warnings

import pytest
import torch
from torch import Tensor, nn

from converter import convert
from converter.errors import UnsupportedModelError
from tests.frontends.pytorch.modules import numbers
from tests.frontends.pytorch.torchscript.scripts import save, scripted
from tests.versions import needs_torchscript

pytestmark = needs_torchscript()


@pytest.fixture
def refusal(tmp_path):
    def message(script, shape="rows,4"):
        with pytest.raises(UnsupportedModelError) as raised:
            convert(script, tmp_path / "m.onnx", input_shapes={"": shape}, trust_code=True)
        assert not (tmp_path / "m.onnx").exists()
        return str(raised.value)

    return message


def autocast(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return x @ x.t()


@torch.jit.ignore
def in_python(x: Tensor) -> None:
    x.neg_()


def calls_python(x):
    y = x * 2
    in_python(y)
    return y


def write_across_reshape(x):
    y = (x * 2).t()
    y.reshape(-1).add_(1)
    return y


def strided(x):
    return x.t().as_strided([2], [1])


def reshaped_in_a_branch(x):
    y = x * 2
    if x.sum() > 0:
        y.t_()
    return y


def list_of_numbers(x):
    return torch.tensor([row * 2 for row in range(x.size(0))])


def removes_a_size(x):
    sizes = list(x.shape)
    sizes.remove(4)
    return x * sizes[0]


def no_tensor(x):
    return "text"


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (autocast, "`with autocast` block"),
        (calls_python, "prim.PythonOp"),
        (write_across_reshape, "whether the two share memory"),
        (strided, "memory layout of its input is unknown"),
        (reshaped_in_a_branch, "reshapes a tensor in place"),
        (list_of_numbers, "a list that holds no tensors"),
        (removes_a_size, "searches a list"),
        (no_tensor, "returns no tensor"),
    ],
)
def test_functions(function, cause, refusal):
    assert cause in refusal(scripted(function))


def negated(module: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return -output


def test_hooks_are_followed_inside_and_refused_on_the_outermost_module(refusal, tmp_path):
    layer = nn.Linear(4, 2)
    layer.register_forward_hook(negated)
    assert "hooks on its outermost module" in refusal(scripted(layer))
    report = convert(scripted(nn.Sequential(layer)), tmp_path / "m.onnx", sample=(numbers(2, 4),))
    assert report.verification.status == "passed"


def test_a_quantized_module(refusal):
    with warnings.catch_warnings(action="ignore"):
        model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 2)))
    assert "quantized" in refusal(scripted(model))


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1)

    def forward(self, x):
        return self.encoder(x, src_key_padding_mask=torch.arange(3).expand(2, 3) > 1)


def test_nested_tensors(refusal):
    assert "_nested_tensor_from_mask" in refusal(scripted(Padded().eval().requires_grad_(False)), "2,3,4")


def test_an_operator_that_pytorch_lacks(refusal, tmp_path):
    def function(x):
        return torch.ops.absent.twice(x)

    with torch.library._scoped_library("absent", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        file = save(scripted(function), tmp_path / "m.pt")
    assert "absent.twice, which this PyTorch does not have" in refusal(file)
