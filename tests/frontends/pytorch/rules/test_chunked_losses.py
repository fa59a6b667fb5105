import pytest
import torch
import torch.nn.functional as F

from tests.frontends.pytorch.rules.against_eager import check, real
from tests.versions import needs


@pytest.mark.parametrize("reduction", ["none", "mean"])
@needs("torch", "2.14", "linear_cross_entropy")
def test_chunks_change_nothing(reduction):
    def model(x, weight, target):
        options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=2)
        return F.linear_cross_entropy(x, weight, target, reduction=reduction, options=options)

    check(model, (real(5, 3), real(4, 3), torch.tensor([0, 3, -100, 1, 1])))
