"""The rank, the pseudo-inverse and least squares, with PyTorch's tolerances for a singular value that counts as 0."""

from __future__ import annotations

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops import linalg
from converter.ops.linalg.least_squares import Tolerance

from .assertions import located
from .factorisations import finite, nothing
from .numeric import reduce
from .table import rule


def _tolerances(b: Builder, x: Value, atol: Tolerance | None, rtol: Tolerance | None) -> tuple[Tolerance, Tolerance]:
    """The relative and the absolute one."""
    if rtol is None:
        rtol = b.Mul(b.const(b.max(*b.shape(x)[-2:]), DataType.DOUBLE), float(b.dtype(x).eps))
        rtol = rtol if atol is None else b.Where(b.Greater(b.const(atol, DataType.DOUBLE), 0), 0, rtol)
    return rtol, 0 if atol is None else atol


def _matrix(b: Builder, x: Value, hermitian: bool) -> Value:
    return linalg.mirrored(b, x, upper=False) if hermitian else finite(b, x)


@rule("aten.linalg_pinv.atol_rtol_float", "aten.linalg_pinv.atol_rtol_tensor")
def pinv(
    b: Builder, x: Value, *, atol: Tolerance | None = None, rtol: Tolerance | None = None, hermitian: bool = False
) -> Value:
    return linalg.pseudo_inverse(b, _matrix(b, x, hermitian), *_tolerances(b, x, atol, rtol))


@rule("aten.linalg_pinv.default", "aten.linalg_pinv.rcond_tensor", "aten.pinverse")
def pinv_by_ratio(b: Builder, x: Value, rcond: Tolerance = 1e-15, hermitian: bool = False) -> Value:
    return pinv(b, x, rtol=rcond, hermitian=hermitian)


@rule("aten.linalg_matrix_rank.atol_rtol_float", "aten.linalg_matrix_rank.atol_rtol_tensor")
def matrix_rank(
    b: Builder, x: Value, *, atol: Tolerance | None = None, rtol: Tolerance | None = None, hermitian: bool = False
) -> Value:
    return linalg.rank(b, _matrix(b, x, hermitian), *_tolerances(b, x, atol, rtol))


@rule("aten.linalg_matrix_rank.default", "aten.linalg_matrix_rank.tol_tensor")
def matrix_rank_by_limit(b: Builder, x: Value, tol: Tolerance, hermitian: bool = False) -> Value:
    return matrix_rank(b, x, atol=tol, rtol=0, hermitian=hermitian)


@rule("aten.linalg_lstsq")
def lstsq(
    b: Builder, matrix: Value, right: Value, rcond: float | None = None, *, driver: str | None = None
) -> list[Value]:
    """The driver decides which of the residuals, the rank and the singular values PyTorch returns."""
    driver, dtype = (driver or "gelsy").lower(), b.dtype(matrix)
    is_vector = b.rank(right) == 1 or b.dims(right) == b.dims(matrix)[:-1]
    right = b.Unsqueeze(right, [-1]) if is_vector else right
    matrix = linalg.broadcast_batch(b, finite(b, matrix), right)
    # LAPACK reads a negative `rcond` as the machine's precision.
    limit = _tolerances(b, matrix, None, float(dtype.eps) if rcond is not None and rcond < 0 else rcond)[0]
    limit = float(DataType.DOUBLE.eps) if driver == "gels" else limit
    solution, rank = linalg.least_squares(b, matrix, right, limit), linalg.rank(b, matrix, limit)
    if driver == "gels":
        b.require(b.Equal(rank, b.min(*b.shape(matrix)[-2:])), located(b, "a matrix of full rank"))
    return [
        b.Squeeze(solution, [-1]) if is_vector else solution,
        nothing(b, dtype) if driver == "gelsy" else _residuals(b, matrix, right, solution, rank),
        nothing(b, DataType.INT64) if driver == "gels" else rank,
        linalg.singular_values(b, matrix) if driver in ("gelsd", "gelss") else nothing(b, dtype),
    ]


def _residuals(b: Builder, matrix: Value, right: Value, solution: Value, rank: Value) -> Value:
    """They are empty unless all matrices are tall and of full rank."""
    rows, columns = b.shape(matrix)[-2:]
    if rows == columns or (isinstance(rows, int) and isinstance(columns, int) and rows < columns):
        return nothing(b, b.dtype(matrix))
    error = b.Sub(b.MatMul(matrix, solution), right)
    sums = reduce(b, "ReduceSum", b.Mul(error, error), -2)
    is_given = b.And(b.Equal(reduce(b, "ReduceMin", rank), columns), b.Greater(b.const(rows), columns))
    return b.Slice(sums, [0], [b.Where(is_given, b.const(b.dim(sums, 0)), 0)], [0])
