"""Rounds a matrix to 4 bits, so that its products change as little as possible.

The matrix has a row for each input and a column for each output. Each block of rows in a column has its own grid: a
scale and a zero point.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from converter.ir.weights import Array

BLOCK = 64
_TOP = 15
# The grids that are tried, as shares of a block's range. A narrower one clips a few weights, and suits the rest better.
_SHARES = (1.0, 0.96, 0.92, 0.88, 0.84, 0.78)
_COLUMNS_IN_CACHE = 1024
_ROWS_AT_ONCE = 64


class Rounded(NamedTuple):
    levels: Array  # from 0 to 15
    scale: Array
    zero_point: Array
    error: float  # the expected squared error of the products, relative to their expected square


def round_to_nearest(matrix: Array, energy: Array) -> Rounded:
    """`energy` holds each input's mean square."""
    scale, zero = _best_grids(matrix, energy)
    levels, error = np.empty(matrix.shape, np.uint8), 0.0
    for block, start in enumerate(range(0, len(matrix), BLOCK)):
        rows = slice(start, start + BLOCK)
        levels[rows], missed = _snap(matrix[rows], scale[block], zero[block])
        error += _weighted_squares(missed, energy[rows])
    return Rounded(levels, scale, zero.astype(np.uint8), _ratio(error, _weighted_squares(matrix, energy)))


def round_with_feedback(matrix: Array, moments: Array) -> Rounded:
    """Round row by row, and let the later rows make up for each error, as GPTQ does.

    `moments` holds the mean product of each pair of inputs, and is positive definite. The strongest inputs go first,
    while many rows are left to make up for them.
    """
    energy = moments.diagonal()
    scale, zero = _best_grids(matrix, energy)
    order = np.argsort(-energy, kind="stable")
    # Factor the moments as `feedback.T @ diag(unexplained) @ feedback`, with `feedback` lower triangular.
    # Then `feedback[i, j]` is how much of row j's error row i can take over.
    feedback = np.linalg.cholesky(moments[np.ix_(order[::-1], order[::-1])]).T[::-1, ::-1].copy()
    unexplained = feedback.diagonal() ** 2
    feedback /= feedback.diagonal().copy()[:, None]

    levels, errors, total = np.empty(matrix.shape, np.uint8), np.empty(matrix.shape, np.float32), 0.0
    for start in range(0, len(order), _ROWS_AT_ONCE):
        rows = order[start : start + _ROWS_AT_ONCE]
        inherited = feedback[start : start + len(rows), :start] @ errors[:start]
        for step, (row, debt) in enumerate(zip(rows, inherited, strict=True), start):
            debt += feedback[step, start:step] @ errors[start:step]
            levels[row], missed = _snap(matrix[row] + debt, scale[row // BLOCK], zero[row // BLOCK])
            errors[step] = missed - debt
            total += float(unexplained[step]) * float(missed @ missed)
    return Rounded(levels, scale, zero.astype(np.uint8), _ratio(total, _weighted_squares(matrix, energy)))


def _snap(weights: Array, scale: Array, zero: Array) -> tuple[Array, Array]:
    """The nearest levels, and by how much they miss."""
    steps = np.clip(np.rint(weights / scale), -zero, _TOP - zero)
    return steps + zero, weights - steps * scale


def _best_grids(matrix: Array, energy: Array) -> tuple[Array, Array]:
    scale, zero = np.empty((2, -(-len(matrix) // BLOCK), matrix.shape[1]), np.float32)
    for block, start in enumerate(range(0, len(matrix), BLOCK)):
        rows = slice(start, start + BLOCK)
        importance = (energy[rows] / energy[rows].max()).astype(np.float32)
        for first in range(0, matrix.shape[1], _COLUMNS_IN_CACHE):
            columns = slice(first, first + _COLUMNS_IN_CACHE)
            scale[block, columns], zero[block, columns] = _search(matrix[rows, columns], importance)
    return scale, zero


def _search(block: Array, importance: Array) -> tuple[Array, Array]:
    """For each column, try several grids, fit each one's scale by least squares, and keep the best."""
    block = np.ascontiguousarray(block)
    low, high = block.min(0, initial=0), block.max(0, initial=0)
    full = high / _TOP - low / _TOP
    full[full < np.finfo(np.float32).tiny] = 1
    block, middle = block / full, (low / 2 + high / 2) / full
    # Large weights count for more. With plain least squares, clipping them costs a language model more than it gains.
    counts = np.square(block)
    counts = (counts + counts.mean(0)) * importance[:, None]
    weighted = block * counts
    shares = np.array(_SHARES, np.float32)[:, None]
    zeros = np.clip(np.rint(_TOP / 2 - middle / shares), 0, _TOP)
    products, squares = np.empty((2, *zeros.shape), np.float32)
    steps = np.empty_like(block)
    for index, (share, zero) in enumerate(zip(shares, zeros, strict=True)):
        np.rint(np.multiply(block, 1 / share, out=steps), out=steps)
        np.minimum(np.maximum(steps, -zero, out=steps), _TOP - zero, out=steps)
        products[index] = np.einsum("ij,ij->j", weighted, steps)
        squares[index] = np.einsum("ij,ij->j", counts, np.square(steps, out=steps))
    fitted = np.divide(products, squares, out=np.ones_like(products), where=squares > 0)
    best = (fitted * products).argmax(0), np.arange(block.shape[1])
    return fitted[best] * full, zeros[best]


def _weighted_squares(rows: Array, energy: Array) -> float:
    return float(np.einsum("ij,ij->i", rows, rows).astype(np.float64) @ energy)


def _ratio(error: float, signal: float) -> float:
    return error / signal if 0 < signal < np.inf else 0.0
