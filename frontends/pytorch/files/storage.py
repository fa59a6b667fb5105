"""Tensors as PyTorch saves them: strided views into a storage, which is a flat array of bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal, UnreadableModelError
from converter.ir.weights import Array, ArrayWeight, FileWeight, Weight, computed
from converter.system.archive import Archive


class UnsupportedTensor(Weight):
    """A saved tensor that we cannot read. It is refused only if it is needed, so the rest of its file is usable."""

    def __init__(self, what: str, dims: Sequence[int] = ()) -> None:
        super().__init__(DataType.UINT8, dims)
        self._what = what

    def numpy(self) -> Array:
        raise Refusal(f"{self._what} is not supported", "save the weights as plain tensors of a common type")


def entry_bytes(archive: Archive, name: str) -> Weight:
    extent = archive.extent(name)
    if extent is None:
        return ArrayWeight(np.frombuffer(archive.read(name), np.uint8))
    return FileWeight(archive.path, extent[0], DataType.UINT8, [extent[1]], archive.checksum(name))


def strided(storage: Weight, dtype: DataType, sizes: Sequence[int], strides: Sequence[int], offset: int) -> Weight:
    """A tensor that views `storage`, without reading it. `strides` and `offset` count elements, not bytes."""
    width = dtype.bitwidth // 8
    if not all(type(number) is int and number >= 0 for number in (*sizes, *strides, offset)):
        raise UnreadableModelError(f"a tensor has the shape {sizes} and the strides {strides}", "save the model again")
    if 0 in sizes:
        return computed(dtype, sizes, lambda: np.zeros(sizes, dtype.numpy()))
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if (offset + span) * width > storage.nbytes:
        raise UnreadableModelError(
            f"a tensor of shape {list(sizes)} lies past the end of its {storage.nbytes:,} bytes",
            "download or save the model again",
        )
    part = storage.sliced(0, offset * width, (offset + span) * width)
    in_order = all(size == 1 or strides[axis] == math.prod(sizes[axis + 1 :]) for axis, size in enumerate(sizes))
    if in_order and isinstance(part, FileWeight):
        return FileWeight(part.path, part.offset, dtype, sizes, part.checksum)

    def view(data: Array) -> Array:
        steps = [stride * width * (size > 1) for size, stride in zip(sizes, strides, strict=True)]
        return np.lib.stride_tricks.as_strided(data.view(dtype.numpy()), sizes, steps, writeable=False)

    return computed(dtype, sizes, view, part)
