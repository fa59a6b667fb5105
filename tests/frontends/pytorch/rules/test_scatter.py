import torch
import torch.nn.functional as F

from tests.frontends.pytorch.rules.against_eager import check, integers, real


def test_repeated_indices():
    def model(x, source, index):
        spread = index[:, None].expand(-1, 2)
        results = {
            f"{reduce} {own}": x.scatter_reduce(0, spread, source, reduce, include_self=own)
            for reduce in ("sum", "mean", "prod", "amax", "amin")
            for own in (True, False)
        }
        return results | {
            "slices": (x.index_add(0, index, source, alpha=2), x.index_fill(0, index, 7), x.scatter(0, spread, 1.5)),
            "reads": (x.gather(0, spread), x.take(index - 9), x.take_along_dim(index[:, None], 0)),
            "half": x.round().half().index_put((index,), source.round().half(), accumulate=True),
            "diagonal": x.diagonal_scatter(source[:2, 0], 1),
            "masked": x.masked_scatter(x[:, :1] > 0, source),
        }

    runs = [(real(5, 3), real(n, 3), integers(0, 4, n)) for n in (8, 13)]
    check(model, *runs, source=["n", 3], index=["n"])


def test_embedding_bags_that_are_empty_or_padded():
    def model(table, ids, offsets):
        return {
            mode: (
                F.embedding_bag(ids, table, offsets, mode=mode, padding_idx=-1),
                F.embedding_bag(ids, table, offsets, mode=mode),
            )
            for mode in ("sum", "mean", "max")
        }

    runs = [(real(4, 3), integers(0, 4, n), torch.tensor(at)) for n, at in [(7, [0, 2, 5]), (9, [0, 4, 4, 8])]]
    check(model, *runs, ids=["n"], offsets=["bags"])


def test_only_the_rows_that_are_read_are_renormalised():
    def model(table, ids):
        table = table.clone()
        return {"rows": F.embedding(ids, table, max_norm=2.0), "table": table}

    check(model, (real(5, 3), torch.tensor([[0, 3], [3, 1]])))
