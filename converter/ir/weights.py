"""Lazy weights: a range of a file, an array, or a function of other weights.

A weight is read only when the output is written, so peak memory depends on the largest tensor that is transformed.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike, NDArray

from converter.errors import UnreadableModelError
from converter.ir import dtypes
from converter.ir.proven_shape import proven_shape
from converter.system import limits
from converter.system.checksums import Checksum

Array = NDArray[Any]
CHUNK_BYTES = 4 << 20
_MAPPED_BYTES = 1 << 20  # less than a chunk, since the result may be several times as large
# Linux caches a larger write in larger blocks of memory. A virtual machine gives free blocks of that size back to its
# host, and fetching them again makes writing several times slower.
_WRITTEN_BYTES = 64 << 10
# A matrix in a file is transposed in memory up to the first size, and in bands of the second beyond it.
_WHOLE_BYTES, _BAND_BYTES = 48 << 20, 24 << 20
_BUFFERED_COLUMNS = 64
# Weights of at least this size are stored outside the graph.
LARGE_BYTES = 1024


class Weight:
    """A `TensorProtocol` whose bytes can be streamed. Subclasses implement `numpy`, and may override `chunks`."""

    def __init__(self, dtype: ir.DataType, dims: Sequence[int], operands: Sequence[Weight] = ()) -> None:
        self.dtype = dtype
        self._operands = operands
        self.dims = tuple(map(int, dims))
        if min(self.dims, default=0) < 0:
            raise UnreadableModelError(f"a tensor has the shape {list(self.dims)}", "save the model again")
        limits.check("a tensor's rank", len(self.dims), limits.RANK)
        self.size = math.prod(self.dims)
        # Strings count as one byte each.
        self.nbytes = self.size if dtype == ir.DataType.STRING else (self.size * dtype.bitwidth + 7) // 8
        limits.check("a tensor's size in bytes", self.nbytes, limits.TENSOR_BYTES)
        self.shape: ir.ShapeProtocol = proven_shape(self.dims)
        self.name: str | None = None
        self.doc_string: str | None = None
        self.raw: Any = None
        self.metadata_props: MutableMapping[str, str] = {}
        self.meta: MutableMapping[str, Any] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({dtypes.name_of(self.dtype)}{list(self.dims)})"

    def numpy(self) -> Array:
        raise NotImplementedError

    def chunks(self) -> Iterator[memoryview]:
        """The bytes as ONNX lays them out, in whole elements. Each chunk is valid only until the next."""
        array = self.numpy()
        if self.dtype.bitwidth < 8:
            yield memoryview(onnx.numpy_helper.from_array(array).raw_data)
        elif array.flags.c_contiguous:
            yield array.reshape(-1).view(np.uint8).data
        else:
            rows = max(1, CHUNK_BYTES * len(array) // max(array.nbytes, 1))
            for start in range(0, len(array), rows):
                yield _contiguous(array[start : start + rows]).reshape(-1).view(np.uint8).data

    def files(self) -> list[Path]:
        """The files that it is read from."""
        return [path for operand in self._operands for path in operand.files()]

    def head(self, size: int = 4096) -> bytes:
        """The first bytes, which are enough to tell most weights apart."""
        start = b""
        for chunk in self.chunks():
            start += chunk[: size - len(start)]
            if len(start) == size:
                break
        return start

    def tofile(self, file: BinaryIO) -> None:
        for chunk in self.chunks():
            for start in range(0, len(chunk), _WRITTEN_BYTES):
                file.write(chunk[start : start + _WRITTEN_BYTES])

    def tobytes(self) -> bytes:
        return b"".join(map(bytes, self.chunks()))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, *, stream: Any = None) -> Any:
        return self.numpy().__dlpack__(stream=stream)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()

    def reshaped(self, dims: Sequence[int]) -> Weight:
        """One of `dims` may be -1."""
        known = math.prod(size for size in dims if size != -1)
        dims = [self.size // max(known, 1) if size == -1 else size for size in dims]
        if math.prod(dims) != self.size:
            raise ValueError(f"a weight of shape {list(self.dims)} does not fit the shape {dims}")
        return self if tuple(dims) == self.dims else _Reshaped(self, dims)

    def cast(self, dtype: ir.DataType) -> Weight:
        return self if dtype == self.dtype else self.mapped(lambda part: part.astype(dtype.numpy()), dtype)

    def mapped(self, function: Callable[[Array], Array], dtype: ir.DataType | None = None) -> Weight:
        """An elementwise function of this weight, applied a chunk at a time."""
        return _Mapped(self, function, dtype or self.dtype)

    def transposed(self, permutation: Sequence[int]) -> Weight:
        if list(permutation) == list(range(len(self.dims))):
            return self
        dims = [self.dims[axis] for axis in permutation]
        return computed(self.dtype, dims, lambda array: array.transpose(permutation), self)

    def sliced(self, axis: int, start: int, stop: int, step: int = 1) -> Weight:
        axis %= len(self.dims)
        dims = list(self.dims)
        dims[axis] = len(range(self.dims[axis])[start:stop:step])
        index = (slice(None),) * axis + (slice(start, stop, step),)
        return computed(self.dtype, dims, lambda array: array[index], self)

    def scaled(self, factor: ArrayLike) -> Weight:
        """Multiply by a small array that broadcasts to this weight's shape. Computed in at least float32."""
        wide = np.asarray(factor, np.float64 if self.dtype == ir.DataType.DOUBLE else np.float32)
        return computed(self.dtype, self.dims, lambda array: array * wide, self)


class ArrayWeight(Weight):
    """An array in memory, which is not copied. Strings are held as `bytes` objects."""

    def __init__(self, array: ArrayLike) -> None:
        array = np.asarray(array)
        super().__init__(dtypes.from_numpy(array.dtype), array.shape)
        if self.dtype == ir.DataType.STRING:
            encoded = [text.encode() if isinstance(text, str) else bytes(text) for text in array.flat]
            array = np.array(encoded, object).reshape(array.shape)
        self._array: Array = array.astype(self.dtype.numpy(), copy=False)

    def numpy(self) -> Array:
        return self._array


class FileWeight(Weight):
    """Little-endian, row-major elements at an offset in a file.

    `checksum` covers a range that includes them. It is checked when they are first read.
    """

    def __init__(
        self, path: Path, offset: int, dtype: ir.DataType, dims: Sequence[int], checksum: Checksum | None = None
    ) -> None:
        super().__init__(dtype, dims)
        self.path = path if path.is_absolute() else _absolute(path, os.getcwd())
        self.offset = offset
        self.checksum = checksum
        if dtype == ir.DataType.STRING or offset < 0 or offset + self.nbytes > path.stat().st_size:
            raise self._cut_short()

    def numpy(self) -> Array:
        data = np.empty(self.nbytes, np.uint8)
        checksum = self._checksum_to_compute()
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if file.readinto(data.data) != self.nbytes:
                raise self._cut_short()
        if checksum:
            checksum.compare(checksum.function(data.data, 0))
        if self.dtype.bitwidth < 8:
            packed = onnx.TensorProto(data_type=self.dtype.value, dims=self.dims, raw_data=data.tobytes())
            return onnx.numpy_helper.to_array(packed)
        return data.view(self.dtype.numpy()).reshape(self.dims)

    def chunks(self) -> Iterator[memoryview]:
        checksum, crc, done = self._checksum_to_compute(), 0, 0
        for chunk in self._read(self.nbytes):
            done += len(chunk)
            if checksum:
                crc = checksum.function(chunk, crc)
                if done == self.nbytes:  # before the last chunk, since the caller may not ask for another
                    checksum.compare(crc)
            yield chunk

    def files(self) -> list[Path]:
        return [self.path]

    def head(self, size: int = 4096) -> bytes:
        return b"".join(map(bytes, self._read(min(size, self.nbytes))))

    def reshaped(self, dims: Sequence[int]) -> Weight:
        return FileWeight(self.path, self.offset, self.dtype, super().reshaped(dims).dims, self.checksum)

    def sliced(self, axis: int, start: int, stop: int, step: int = 1) -> Weight:
        part = super().sliced(axis, start, stop, step)
        if axis % len(self.dims) or step != 1 or self.dtype.bitwidth < 8 or not part.size:
            return part
        skipped = range(self.dims[0])[start:stop][0] * (self.nbytes // self.dims[0])
        return FileWeight(self.path, self.offset + skipped, self.dtype, part.dims, self.checksum)

    def transposed(self, permutation: Sequence[int]) -> Weight:
        is_large_matrix = list(permutation) == [1, 0] and self.nbytes > _WHOLE_BYTES and self.dtype.bitwidth >= 8
        return _TransposedFile(self) if is_large_matrix else super().transposed(permutation)

    def _checksum_to_compute(self) -> Checksum | None:
        """The checksum, if reading this weight can confirm it. One that covers more is checked now, in its own pass."""
        if self.checksum and self.checksum.length != self.nbytes:
            self.checksum.check()
        return self.checksum if self.checksum and not self.checksum.confirmed else None

    def _read(self, length: int) -> Iterator[memoryview]:
        buffer = np.empty(min(length, CHUNK_BYTES), np.uint8).data
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for done in range(0, length, CHUNK_BYTES):
                chunk = buffer[: length - done]
                if file.readinto(chunk) != len(chunk):
                    raise self._cut_short()
                yield chunk

    def _cut_short(self) -> UnreadableModelError:
        return UnreadableModelError(
            f"{self.path} is cut short: a tensor's {self.nbytes:,} bytes at offset {self.offset:,} lie past its end",
            "download or save it again",
        )


class _TransposedFile(Weight):
    """A large matrix. It is read once for each band of its columns, so that only that band is in memory."""

    def __init__(self, base: FileWeight) -> None:
        super().__init__(base.dtype, base.dims[::-1], [base])
        self._base = base

    def numpy(self) -> Array:
        return self._base.numpy().T

    def chunks(self) -> Iterator[memoryview]:
        rows, columns = self._base.dims
        width = math.ceil(columns / math.ceil(self.nbytes / _BAND_BYTES))
        step = max(1, CHUNK_BYTES * rows // self.nbytes)
        buffer = np.empty((rows, width), self.dtype.numpy())
        for first in range(0, columns, width):
            band = buffer[:, : columns - first]
            for row in range(0, rows, step):
                band[row : row + step] = self._base.sliced(0, row, row + step).numpy()[:, first : first + width]
            yield from ArrayWeight(band.T).chunks()


class _Reshaped(Weight):
    def __init__(self, base: Weight, dims: Sequence[int]) -> None:
        self._base: Weight = base._base if isinstance(base, _Reshaped) else base
        super().__init__(base.dtype, dims, [self._base])

    def numpy(self) -> Array:
        return self._base.numpy().reshape(self.dims)

    def chunks(self) -> Iterator[memoryview]:
        return self._base.chunks()


class _Mapped(Weight):
    def __init__(self, base: Weight, function: Callable[[Array], Array], dtype: ir.DataType) -> None:
        super().__init__(dtype, base.dims, [base])
        self._base = base
        self._function = function

    def numpy(self) -> Array:
        return self._apply(self._base.numpy())

    def chunks(self) -> Iterator[memoryview]:
        if min(self.dtype.bitwidth, self._base.dtype.bitwidth) < 8:
            yield from super().chunks()
            return
        for chunk in self._base.chunks():
            for start in range(0, len(chunk), _MAPPED_BYTES):
                part = np.frombuffer(chunk[start : start + _MAPPED_BYTES], self._base.dtype.numpy())
                yield self._apply(part).view(np.uint8).data

    def transposed(self, permutation: Sequence[int]) -> Weight:
        if self._base.nbytes >= self.nbytes:
            return super().transposed(permutation)
        # Transposing holds the whole tensor in memory, so do it in the narrower type.
        return _Mapped(self._base.transposed(permutation), self._function, self.dtype)

    def _apply(self, array: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._function(array), self.dtype.numpy())


class _Computed(Weight):
    def __init__(
        self, dtype: ir.DataType, dims: Sequence[int], function: Callable[..., ArrayLike], operands: Sequence[Weight]
    ) -> None:
        super().__init__(dtype, dims, operands)
        self._function = function

    def numpy(self) -> Array:
        with np.errstate(all="ignore"):
            result = self._function(*(operand.numpy() for operand in self._operands))
            return np.asarray(result, self.dtype.numpy()).reshape(self.dims)


@functools.lru_cache(maxsize=64)
def _absolute(path: Path, current_folder: str) -> Path:
    """Cached, since thousands of weights share a file."""
    return Path(current_folder, path)


def _contiguous(array: Array) -> Array:
    """A row-major copy. A transposed matrix goes through a buffer that stays in the processor's cache."""
    *leading, columns = array.shape
    if abs(array.strides[-1]) < 1024 or columns <= 16:  # what it reads then stays in the cache anyway
        return np.ascontiguousarray(array)
    # Without the padding, columns that lie a power of two apart would push each other out of the cache.
    height = math.prod(leading)
    padded = np.empty((_BUFFERED_COLUMNS, height + 16), array.dtype)
    buffer = padded[:, :height].T.reshape(*leading, _BUFFERED_COLUMNS)
    copy = np.empty(array.shape, array.dtype)
    for start in range(0, columns, _BUFFERED_COLUMNS):
        part = buffer[..., : columns - start]
        part[...] = array[..., start : start + _BUFFERED_COLUMNS]
        copy[..., start : start + _BUFFERED_COLUMNS] = part
    return copy


def computed(dtype: ir.DataType, dims: Sequence[int], function: Callable[..., ArrayLike], *operands: Weight) -> Weight:
    """A derived weight: `function` is applied to the operands' arrays each time the weight is read."""
    return _Computed(dtype, dims, function, operands)


def concatenated(parts: Sequence[Weight], axis: int) -> Weight:
    dims = list(parts[0].dims)
    dims[axis] = sum(part.dims[axis] for part in parts)
    return computed(parts[0].dtype, dims, lambda *arrays: np.concatenate(arrays, axis), *parts)


def weight_of(value: ir.Value | None) -> Weight | None:
    """The value's weight if it is a constant. An initializer that a graph input can override is not a constant."""
    if value is None or value.is_graph_input():
        return None
    weight = value.const_value
    assert weight is None or isinstance(weight, Weight), "constants of the IR hold a Weight"
    return weight


def array_of(value: ir.Value | None) -> Array | None:
    """The value's array if it is a constant. This loads the data, so use `weight_of` if it may be large."""
    weight = weight_of(value)
    return None if weight is None else weight.numpy()


def constant(data: Weight | ArrayLike, name: str | None = None) -> ir.Value:
    """A constant that belongs to no graph yet; it becomes an initializer when the model is written."""
    weight = data if isinstance(data, Weight) else ArrayWeight(data)
    return ir.Value(name=name, type=ir.TensorType(weight.dtype), shape=proven_shape(weight.dims), const_value=weight)
