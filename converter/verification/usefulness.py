"""Whether a smaller model still does its job. Its values may be off by much, as long as each row says the same."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from converter.ir.weights import Array
from converter.verification.precision import Precision
from converter.verification.scales import magnitudes

_ENOUGH = 8  # fewer rows, classes or values than this give no reliable figure
_CLOSE_SECOND = 0.25  # as a share of the best score's lead over the row's mean
_MOST_GAIN = 1.5


def why_useless(pairs: Sequence[tuple[Array, Array]], precision: Precision) -> str | None:
    """`pairs` holds one output of the smaller model and of the source, of equal shapes, for each sample."""
    pairs = [(got, want) for got, want in pairs if want.size]
    if not pairs or precision.least_cosine is None:
        return None
    if pairs[0][1].dtype.kind != "f":
        wrong, count = sum(np.count_nonzero(got != want) for got, want in pairs), sum(want.size for _, want in pairs)
        return f"{wrong} of {count} values differ" if wrong > precision.most_changed * count else None
    sums = np.sum([_row_sums(got, want) for got, want in pairs], axis=0)
    weight, cosines, products, squares, rows, changed, values = sums
    if values >= _ENOUGH and weight and (cosine := cosines / weight) < precision.least_cosine:
        return f"its rows have a cosine similarity of {cosine:.3f}, below {precision.least_cosine:g}"
    if values >= _ENOUGH and squares and not 1 / _MOST_GAIN < (gain := products / squares) < _MOST_GAIN:
        return f"its values are {gain:.2f} times the source's"
    if rows >= _ENOUGH and changed > precision.most_changed * rows:
        return f"the best class changed in {changed / rows:.0%} of the rows, above {precision.most_changed:.0%}"
    return next(filter(None, (_flattened_channel(*pair) for pair in pairs)), None)


def _row_sums(got: Array, want: Array) -> list[float]:
    width = want.shape[-1] if want.ndim and want.shape[-1] > 1 else want.size
    counts = ((magnitudes(got, want) > 0) | (want == 0)) & np.isfinite(got)
    counts = counts.reshape(-1, width)
    ours, theirs = (np.where(counts, side.reshape(-1, width), 0).astype(np.float64) for side in (got, want))
    products, squares = float((ours * theirs).sum()), float((theirs**2).sum())
    # An offset that all scores of a row share would make any two rows look alike.
    centred = [
        np.where(counts, side - side.sum(1, keepdims=True) / np.maximum(counts.sum(1, keepdims=True), 1), 0)
        for side in (ours, theirs)
    ]
    if width >= _ENOUGH:
        ours, theirs = centred
    # Rows count by their length, since one that is nearly flat has no direction.
    lengths = np.linalg.norm(theirs, axis=1)
    cosines = (ours * theirs).sum(1) / np.maximum(np.linalg.norm(ours, axis=1), np.finfo(np.float64).tiny)
    chosen = np.take_along_axis(centred[1], centred[0].argmax(1)[:, None], 1)[:, 0]
    changed = int(np.count_nonzero(chosen < (1 - _CLOSE_SECOND) * centred[1].max(1)))
    rows = len(theirs) * (want.ndim >= 2 and width == want.shape[-1])
    return [lengths.sum(), cosines.sum(), products, squares, rows, changed * bool(rows), want.size]


def _flattened_channel(got: Array, want: Array) -> str | None:
    """One step of quantized boxes can be larger than all the scores beside them."""
    for axis in sorted({1, want.ndim - 1}) if want.ndim >= 2 and np.isfinite(want).all() else ():
        ours, theirs = (np.moveaxis(side, axis, 0).reshape(want.shape[axis], -1) for side in (got, want))
        varies = (np.ptp(theirs, axis=1) > 0.1) & theirs.all(1) & (theirs.shape[1] >= _ENOUGH)
        if (flat := np.flatnonzero(varies & ~ours.any(1))).size:
            return f"position {flat[0]} of axis {axis} became all zeros"
    return None
