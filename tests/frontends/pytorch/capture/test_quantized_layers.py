import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized

from tests.frontends.pytorch.modules import check, numbers

pytestmark = pytest.mark.filterwarnings("ignore")  # that torch.ao is deprecated


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_dynamic_linear_rounds_each_input_to_its_own_range(dtype):
    torch.manual_seed(0)
    net = quantization.quantize_dynamic(nn.Sequential(nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 3)), dtype=dtype)
    runs = numbers(2, 6), numbers(7, 6) * 30, numbers(3, 6).abs(), torch.zeros(1, 6)
    check(lambda x, net: net(x), *((x,) for x in runs), shapes=["batch,6"], net=net)


def test_embedding():
    table = nn.Embedding.from_pretrained(numbers(5, 4))
    table.qconfig = quantization.float_qparams_weight_only_qconfig
    check(lambda ids, table: table(ids), (torch.tensor([[4, 0, 2]]),), table=quantized.Embedding.from_float(table))


def test_activations_and_arithmetic_with_numbers():
    def model(x):
        x, ops = torch.quantize_per_tensor(x * 4, 0.1, 128, torch.quint8), torch.ops.quantized
        results = ops.relu6(x), ops.elu(x, 0.07, 30, 0.8), ops.add_scalar(x, 3.0), ops.mul_scalar(x, 1 / 6)
        return [y.dequantize() for y in (*results, ops.instance_norm(x, None, None, 1e-5, 0.03, 128))]

    check(model, (numbers(2, 3, 5),))
