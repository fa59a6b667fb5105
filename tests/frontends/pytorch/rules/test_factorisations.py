import pytest
import torch
from torch import linalg

from converter import convert
from tests.frontends.pytorch.modules import Function, assert_stops
from tests.frontends.pytorch.rules.against_eager import check, check_rule, real


def test_factors_on_a_dynamic_batch():
    def model(x):
        square = x.mT @ x + torch.eye(3)
        packed, pivots = linalg.lu_factor(x[:, :3])
        return {
            "qr": (*linalg.qr(x), *linalg.qr(x, "complete"), *linalg.qr(x.mT)),
            "lu": (*linalg.lu(x), pivots, linalg.lu_solve(packed, pivots, x, left=False)),
            "cholesky": (linalg.cholesky(square, upper=True), torch.cholesky_solve(x.mT, linalg.cholesky(square))),
            "exp": linalg.matrix_exp(x[:, :3]),
        }

    check(model, (real(2, 4, 3),), (real(1, 4, 3),), x=["batch", 4, 3], tolerance=1e-4)


def test_what_does_not_depend_on_the_signs_of_vectors():
    def model(x):
        u, values, vh = linalg.svd(x, full_matrices=False)
        eigenvalues, vectors = linalg.eigh(x[:, :3], "U")
        return {
            "svd": (u @ vh, values, vh.abs(), linalg.pinv(x), linalg.matrix_rank(x[..., :1] * x[:, :1])),
            "eigh": (eigenvalues, vectors.abs()),
        }

    check(model, (real(2, 4, 3),), (real(5, 4, 3),), x=["batch", 4, 3], tolerance=1e-4)


@pytest.mark.parametrize("driver", [None, "gels", "gelsd"])
@pytest.mark.parametrize("rows", [2, 5])
def test_least_squares(driver, rows):
    check_rule(torch.ops.aten.linalg_lstsq, real(2, rows, 3), real(2, rows, 4), driver=driver)


def test_cholesky_of_an_indefinite_matrix_stops(tmp_path):
    convert(Function(linalg.cholesky), tmp_path / "m.onnx", sample=(torch.eye(2),), verify=False)
    assert_stops(tmp_path / "m.onnx", (-torch.eye(2),), "positive definite")
