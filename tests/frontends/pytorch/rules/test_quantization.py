import torch

from tests.frontends.pytorch.rules.against_eager import check, real


def test_values_between_two_levels_round_as_in_pytorch():
    def model(x, scales, zeros):
        return {
            "tensor": torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15),
            "channel": torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -8, 7),
        }

    check(model, ((real(2, 200) * 20).round() / 20, torch.tensor([0.1, 0.3]), torch.tensor([1, -2]).int()))
