"""Modules from `torch.ao.quantization`."""

import onnx
import pytest
import torch
from torch import nn
from torch.ao import quantization

from converter import convert
from tests.frontends.pytorch.modules import assert_same_answers, numbers

pytestmark = pytest.mark.filterwarnings("ignore")


def observed():
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3)]
    net = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())
    net.qconfig = quantization.get_default_qat_qconfig(torch.backends.quantized.engine)
    net = quantization.prepare_qat(net)
    net(numbers(16, 2, 4, 4))
    return net.apply(quantization.disable_observer).eval()


def dynamic():
    torch.manual_seed(0)
    return quantization.quantize_dynamic(nn.Sequential(nn.Flatten(), nn.Linear(32, 3)).eval())


@pytest.mark.parametrize("build", [observed, lambda: quantization.convert(observed()), dynamic])
def test_levels_are_those_of_pytorch(build, tmp_path):
    model, path = build(), tmp_path / "m.onnx"
    convert(model, path, input_shapes={"input": "batch,2,4,4"}, verify=False)
    assert "DequantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}
    assert_same_answers(path, model, (numbers(5, 2, 4, 4),))
