"""Eigenvalues of symmetric matrices and singular values, by Jacobi's method.

Each step rotates all columns at once, in pairs: at step s, column i with column (s - i) mod n. A sweep of n steps
meets every pair. Sweeps go on until one has nothing to rotate, which takes fewer than ten for a small matrix.

No framework defines the sign of a vector, or the basis for equal values, and LAPACK's choice is not reproduced.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.linalg import matrices as m
from converter.ops.linalg.householder import qr
from converter.ops.tensors import arange

_MOST_SWEEPS = 60
_ROUNDING = 4e-15  # in float64, for a matrix of norm 1
_NOTHING = 1e-34  # the product of two columns that hold only rounding errors


def symmetric_eigen(b: Builder, x: Value) -> tuple[Value, Value]:
    """The eigenvalues in ascending order, and the eigenvectors as columns. `x` must be symmetric: see `mirrored`."""
    work, norm = _normalised(b, x)
    work, vectors = _sweeps(b, work, _pair_elements, both_sides=True)
    values, order = _sorted(b, m.diagonal(b, work), b.dim(x, -1), largest=False)
    return _rescaled(b, values, norm, x), b.cast(_picked(b, vectors, order), b.dtype(x))


def singular_values(b: Builder, x: Value) -> Value:
    """In descending order."""
    work, norm = _normalised(b, m.transpose(b, x) if _is_wide(b, x) else x)
    work, _ = _sweeps(b, work, _pair_products, both_sides=False)
    return _rescaled(b, _sorted(b, _lengths(b, work), m.shorter_side(b, x), largest=True)[0], norm, x)


def svd(b: Builder, x: Value, *, complete: bool = False) -> tuple[Value, Value, Value]:
    """U, the singular values in descending order, and V, not transposed. If `complete`, U and V are square."""
    if _is_wide(b, x):
        v, values, u = svd(b, m.transpose(b, x), complete=complete)
        return u, values, v
    (work, norm), count = _normalised(b, x), m.shorter_side(b, x)
    work, v = _sweeps(b, work, _pair_products, both_sides=False)
    values, order = _sorted(b, _lengths(b, work), b.dim(x, -1), largest=True)
    kept = m.leading(b, order, -1, count)
    # The columns are now orthogonal. QR normalises them, and also finds directions for those that are zero.
    u, r = qr(b, _picked(b, work, kept), complete=complete)
    u = b.Where(b.Less(m.diagonal(b, m.transpose(b, r)), 0), b.Neg(u), u)
    values, v = _rescaled(b, m.leading(b, values, -1, count), norm, x), _picked(b, v, order if complete else kept)
    return b.cast(u, b.dtype(x)), values, b.cast(v, b.dtype(x))


def _is_wide(b: Builder, x: Value) -> bool:
    """Only for speed: the method works on a wide matrix too."""
    rows, columns = b.dims(x)[-2:]
    return isinstance(rows, int) and (not isinstance(columns, int) or rows < columns)


def _normalised(b: Builder, x: Value) -> tuple[Value, Value]:
    x = m.wide(b, x)
    norm = b.Sqrt(b.ReduceSum(b.Mul(x, x), [b.rank(x) - 2, b.rank(x) - 1]))
    return b.assume_shape(b.Div(x, b.Where(b.Equal(norm, 0), 1, norm)), b.dims(x)), norm


def _rescaled(b: Builder, values: Value, norm: Value, x: Value) -> Value:
    return b.cast(b.Squeeze(b.Mul(values, norm), [-2]), b.dtype(x))


def _lengths(b: Builder, x: Value) -> Value:
    return b.Sqrt(_column_products(b, x, x))


def _column_products(b: Builder, x: Value, y: Value) -> Value:
    return b.ReduceSum(b.Mul(x, y), [b.rank(x) - 2])


def _sorted(b: Builder, values: Value, count: Int, *, largest: bool) -> list[Value]:
    found = b.node("TopK", [values, [count]], {"axis": -1, "largest": largest}, 2)
    return [b.assume_shape(y, [*b.shape(values)[:-1], count]) for y in found]


def _picked(b: Builder, x: Value, columns: Value) -> Value:
    shape = [*b.shape(x)[:-1], b.dim(columns, -1)]
    return b.assume_shape(b.GatherElements(x, b.Expand(columns, shape), axis=-1), shape)


# Each of these gives a symmetric 2 x 2 matrix for each column and its partner: the column's own diagonal element, the
# element off the diagonal, and the size below which that one counts as zero.
_Pairs = Callable[[Builder, Value, Value], tuple[Value, Value, Any]]


def _pair_elements(b: Builder, work: Value, partners: Value) -> tuple[Value, Value, Any]:
    shared = m.diagonal(b, b.Gather(work, partners, axis=-1))
    # Rounding makes the matrix slightly asymmetric, and both columns must turn by the same angle.
    return m.diagonal(b, work), b.Mul(b.Add(shared, b.Gather(shared, partners, axis=-1)), 0.5), _ROUNDING


def _pair_products(b: Builder, work: Value, partners: Value) -> tuple[Value, Value, Any]:
    own = _column_products(b, work, work)
    negligible = b.Add(b.Mul(b.Sqrt(b.Mul(own, b.Gather(own, partners, axis=-1))), _ROUNDING), _NOTHING)
    return own, _column_products(b, work, b.Gather(work, partners, axis=-1)), negligible


def _sweeps(b: Builder, start: Value, pairs: _Pairs, *, both_sides: bool) -> tuple[Value, Value]:
    """The rotated matrix, and the product of the rotations. With `both_sides`, its rows are rotated too."""
    size = b.dim(start, -1)
    columns, modulus = arange(b, size), b.const(size)

    def rotate(step: Value, work: Value, product: Value, turns: Value) -> list[Value]:
        partners = b.Mod(b.Sub(step, columns), modulus)
        own, shared, negligible = pairs(b, work, partners)
        turning = b.And(b.Greater(b.Abs(shared), negligible), b.Not(b.Equal(partners, columns)))
        gap = b.Mul(b.Sub(b.Gather(own, partners, axis=-1), own), 0.5)
        root = b.Sqrt(b.Add(b.Mul(gap, gap), b.Mul(shared, shared)))
        forwards = b.Or(b.Greater(gap, 0), b.And(b.Equal(gap, 0), b.Less(columns, partners)))
        tangent = b.Where(turning, b.Div(shared, b.Add(gap, b.Where(forwards, root, b.Neg(root)))), 0)
        secant = b.Sqrt(b.Add(b.Mul(tangent, tangent), 1))

        def turned(x: Value) -> Value:
            return b.Div(b.Sub(x, b.Mul(b.Gather(x, partners, axis=-1), tangent)), secant)

        work = turned(m.transpose(b, turned(work))) if both_sides else turned(work)
        return [work, turned(product), b.Add(turns, b.ReduceSum(b.cast(turning, DataType.FLOAT), keepdims=0))]

    def sweep(_: Value, work: Value, product: Value) -> list[Value]:
        work, product, turns = m.repeat(b, size, [work, product, b.const(0.0)], rotate)
        return [b.Greater(turns, 0), work, product]

    unit = m.broadcast_batch(b, m.identity(b, size, size), start)
    work, product = b.loop(_MOST_SWEEPS, True, [start, unit], sweep)
    return b.assume_shape(work, b.dims(start)), b.assume_shape(product, b.dims(unit))
