import pytest
import torch

from tests.frontends.pytorch.rules.against_eager import check_rule, real

aten = torch.ops.aten


@pytest.mark.parametrize("reduction", [0, 1])
@pytest.mark.parametrize("padded", [True, False])
def test_ctc_with_repeated_empty_and_impossible_targets(reduction, padded):
    targets, lengths = torch.tensor([[1, 1, 2], [3, 0, 0], [0, 0, 0], [2, 2, 2]]), torch.tensor([3, 1, 0, 3])
    targets = targets if padded else targets[targets > 0]
    steps = torch.tensor([6, 4, 5, 4])
    check_rule(aten.ctc_loss, real(6, 4, 5).log_softmax(2), targets, steps, lengths, 0, reduction, bool(reduction))


def test_labels_end_at_the_first_minus_one():
    check_rule(aten.multilabel_margin_loss, real(3, 4), torch.tensor([[3, 0, -1, 1], [-1, 2, 2, 2], [1, 1, 0, 2]]), 0)
