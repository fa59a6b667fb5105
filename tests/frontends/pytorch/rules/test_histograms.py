import pytest
import torch

from tests.frontends.pytorch.rules.against_eager import check, check_rule, real

aten = torch.ops.aten


def test_values_on_the_edges_and_outside():
    x = torch.tensor([-1.0, 0, 0.5, 1, 3, 3.5])
    check_rule(aten.histogram, x, torch.tensor([0.0, 1, 3]), density=True)
    check_rule(aten.histogram, x, 9)


def test_two_dimensions_with_weights():
    check_rule(aten.histogramdd, real(40, 2), [3, 4], [-1.0, 1.0, -2.0, 1.5], real(40).abs(), True)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min", "prod"])
@pytest.mark.parametrize("initial", [None, 0.5])
def test_segments_that_may_be_empty(reduce, initial):
    def model(x, lengths):
        return torch.segment_reduce(x, reduce, lengths=lengths, initial=initial)

    check(model, (real(5, 2), torch.tensor([2, 0, 3])))
