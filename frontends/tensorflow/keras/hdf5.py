"""Reads an HDF5 file, alone or inside a zip file: its attributes, and its datasets as weights by offset."""

from __future__ import annotations

import io
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
from onnx_ir import DataType

from converter import limits
from converter.errors import ConversionError, UnreadableModelError, first_line
from converter.ir import dtypes
from converter.ir.weights import ArrayWeight, FileWeight, Weight
from converter.source import Archive

_HEAP_MAGIC = b"GCOL\x01"
_HEAP_HEADER = 16  # of a heap, and of each entry
_ATTRIBUTES = ("model_config", "keras_version", "backend", "layer_names", "weight_names")
_OPTIMIZER = ("optimizer", "optimizer_weights")


@dataclass
class Contents:
    """Both by path, without a leading slash. Attributes are text, or lists of it."""

    groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    datasets: dict[str, Weight] = field(default_factory=dict)

    def names(self, group: str, attribute: str) -> list[str]:
        """A list of names, which Keras splits over numbered attributes where it is long."""
        attributes = self.groups[group]
        names = list(attributes.get(attribute, ()))
        for number in range(len(attributes)):
            names += attributes.get(f"{attribute}{number}", ())
        return names


def read_file(path: Path) -> Contents:
    with path.open("rb") as file:
        return _read(_Window(file, 0, path.stat().st_size), path, 0)


def read_entry(archive: Archive, name: str) -> Contents:
    extent = archive.extent(name)
    if extent is None:
        data = archive.read(name)
        return _read(_Window(io.BytesIO(data), 0, len(data)), archive.path, None)
    with archive.path.open("rb") as file:
        return _read(_Window(file, *extent), archive.path, extent[0])


class _Window(io.RawIOBase):
    """A range of a file, as a file. Unlike zipfile's own, it seeks without reading."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self.size = file, start, size
        file.seek(start)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(self._start + (0, self.tell(), self.size)[whence] + offset) - self._start

    def tell(self) -> int:
        return self._file.tell() - self._start

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        if data.startswith(_HEAP_MAGIC):
            length = int.from_bytes(data[8:_HEAP_HEADER], "little")
            _check_heap((data + self._take(length - len(data)))[:length])
        memoryview(buffer)[: len(data)] = data
        return len(data)

    def _take(self, length: int) -> bytes:
        return self._file.read(max(0, min(length, self.size - self.tell())))


def _check_heap(heap: bytes) -> None:
    """The HDF5 library loops forever over a heap of strings in which an entry's size leads nowhere."""
    position = _HEAP_HEADER
    while position + _HEAP_HEADER <= len(heap):
        number, size = struct.unpack_from("<H6xQ", heap, position)
        step = _HEAP_HEADER + (size + 7) // 8 * 8 if number else size  # entry 0 is the free space
        if not 0 < step <= len(heap) - position:
            raise ValueError("an entry of its heap has an impossible size")
        position += step


def _read(stream: _Window, path: Path, start: int | None) -> Contents:
    """`start` is where the stream lies in the file at `path`; `None` where it was unpacked."""
    contents = Contents()

    def add(name: str, item: Any) -> None:
        name = name.replace("\\", "/")  # as some versions wrote it on Windows
        if isinstance(item, h5py.Group):
            contents.groups[name] = {key: _text(item.attrs[key]) for key in item.attrs if key.startswith(_ATTRIBUTES)}
        elif isinstance(item, h5py.Dataset) and name.split("/")[0] not in _OPTIMIZER:
            contents.datasets[name] = _weight(item, path, start, stream.size)

    try:
        with h5py.File(stream, "r") as file:
            add("", file)
            file.visititems(add)  # this follows no link, so none to another file
    except ConversionError:
        raise
    except Exception as error:  # h5py maps the library's errors to most built-in exceptions
        message = f"{path} is damaged or cut short: {first_line(error)}"
        raise UnreadableModelError(message, "download or save it again") from error
    return contents


def _text(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [_text(item) for item in value.flat]
    return value.decode() if isinstance(value, bytes) else str(value)


def _weight(dataset: Any, path: Path, start: int | None, size: int) -> Weight:
    if dataset.external or dataset.is_virtual:
        raise UnreadableModelError(
            f"{path} keeps '{dataset.name}' in another file, outside the model", "save the model again with Keras"
        )
    # Keras stores bfloat16 as two opaque bytes.
    dtype = DataType.BFLOAT16 if dataset.dtype == "V2" else dtypes.from_numpy(dataset.dtype)
    offset = dataset.id.get_offset()
    if start is not None and offset is not None and dtype != DataType.STRING and dataset.dtype.byteorder != ">":
        if offset + dataset.nbytes > size:
            raise ValueError(f"'{dataset.name}' lies past the end")
        return FileWeight(path, start + offset, dtype, dataset.shape)
    limit = min(limits.PARSED_BYTES, limits.ZIP_EXPANSION * (min(dataset.id.get_storage_size(), size) + 1))
    limits.check(f"the unpacked size of '{dataset.name}' in {path}", dataset.nbytes, limit)
    array = np.asarray(dataset[()])
    return ArrayWeight(array.view(dtype.numpy()) if dtype == DataType.BFLOAT16 else array)
