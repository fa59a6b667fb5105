"""The scale against which each element's error is measured, so that large values do not hide errors in small ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from converter.ir.weights import Array

SMALLEST_SCALE = 1e-6  # smaller values are rounding noise
_LEAST_FILL = 1e4  # masks fill in values of at least this size, such as -1e9


def magnitudes(got: Array, want: Array) -> Array:
    """The size of each expected value. Those that say nothing about the others, such as a mask's -1e9, count as 0."""
    sizes = np.where(np.isfinite(want), np.abs(want), 0)
    largest = float(sizes.max(initial=0))
    if largest >= _LEAST_FILL and got.shape == want.shape:
        rest = np.where((sizes == largest) & (got == want), 0, sizes)
        if float(rest.max()) < largest / 100:
            return rest
    return sizes


def scales_for(samples: Sequence[Array], typical: Sequence[bool], *, by_channel: bool) -> list[Array]:
    """From the `magnitudes` of one output on each sample, scales that broadcast against it.

    A scale is the largest magnitude on that sample and on the typical ones. With `by_channel`, each position on the
    last axis, and each on axis 1, has its own.
    """
    largest = [float(sizes.max(initial=0)) for sizes in samples]
    usual = max([SMALLEST_SCALE, *(size for size, counts in zip(largest, typical, strict=True) if counts)])
    scales = [np.asarray(max(size, usual)) for size in largest]
    rank = samples[0].ndim
    if not by_channel or not rank or any(sizes.ndim != rank for sizes in samples):
        return scales
    for axis in {min(1, rank - 1), rank - 1}:
        if len({sizes.shape[axis] for sizes in samples}) == 1 and samples[0].shape[axis] > 1:
            channels = _channel_scales(samples, typical, axis)
            scales = [np.minimum(*pair) for pair in zip(scales, channels, strict=True)]
    return scales


def _channel_scales(samples: Sequence[Array], typical: Sequence[bool], axis: int) -> list[Array]:
    others = tuple(other for other in range(samples[0].ndim) if other != axis)
    largest = [sizes.max(others, keepdims=True, initial=0).astype(np.float64) for sizes in samples]
    usual = np.max([0 * largest[0], *(own for own, counts in zip(largest, typical, strict=True) if counts)], axis=0)
    # A channel with few values may be small by chance, and still carry the rounding error of its neighbours.
    count = np.sum([np.count_nonzero(sizes, axis=others, keepdims=True) for sizes in samples], axis=0)
    share = np.maximum(0.5 ** np.minimum(count, 8), 0.01)
    scales = []
    for own in (np.maximum(sizes, usual) for sizes in largest):
        # Kernels for sigmoid and the like are exact to 1e-7 or so, however small their result is.
        least = max(1e-3 * min(float(own.max()), 1), SMALLEST_SCALE)
        scales.append(np.maximum(own, np.maximum(share * np.median(own), least)))
    return scales
