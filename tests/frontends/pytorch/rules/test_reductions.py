import math

import torch

from tests.frontends.pytorch.rules.against_eager import check, integers, real


def test_reductions_over_dynamic_axes():
    def model(x):
        return {
            "sums": (x.sum(), x.sum((0, 2), keepdim=True), x.mean(1), x.prod(1), (x > 0).sum(1), x.log().nanmean(1)),
            "extremes": (x.amin((0, 2)), *x.max(1), x.argmax(), x.round().argmin(1, keepdim=True)),
            "truth": ((x > 1).any(1), (x > -1.5).all(), x.relu().count_nonzero(1)),
            "logsumexp": ((x * 80).logsumexp(1), x.relu().log().logsumexp(2)),
            "spread": (x.var(), x.var(1, correction=0), *torch.std_mean(x, (0, 2), keepdim=True), x.var(1)),
            "norms": [torch.linalg.vector_norm(x, order, 1) for order in (0, 1, 2, 3, -math.inf)],
            "0-d": (x[0, 0, 0].sum(0), x[0, 0, 0].argmax(0), x[0, 0, 0].cumsum(0)),
        }

    check(model, (real(2, 3, 4),), (real(3, 6, 4),), (real(1, 1, 4),), x=["n", "m", 4])


def test_running_results():
    def model(x):
        return {
            str(axis): (x.cumsum(axis), x.cumprod(axis), x.logcumsumexp(axis), *x.round().cummax(axis), *x.cummin(axis))
            for axis in (0, 1)
        }

    check(model, (real(3, 5),), (real(9, 5),), (real(1, 5),), x=["n", 5])


def test_integer_totals_keep_every_digit_and_wrap_around():
    def model(x):
        return {"sums": (x.sum(), x.sum((0, 1), keepdim=True)), "product": x.prod(1), "int16": x.short().amax(1)}

    check(model, *[(integers(-(2**61), 2**61, n, 3) | 1,) for n in (2, 5, 0)], x=["n", 3])


def test_the_mean_of_no_selected_element_is_nan():
    check(lambda x: {"mean": x[x > 0].mean()}, (real(6),), (-real(6).abs(),))


def test_a_long_running_sum_does_not_drift():
    check(lambda x: {"wave": x.cumsum(0).sin()}, (real(50_000).abs(),), tolerance=1e-3)


def test_nan_is_both_the_largest_and_the_smallest():
    def model(x):
        return {"extremes": (*x.max(1), *x.min(0), x.amax(), x.argmin()), "norm": x.norm(math.inf, 1)}

    x = torch.tensor([[1, math.inf, math.nan, math.nan], [2, -math.inf, math.inf, 0], [math.nan, 3, 1, 0]])
    check(model, (x,))
