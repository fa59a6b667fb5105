import torch
import torch.nn.functional as F

from tests.frontends.pytorch.rules.against_eager import check, integers, real


def test_order_with_ties_and_nan():
    def model(x):
        coarse, holes = x.round(), x.log()
        return {
            "sort": (*coarse.sort(dim=1, descending=True, stable=True), *holes.sort(dim=1, stable=True)),
            "topk": (*x.topk(x.size(1) // 2), *x.topk(2, largest=False), *x.kthvalue(2)),
            "median": (*coarse.median(1), holes.median(1).values, holes.nanmedian(1).values, x.median()),
            "mode": tuple(coarse.mode(1)),
        }

    check(model, (real(2, 8),), (real(3, 13),), x=["n", "m"])


def test_results_whose_size_depends_on_the_data():
    def model(x):
        return {
            "found": ((x > 1).nonzero(), *torch.where(x > 1), x.masked_select(x[:1] > 1), (x > 9).nonzero()),
            "unique": (*x.unique(return_inverse=True, return_counts=True), x.unique(dim=0)),
            "runs": x.unique_consecutive(return_inverse=True, return_counts=True),
            "counts": (x.flatten().bincount(minlength=2), F.one_hot(x, 4), x.float().histc(3)),
        }

    check(model, (integers(0, 4, 3, 2),), (integers(0, 3, 9, 2),), x=["n", 2])


def test_searching_on_and_between_edges():
    def model(edges, x):
        fixed = torch.tensor([-1.0, 0.0, 0.0, 1.5])
        return {
            "batched": (torch.searchsorted(edges, x), torch.searchsorted(edges, x, side="right", out_int32=True)),
            "shared": (torch.bucketize(x, fixed), torch.bucketize(x.log(), fixed, right=True)),
        }

    runs = [(real(2, n).round().sort().values, real(2, 9).mul(2).round() / 2) for n in (5, 8, 1)]
    check(model, *runs, edges=[2, "n"])


def test_each_nan_is_distinct():
    values = torch.tensor([2, torch.nan, 1, 2, torch.nan, 0, 1])
    check(lambda x: {"unique": x.unique(return_inverse=True, return_counts=True)}, (values,))


def test_rows_with_nan_are_all_distinct():
    def forward(x):
        rows, inverse, counts = torch.unique(x, dim=0, return_inverse=True, return_counts=True)
        return rows[inverse], counts[inverse], rows.nan_to_num(100.0).sum(0)

    check(forward, (torch.tensor([[1.0, 2], [1, 2], [3, 4], [0, torch.nan], [0, torch.nan]]),))
