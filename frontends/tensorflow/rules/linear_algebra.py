"""Products of matrices, and their diagonals."""

from __future__ import annotations

import string
from collections.abc import Callable

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.layout import move_axis
from converter.ops.tensors import arange, filled, transposed

from .table import rule
from .tensor_utils import constants, int64, product, reshape, trailing, within


@rule("MatMul", "SparseMatMul")
def matmul(b: Builder, x: Value, y: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    if (transpose_a or transpose_b) and b.dtype(x).is_floating_point():
        return b.Gemm(x, y, transA=transpose_a, transB=transpose_b)
    return batch_matmul(b, x, y, adj_x=transpose_a, adj_y=transpose_b)


@rule("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(
    b: Builder, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False, Tout: DataType | None = None
) -> Value:
    x, y = b.cast(x, Tout), b.cast(y, Tout)
    return b.MatMul(move_axis(b, x, -1, -2) if adj_x else x, move_axis(b, y, -1, -2) if adj_y else y)


@rule("Einsum")
def einsum(b: Builder, *inputs: Value, equation: str) -> Value:
    given, result = equation.replace(" ", "").split("->")
    terms = given.split(",")
    # Spell each ellipsis out. Its axes line up from the right.
    spans = [b.rank(x) - len(term.replace("...", "")) for x, term in zip(inputs, terms, strict=True)]
    spare = [letter for letter in string.ascii_letters if letter not in equation][: max(spans)]
    terms = [term.replace("...", "".join(spare[len(spare) - span :])) for term, span in zip(terms, spans, strict=True)]
    result = result.replace("...", "".join(spare))
    if (
        len(terms) == 2
        and all(len(set(term)) == len(term) for term in terms)
        and set(terms[0]) ^ set(terms[1]) <= set(result)
    ):
        return _contraction(b, inputs[0], inputs[1], terms[0], terms[1], result)
    return b.Einsum(*inputs, equation=f"{','.join(terms)}->{result}")


def _contraction(b: Builder, x: Value, y: Value, left: str, right: str, result: str) -> Value:
    """An Einsum of two operands as a MatMul, which runtimes and quantizers support far better."""
    batch = [label for label in result if label in left and label in right]
    summed = [label for label in left if label not in result]
    rows, columns = ([label for label in own if label not in other] for own, other in ((left, right), (right, left)))

    def matrices(value: Value, labels: str, first: list[str], second: list[str]) -> tuple[Value, list[Int]]:
        value = transposed(b, value, [labels.index(label) for label in (*batch, *first, *second)])
        dims, start, middle = b.shape(value), len(batch), len(batch) + len(first)
        if len(first) != 1 or len(second) != 1:
            value = reshape(b, value, [*dims[:start], product(dims[start:middle]), product(dims[middle:])])
        return value, dims[start:]

    (x, x_dims), (y, y_dims) = matrices(x, left, rows, summed), matrices(y, right, summed, columns)
    z = b.MatMul(x, y)
    if len(rows) != 1 or len(columns) != 1:
        z = reshape(b, z, [*b.shape(z)[:-2], *x_dims[: len(rows)], *y_dims[len(summed) :]])
    return transposed(b, z, [[*batch, *rows, *columns].index(label) for label in result])


@rule("MatrixDeterminant")
def determinant(b: Builder, x: Value) -> Value:
    return b.Det(x)


@rule("Cross")
def cross(b: Builder, x: Value, y: Value) -> Value:
    def term(first: list[int], second: list[int]) -> Value:
        return b.Mul(b.Gather(x, first, axis=-1), b.Gather(y, second, axis=-1))

    return b.Sub(term([1, 2, 0], [2, 0, 1]), term([2, 0, 1], [1, 2, 0]))


def _diagonal_of_each(b: Builder, rows: Int, columns: Int) -> Value:
    """For each element of a matrix, the number of its diagonal: 0 for the main one, and positive above it."""
    return b.Sub(arange(b, columns), trailing(b, arange(b, rows), 1))


@rule("MatrixBandPart")
def band_part(b: Builder, x: Value, below: Value, above: Value) -> Value:
    below, above = (b.Where(b.Less(count, 0), 2**31, count) for count in (int64(b, below), int64(b, above)))
    return b.Where(within(b, _diagonal_of_each(b, *b.shape(x)[-2:]), b.Neg(below), above), x, 0)


class _Band:
    """The diagonals `low` to `high` of a matrix, packed as rows of one length, the highest first."""

    def __init__(self, b: Builder, k: Value | None, rows: Int, columns: Int, align: str) -> None:
        self.b, self.rows, self.columns = b, rows, columns
        self.low, self.high = _band_limits(b, k)
        self.longest = b.min(rows + min(self.high, 0), columns - max(self.low, 0))
        self.right_above, self.right_below = (side == "RIGHT" for side in align.split("_"))

    def length(self, diagonal: Value) -> Value:
        b = self.b
        return b.Min(b.Add(b.Min(diagonal, 0), b.const(self.rows)), b.Sub(b.const(self.columns), b.Max(diagonal, 0)))

    def start(self, diagonal: Value) -> Value:
        """Where a diagonal starts in its row."""
        b = self.b
        right = b.And(b.Or(b.Less(diagonal, 0), self.right_above), b.Or(b.Greater(diagonal, 0), self.right_below))
        return b.Where(right, b.Sub(b.const(self.longest), self.length(diagonal)), 0)


def _band_limits(b: Builder, k: Value | None) -> tuple[int, int]:
    limits = [0] if k is None else constants(b, k, "k")
    return limits[0], limits[-1]


def _picked(b: Builder, x: Value, axes: int, positions: Value, valid: Value, otherwise: Value | int) -> Value:
    """Gather by position in the flattened last `axes` axes. Positions that are not `valid` give `otherwise`."""
    dims = b.shape(x)
    flat = reshape(b, x, [*dims[:-axes], product(dims[-axes:])])
    return b.Where(valid, b.Gather(flat, b.Where(valid, positions, 0), axis=-1), otherwise)


def diagonal_part(
    b: Builder, x: Value, k: Value | None = None, fill: Value | int = 0, *, align: str = "RIGHT_LEFT"
) -> Value:
    band = _Band(b, k, b.dim(x, -2), b.dim(x, -1), align)
    diagonal = b.const(band.high)
    if band.low != band.high:
        diagonal = trailing(b, b.Range(diagonal, band.low - 1, -1), 1)
    step = b.Sub(arange(b, band.longest), band.start(diagonal))
    row, column = b.Sub(step, b.Min(diagonal, 0)), b.Add(step, b.Max(diagonal, 0))
    valid = within(b, step, 0, b.Sub(band.length(diagonal), 1))
    return _picked(b, x, 2, b.Add(b.Mul(row, b.const(band.columns)), column), valid, fill)


def set_diagonal(b: Builder, x: Value, values: Value, k: Value | None = None, *, align: str = "RIGHT_LEFT") -> Value:
    band = _Band(b, k, b.dim(x, -2), b.dim(x, -1), align)
    diagonal = _diagonal_of_each(b, band.rows, band.columns)
    step = b.Add(b.Sub(arange(b, band.columns), b.Max(diagonal, 0)), band.start(diagonal))
    positions = b.Add(b.Mul(b.Sub(band.high, diagonal), b.const(band.longest)), step)
    return _picked(b, values, 1 + (band.low != band.high), positions, within(b, diagonal, band.low, band.high), x)


def from_diagonal(
    b: Builder,
    values: Value,
    k: Value | None = None,
    rows: Value | None = None,
    columns: Value | None = None,
    fill: Value | int = 0,
    *,
    align: str = "RIGHT_LEFT",
) -> Value:
    (low, high), longest = _band_limits(b, k), b.dim(values, -1)
    given = [-1 if size is None else b.size(size) for size in (rows, columns)]
    least = [longest - min(high, 0), longest + max(low, 0)]
    if given == [-1, -1]:
        least = [longest + max(-high, low, 0)] * 2
    dims = [smallest if size == -1 else b.max(size, smallest) for size, smallest in zip(given, least, strict=True)]
    return set_diagonal(b, filled(b, dims, fill, b.dtype(values)), values, k, align=align)


def _aligned_left(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda b, *inputs: function(b, *inputs, align="LEFT_LEFT")


_BANDED: dict[str, Callable[..., Value]] = {"DiagPart": diagonal_part, "SetDiag": set_diagonal, "Diag": from_diagonal}
for _name, _function in _BANDED.items():
    rule(f"Matrix{_name}", f"Matrix{_name}V3")(_function)
    rule(f"Matrix{_name}V2")(_aligned_left(_function))


@rule("Diag")
def tensor_diagonal(b: Builder, values: Value) -> Value:
    dims = b.shape(values)
    return reshape(b, from_diagonal(b, reshape(b, values, [product(dims)])), dims * 2)


@rule("DiagPart")
def tensor_diagonal_part(b: Builder, x: Value) -> Value:
    dims = b.shape(x)[: b.rank(x) // 2]
    return reshape(b, diagonal_part(b, reshape(b, x, [product(dims)] * 2)), dims)
