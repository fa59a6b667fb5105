import pytest
import torch
import torch.nn.functional as F

from tests.frontends.pytorch.rules.against_eager import check, real


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_activations_hold_for_large_inputs(dtype, tolerance):
    plain = "relu relu6 leaky_relu elu selu gelu silu mish hardsigmoid hardswish softplus logsigmoid softshrink glu"

    def model(x):
        return {name: getattr(F, name)(x) for name in plain.split()} | {
            "settings": (F.gelu(x, approximate="tanh"), F.softplus(x, 2, 1), F.celu(x, 0.5), F.threshold(x, 0.5, -2)),
            "softmax": (x.softmax(0), x.log_softmax(1), x[0, 0].softmax(0)),
        }

    check(model, (real(5, 4).to(dtype),), (real(3, 4, spread=200).to(dtype),), tolerance=tolerance, x=["n", 4])


def test_prelu_slopes_lie_along_the_channels():
    check(lambda x, w: {"each": F.prelu(x, w), "shared": F.prelu(x[0, 0], w[:1])}, (real(2, 3, 3), real(3)))


def test_a_saturated_tanh_is_one_when_it_is_truncated():
    check(lambda x: (x.tanh() * 127).int(), (torch.tensor([-30.0, -9.5, 0.3, 9.5, 12.0]),))
