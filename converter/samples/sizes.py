"""The sizes of named (dynamic) dimensions: reads them from a sample, and resizes a sample to others."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from converter.errors import UsageError
from converter.ir.program import Arrays
from converter.ir.weights import Array
from converter.options import Dims

Sizes = dict[str, int]  # by the dimension's name
MOST_ELEMENTS = 1 << 27  # in one generated input


def concrete_shape(shape: Dims, sizes: Sizes) -> list[int]:
    """The shape of an input to generate, with a number in place of each name."""
    concrete = [sizes[size] if isinstance(size, str) else size for size in shape]
    if math.prod(concrete) > MOST_ELEMENTS:
        raise UsageError(f"an input of shape {concrete} is too large to generate", "give a smaller one with --sample")
    return concrete


def sizes_in(arrays: Arrays, shapes: Mapping[str, Dims]) -> Sizes:
    """The size of each named dimension in a sample."""
    sizes: Sizes = {}
    for name, shape in shapes.items():
        if len(shape) != arrays[name].ndim:
            raise UsageError(f"'{name}' has the shape {list(shape)}, and in the sample {list(arrays[name].shape)}")
        for size, found in zip(shape, arrays[name].shape, strict=True):
            if isinstance(size, str) and sizes.setdefault(size, found) != found:
                raise UsageError(
                    f"the dimension '{size}' is both {sizes[size]} and {found} in the sample",
                    "in --input-shape, use different names for dimensions whose sizes may differ",
                )
    return sizes


def at_sizes(arrays: Arrays, shapes: Mapping[str, Dims], sizes: Sizes) -> Arrays:
    """Resize a sample. Integers are repeated, not interpolated, so ids stay valid. Sorted values stay sorted."""
    stretched = dict(arrays)
    for name, shape in shapes.items():
        if arrays[name].shape != tuple(sizes.get(str(size), size) for size in shape):
            for axis, size in enumerate(concrete_shape(shape, sizes)):
                stretched[name] = _stretch(stretched[name], axis, size)
    return stretched


def _stretch(array: Array, axis: int, size: int) -> Array:
    old = array.shape[axis]
    if old == size:
        return array
    if not array.size:
        return np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    places = np.linspace(0, old - 1, size)
    nearest = array.take(places.round().astype(int), axis)
    if array.dtype.kind != "f" or np.array_equal(array, array.round()) or not np.isfinite(array).all():
        return nearest
    # Interpolate floats: repeated values would be ties, which two runtimes may sort differently.
    share = (places % 1).reshape(-1, *[1] * (array.ndim - 1 - axis))
    below, above = (array.take(rounded(places).astype(int), axis) for rounded in (np.floor, np.ceil))
    return np.asarray(below * (1 - share) + above * share, array.dtype)
