import torch
import torch.nn.functional as F

from tests.frontends.pytorch.rules.against_eager import check, real


def test_products():
    def model(x, y):
        return {
            "matmul": (x @ y, x @ y[0, 0], y[0, 0] @ y, torch.outer(x[0, 0], y[0, 0])),
            "blends": (torch.baddbmm(x, x, y, beta=0.5, alpha=-2), torch.addmm(x[0].log(), x[0], y[0], beta=0)),
            "ellipsis": (torch.einsum("...ij,...jk->...ki", x, y[:1]), torch.einsum("...ij,jk", x, y[0])),
            "labels": (torch.einsum("bii->bi", y), torch.einsum("brA,bAa", x, y), torch.einsum("bij,->j", x, y.sum())),
            "tensordot": torch.tensordot(x, y, dims=([0, 2], [0, 1])),
            "cross": torch.linalg.cross(x, y[:, :1]),
            "distances": (torch.cdist(x, y), torch.cdist(x, y, 1), F.pdist(x[0]), F.cosine_similarity(x, y[:, :1], -1)),
        }

    check(model, (real(2, 4, 3), real(2, 3, 3)), (real(3, 5, 3), real(3, 3, 3)), x=["n", "m", 3], y=["n", 3, 3])
