import math

import torch

from tests.frontends.pytorch.rules.against_eager import check, real


def test_elimination_pivots_past_zeros():
    def model(x):
        return {
            "inverse": (torch.linalg.inv(x), torch.linalg.matrix_power(x, -3)),
            "determinant": (torch.linalg.det(x), torch.linalg.det(x.double()), *torch.linalg.slogdet(x)),
            "norm": torch.linalg.matrix_norm(x),
        }

    def run(batch, size):
        return ((real(batch, size, size).triu() + 4 * torch.eye(size)).flip(1),)

    check(model, run(2, 3), run(1, 6), x=["batch", "n", "n"])


def test_solving_for_a_vector_and_from_the_right():
    def model(x, y):
        return {"vector": torch.linalg.solve(x, y[0]), "right": torch.linalg.solve(x, y, left=False)}

    check(model, (real(2, 4, 4), real(3, 4)))


def test_matrix_norms():
    check(lambda x: {"norms": [torch.linalg.norm(x, order, (2, 0)) for order in (1, -1, math.inf)]}, (real(2, 3, 4),))


def test_norms_from_singular_values():
    def model(x):
        return [torch.linalg.matrix_norm(x, order, (2, 0), keepdim=order == 2) for order in (2, -2, "nuc")]

    check(model, (real(3, 2, 4),))


def test_triangular_systems_ignore_the_other_half():
    def model(x, y):
        return {
            "upper": torch.linalg.solve_triangular(x, y, upper=True),
            "unit": torch.linalg.solve_triangular(x, y, upper=False, left=False, unitriangular=True),
        }

    check(model, (real(3, 3, 3) + 3 * torch.eye(3), real(3, 3)))
