"""Factorisations and solvers, as Loops, since ONNX has no operator for them. They are meant for small matrices.

Each function takes real matrices in the last two axes, with any batch axes before them. All sizes may be dynamic. It
computes in float64, and returns the type that it was given. None stops on a singular matrix: some return a `status`,
which the caller checks if its framework raises an error. As in LAPACK, that is an int32 for each matrix: 0, or the
first column at which the method failed, counted from 1.
"""

from converter.ops.linalg.elimination import LU, Solved, inverse, lu, signed_log_determinant, solve
from converter.ops.linalg.exponential import matrix_exp
from converter.ops.linalg.householder import Reflections, qr, reflect, reflections
from converter.ops.linalg.jacobi import singular_values, svd, symmetric_eigen
from converter.ops.linalg.least_squares import least_squares, pseudo_inverse, rank
from converter.ops.linalg.matrices import broadcast_batch, identity, mirrored, transpose
from converter.ops.linalg.triangular import cholesky, cholesky_solve, solve_triangular

__all__ = [
    "LU", "Reflections", "Solved", "broadcast_batch", "cholesky", "cholesky_solve", "identity", "inverse",
    "least_squares", "lu", "matrix_exp", "mirrored", "pseudo_inverse", "qr", "rank", "reflect", "reflections",
    "signed_log_determinant", "singular_values", "solve", "solve_triangular", "svd", "symmetric_eigen", "transpose",
]  # fmt: skip
