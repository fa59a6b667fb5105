import torch
import torch.ao.quantization.fx._decomposed  # registers the operators

from converter import convert
from tests.frontends.pytorch.modules import Function
from tests.frontends.pytorch.rules.against_eager import check, real
from tests.support import operators

ops = torch.ops.quantized_decomposed


def test_values_between_two_levels_round_as_in_pytorch():
    def model(x, scales, zeros):
        return {
            "tensor": torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15),
            "channel": torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -8, 7),
        }

    check(model, ((real(2, 200) * 20).round() / 20, torch.tensor([0.1, 0.3]), torch.tensor([1, -2]).int()))


def test_decomposed_operators():
    def model(x, scales, zeros):
        grid, rows = (-100, 100, torch.int8), (scales, zeros, 0, -128, 127, torch.int8)
        chosen = ops.choose_qparams.tensor(x, 0, 255, 1e-7, torch.uint8)
        tokens = (*ops.choose_qparams_per_token_asymmetric(x, torch.int8), -128, 127, torch.int8)
        groups = (torch.full((2, 4), 0.3), torch.ones(2, 4), -8, 7, torch.int8, 50)
        levels = ops.quantize_per_tensor(x, 0.1, 3, *grid)
        again = ops.quantize_per_tensor(ops.dequantize_per_tensor(levels, 0.1, 3, *grid) * 7, 0.13, -2, *grid)
        return {
            "tensor": (levels, again, ops.quantize_per_tensor(x, 0.001, 0, -(2**15), 2**15 - 1, torch.int16)),
            "channel": ops.dequantize_per_channel(ops.quantize_per_channel(x, *rows), *rows),
            "chosen": (*chosen, ops.quantize_per_tensor.tensor(x, *chosen, 0, 255, torch.uint8)),
            "symmetric": ops.choose_qparams_symmetric.tensor(x, -127, 127, 1e-7, torch.int8),
            "token": ops.dequantize_per_token(ops.quantize_per_token(x, *tokens), *tokens, torch.float32),
            "group": ops.dequantize_per_channel_group(
                ops.quantize_per_channel_group(x, *groups), *groups, torch.float32
            ),
        }

    check(model, ((real(2, 200) * 20).round() / 20, torch.tensor([0.1, 0.3]), torch.tensor([1, -2])))


def test_nothing_stands_between_a_layer_and_its_rounding(tmp_path):
    def model(x, w):
        x, w = (torch.fake_quantize_per_tensor_affine(y, 0.03, 0, -128, 127) for y in (x, w))
        return torch.fake_quantize_per_tensor_affine(x @ w, 0.07, 128, 0, 255)

    convert(Function(model), tmp_path / "m.onnx", sample=(real(2, 4), real(4, 3)))
    assert operators(tmp_path / "m.onnx")[-4:] == ["DequantizeLinear", "MatMul", "QuantizeLinear", "DequantizeLinear"]
