"""Cholesky, LU, QR, eigenvalues of symmetric matrices, and the singular value decomposition."""

from __future__ import annotations

from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ops import linalg
from converter.ops.arithmetic import is_finite
from converter.ops.linalg import matrices
from converter.ops.tensors import filled

from .assertions import check_status, located
from .table import rule


def nothing(b: Builder, dtype: DataType) -> Value:
    """What PyTorch returns for a result that was not asked for."""
    return b.const([], dtype)


def finite(b: Builder, x: Value) -> Value:
    b.require(is_finite(b, x), located(b, "a finite matrix"))
    return x


@rule("aten.linalg_cholesky_ex")
def cholesky_with_status(b: Builder, x: Value, upper: bool = False, check_errors: bool = False) -> tuple[Value, Value]:
    lower, status = linalg.cholesky(b, linalg.transpose(b, x) if upper else x)
    if check_errors:
        b.require(b.Equal(status, 0), located(b, "a positive definite matrix"))
    return linalg.transpose(b, lower) if upper else lower, status


@rule("aten.linalg_cholesky", "aten.cholesky")
def cholesky(b: Builder, x: Value, upper: bool = False) -> Value:
    return cholesky_with_status(b, x, upper, check_errors=True)[0]


@rule("aten.linalg_lu_factor_ex")
def lu_with_status(b: Builder, x: Value, pivot: bool = True, check_errors: bool = False) -> tuple[Value, Value, Value]:
    if not pivot:
        raise Refusal("LU without pivoting is not supported", "pass pivot=True, as PyTorch requires on a CPU")
    found = linalg.lu(b, x)
    if check_errors:
        check_status(b, found.status)
    return found.packed, b.cast(b.Add(found.swaps, 1), DataType.INT32), found.status


@rule("aten._lu_with_info")
def older_lu(b: Builder, x: Value, pivot: bool = True, check_errors: bool = True) -> tuple[Value, Value, Value]:
    """PyTorch ignores `check_errors` here."""
    return lu_with_status(b, x, pivot)


@rule("aten.linalg_lu_factor")
def lu_factor(b: Builder, x: Value, pivot: bool = True) -> tuple[Value, Value]:
    return lu_with_status(b, x, pivot, check_errors=True)[:2]


@rule("aten.linalg_lu")
def lu(b: Builder, x: Value, pivot: bool = True) -> list[Value]:
    return lu_unpack(b, *lu_with_status(b, x, pivot)[:2])


@rule("aten.lu_unpack")
def lu_unpack(
    b: Builder, packed: Value, pivots: Value, unpack_data: bool = True, unpack_pivots: bool = True
) -> list[Value]:
    dtype, inner = b.dtype(packed), matrices.shorter_side(b, packed)
    permutation = row_order(b, packed, pivots) if unpack_pivots else nothing(b, dtype)
    if not unpack_data:
        return [permutation, nothing(b, dtype), nothing(b, dtype)]
    below = b.Trilu(matrices.leading(b, packed, -1, inner), -1, upper=0)
    lower = b.Add(below, linalg.identity(b, b.dim(packed, -2), inner, dtype))
    return [permutation, lower, b.Trilu(matrices.leading(b, packed, -2, inner))]


def row_order(b: Builder, packed: Value, pivots: Value) -> Value:
    """The P of `P @ L @ U`, from LAPACK's pivots: at step k, row k was swapped with row `pivots[k] - 1`."""
    rows, swaps = matrices.positions(b, packed)[0], b.Unsqueeze(b.Sub(b.cast(pivots, DataType.INT64), 1), [-2])

    def swap(k: Value, places: Value) -> list[Value]:
        other = matrices.column(b, swaps, k)
        return [b.Where(b.Equal(places, k), other, b.Where(b.Equal(places, other), k, places))]

    (places,) = matrices.repeat(b, b.dim(pivots, -1), [linalg.broadcast_batch(b, rows, swaps)], swap)
    return b.cast(b.Equal(places, linalg.transpose(b, rows)), b.dtype(packed))


@rule("aten.linalg_qr")
def qr(b: Builder, x: Value, mode: str = "reduced") -> tuple[Value, Value]:
    q, r = linalg.qr(b, x, complete=mode == "complete")
    return nothing(b, b.dtype(x)) if mode == "r" else q, r


@rule("aten.qr")
def older_qr(b: Builder, x: Value, some: bool = True) -> tuple[Value, Value]:
    return linalg.qr(b, x, complete=not some)


@rule("aten.geqrf")
def geqrf(b: Builder, x: Value) -> list[Value]:
    return list(linalg.reflections(b, x))


@rule("aten.linalg_householder_product", "aten.orgqr")
def householder_product(b: Builder, packed: Value, tau: Value) -> Value:
    return linalg.reflect(b, linalg.Reflections(packed, tau), linalg.identity(b, b.dim(packed, -2), b.dim(packed, -1)))


@rule("aten.ormqr")
def ormqr(b: Builder, packed: Value, tau: Value, x: Value, left: bool = True, transpose: bool = False) -> Value:
    q = linalg.Reflections(packed, tau)
    if left:
        return linalg.reflect(b, q, x, transposed=transpose)
    return linalg.transpose(b, linalg.reflect(b, q, linalg.transpose(b, x), transposed=not transpose))


@rule("aten.linalg_eigh", "aten._linalg_eigh")
def eigh(b: Builder, x: Value, UPLO: str = "L", compute_v: bool = True) -> tuple[Value, Value]:
    values, vectors = linalg.symmetric_eigen(b, linalg.mirrored(b, x, upper=UPLO.upper() == "U"))
    return values, vectors if compute_v else nothing(b, b.dtype(x))


@rule("aten.linalg_eigvalsh")
def eigvalsh(b: Builder, x: Value, UPLO: str = "L") -> Value:
    return eigh(b, x, UPLO)[0]


@rule("aten.linalg_svdvals")
def svdvals(b: Builder, x: Value, driver: str | None = None) -> Value:
    return linalg.singular_values(b, finite(b, x))


@rule("aten.linalg_svd")
def svd(b: Builder, x: Value, full_matrices: bool = True, driver: str | None = None) -> list[Value]:
    u, values, v = linalg.svd(b, finite(b, x), complete=full_matrices)
    return [u, values, linalg.transpose(b, v)]


@rule("aten._linalg_svd")
def svd_if_wanted(
    b: Builder, x: Value, full_matrices: bool = False, compute_uv: bool = True, driver: str | None = None
) -> list[Value]:
    return svd(b, x, full_matrices) if compute_uv else [nothing(b, b.dtype(x)), svdvals(b, x), nothing(b, b.dtype(x))]


@rule("aten.svd")
def older_svd(b: Builder, x: Value, some: bool = True, compute_uv: bool = True) -> list[Value]:
    if compute_uv:
        return list(linalg.svd(b, finite(b, x), complete=not some))
    u, v = (filled(b, [*b.shape(x)[:-2], size, size], 0, b.dtype(x)) for size in b.shape(x)[-2:])
    return [u, svdvals(b, x), v]
