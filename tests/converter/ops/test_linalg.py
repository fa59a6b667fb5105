"""Each formula is built once, with all sizes dynamic, and compared with NumPy or with its definition."""

import numpy as np
import pytest
from onnx_ir import DataType

from converter.ir.builder import Builder
from converter.ops import linalg
from tests.support import assert_close, run_onnx
from tests.versions import is_older


def built(formula, columns="columns"):
    b = Builder()
    results = formula(b, b.input("x", DataType.DOUBLE, ["batch", "rows", columns]))
    model = b.finish({f"y{number}": y for number, y in enumerate(results)})
    return lambda x: run_onnx(model, x)


def matrices(rows, columns):
    return np.random.default_rng(rows * columns).normal(size=(3, rows, columns))


def degenerate(rows, columns):
    """Matrices of rank 0, of rank 1, with equal singular values, and of any kind."""
    shape = rows, columns
    return np.stack([np.zeros(shape), np.ones(shape), np.eye(*shape)[::-1], *matrices(*shape)])


def close(got, want):
    np.testing.assert_allclose(got, np.broadcast_to(want, got.shape), atol=1e-10)


SHAPES = [(1, 1), (2, 2), (5, 3), (3, 6), (12, 12)]


def test_square_systems():
    def formulas(b, x):
        triangles = (linalg.solve_triangular(b, x, x, upper=upper) for upper in (True, False))
        return [*linalg.inverse(b, x), *linalg.signed_log_determinant(b, x), *triangles]

    run = built(formulas, "rows")
    for x in (matrices(1, 1), matrices(4, 4), matrices(3, 3)[:0]):
        inverse, status, sign, logarithm, upper, lower = run(x)
        assert not status.any()
        close(inverse, np.linalg.inv(x))
        close(sign * np.exp(logarithm), np.linalg.det(x))
        close(np.triu(x) @ upper, x)
        close(np.tril(x) @ lower, x)
    assert run(degenerate(3, 3))[1].tolist() == [1, 2, 0, 0, 0, 0]


def test_cholesky_tells_where_it_fails():
    run, x = built(linalg.cholesky, "rows"), matrices(4, 6)
    close(run(np.tril(x @ x.mT))[0], np.linalg.cholesky(x @ x.mT))
    assert run(np.stack([np.eye(2), -np.eye(2), np.ones((2, 2))]))[1].tolist() == [0, 1, 2]


def test_lu_and_qr():
    run = built(lambda b, x: [*linalg.lu(b, x), *linalg.qr(b, x), *linalg.qr(b, x, complete=True)])
    for rows, columns in SHAPES:
        x, inner = degenerate(rows, columns), min(rows, columns)
        packed, _, order, _, *factors = run(x)
        lower, upper = np.tril(packed, -1)[..., :inner] + np.eye(rows, inner), np.triu(packed)[:, :inner]
        close(lower @ upper, np.take_along_axis(x, order[..., None], 1))
        close(factors[0] @ factors[1], x)
        for got, want in zip(factors, [*np.linalg.qr(x), *np.linalg.qr(x, "complete")], strict=True):
            close(got[2:], want[2:])


@pytest.mark.parametrize("complete", [False, True])
def test_svd(complete):
    run = built(lambda b, x: [*linalg.svd(b, x, complete=complete), linalg.pseudo_inverse(b, x, 1e-9)])
    for shape in SHAPES:
        x, inner = degenerate(*shape), min(shape)
        u, values, v, inverse = run(x)
        wanted = np.linalg.svd(x, complete)
        assert (u.shape, v.mT.shape) == (wanted.U.shape, wanted.Vh.shape)
        close(values, wanted.S)
        close(u[..., :inner] * values[:, None] @ v.mT[:, :inner], x)
        close(u.mT @ u, np.eye(u.shape[-1]))
        close(v.mT @ v, np.eye(v.shape[-1]))
        close(inverse, np.linalg.pinv(x, 1e-9))
    if not is_older("onnxruntime", "1.32"):  # whose TopK crashes without rows, until a conversion mends it
        assert run(matrices(3, 2)[:0])[1].shape == (0, 2)


def test_symmetric_eigen():
    run = built(lambda b, x: linalg.symmetric_eigen(b, linalg.mirrored(b, x, upper=False)), "rows")
    for size in (1, 2, 7, 24):
        x = degenerate(size, size)
        values, vectors = run(x)
        close(values, np.linalg.eigvalsh(x))
        close(np.tril(vectors * values[:, None] @ vectors.mT), np.tril(x))
        close(vectors.mT @ vectors, np.eye(size))


def test_exponential_of_small_and_large_matrices_in_one_batch():
    x = matrices(4, 4) * np.array([1e-3, 1, 30])[:, None, None]
    values, vectors = np.linalg.eig(x)
    wanted = (vectors * np.exp(values)[:, None] @ np.linalg.inv(vectors)).real
    for got, want in zip(built(lambda b, x: [linalg.matrix_exp(b, x)], "rows")(x)[0], wanted, strict=True):
        assert_close(got, want, 1e-10)
