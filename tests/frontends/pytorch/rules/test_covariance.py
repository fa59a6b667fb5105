import pytest
import torch

from tests.frontends.pytorch.rules.against_eager import check_rule, real


@pytest.mark.parametrize("x", [real(3, 7), real(1, 4), real(5), torch.tensor([[1, 2, 4], [3, 3, 3]])])
def test_variables_in_rows(x):
    check_rule(torch.ops.aten.cov, x, correction=0)
    check_rule(torch.ops.aten.corrcoef, x)
