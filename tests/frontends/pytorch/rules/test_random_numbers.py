import numpy as np
import torch

from converter import convert
from tests.frontends.pytorch.modules import Function
from tests.support import run_onnx

DRAWS = 20_000  # the tolerances below are at least seven standard errors


def test_draws_have_the_distributions_that_were_asked_for(tmp_path):
    def model(weights):
        blank = weights.new_empty(DRAWS)
        return (
            blank.clone().normal_(3, 0.5),
            torch.normal(weights[0].expand(DRAWS), 0.5),
            blank.clone().uniform_(-1, 0.5),
            torch.randint(-1, 3, (DRAWS,)),
            torch.multinomial(weights, DRAWS, replacement=True),
            torch.multinomial(weights.expand(DRAWS, -1), 2),
            torch.randperm(100),
        )

    weights = torch.tensor([1.0, 0, 3, 4])
    convert(Function(model), tmp_path / "m.onnx", sample=(weights,))
    first, second, uniform, whole, replaced, pairs, order = run_onnx(tmp_path / "m.onnx", weights.numpy())
    moments = [first.mean(), first.std(), second.mean(), second.std(), np.corrcoef(first, second)[0, 1] / 2]
    np.testing.assert_allclose(moments, [3, 0.5, 1, 0.5, 0], atol=0.03)
    np.testing.assert_allclose([uniform.min(), uniform.mean(), uniform.max()], [-1, -0.25, 0.5], atol=0.03)
    np.testing.assert_allclose(np.bincount(whole + 1) / DRAWS, [0.25] * 4, atol=0.03)
    for chosen in (replaced, pairs[:, 0]):
        np.testing.assert_allclose(np.bincount(chosen) / DRAWS, weights / 8, atol=0.03)
    assert (pairs[:, 0] != pairs[:, 1]).all()
    assert 1 not in pairs
    assert sorted(order) == list(range(100)) != list(order)
