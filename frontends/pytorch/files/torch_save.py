"""Opens each of the three formats that `torch.save` has written: a zip file, a row of pickles, and a tar file."""

from __future__ import annotations

import io
import struct
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnx_ir import DataType

from converter.errors import damaged
from converter.ir.weights import FileWeight, Weight
from converter.system import limits
from converter.system.archive import Archive
from converter.system.source import mapped

from ...common.checks import expect
from ...common.pickles import Global, Record, Stream, unpickle
from .detect import HEAD_BYTES, LEGACY_MAGIC, is_tar_checkpoint
from .pickled_tensors import Pickled, storage_reference, storage_type
from .storage import entry_bytes, strided


def open_saved(path: Path) -> Pickled:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if head.startswith(b"PK"):
        return open_zip(Archive(path))
    if LEGACY_MAGIC in head[:32]:
        return _open_pickles(path)
    if is_tar_checkpoint(head):
        return _open_tar(path)
    raise damaged(path, "it is neither safetensors nor a file of torch.save")


def open_zip(archive: Archive) -> Pickled:
    top = next(iter(archive.entries), "").partition("/")[0]
    order = archive.read(f"{top}/byteorder") if f"{top}/byteorder" in archive.entries else b"little"
    if order not in (b"little", b"big"):
        raise damaged(archive.path, "its byte order is neither little nor big")
    root = _unpickled(io.BytesIO(archive.read(f"{top}/data.pkl")), archive.path)
    return Pickled(root, lambda key: entry_bytes(archive, f"{top}/data/{key}"), big_endian=order == b"big")


def _open_pickles(path: Path) -> Pickled:
    """Read the format from before torch 1.6. Its data is little-endian, whichever machine wrote it.

    It starts with five pickles, of which the last lists the storages. Each storage then follows as an element count and
    its data.
    """
    with mapped(path) as stream:
        *_, root, keys = [_unpickled(stream, path) for _ in range(5)]
        if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
            raise damaged(path, "it has no list of storages")
        types = {found.key: found.dtype for found in map(storage_reference, _records(root)) if found}
        storages = {key: _next_storage(stream, path, types[key]) for key in keys}
    return Pickled(root, storages.__getitem__)


def _open_tar(path: Path) -> Pickled:
    """Read the format of torch 0.1. Its pickle refers by number to the entries of two tables."""
    with tarfile.open(path, "r:") as tar:
        starts = {member.name: member.offset_data for member in tar}
    with mapped(path) as stream:

        def read(kind: Any) -> Any:
            return expect(_unpickled(stream, path), kind, "an entry of its tables")

        storages: dict[str, tuple[Weight, DataType]] = {}
        stream.seek(starts["storages"])
        for _ in range(read(int)):
            key, _, kind = read(tuple)
            dtype = storage_type(expect(kind, Global, "a storage's type"))
            storages[_number(key)] = _next_storage(stream, path, dtype), dtype
        for view in read(list):
            key, whole, first, count = (expect(x, int, "a number") for x in expect(view, tuple, "a storage's view"))
            data, dtype = storages[str(whole)]
            width = dtype.bitwidth // 8
            storages[str(key)] = data.sliced(0, first * width, (first + count) * width), dtype

        tensors: dict[str, Weight] = {}
        stream.seek(starts["tensors"])
        for _ in range(read(int)):
            key, storage, _ = read(tuple)
            (rank,) = struct.unpack("<I4x", stream.read(8))
            limits.check("a tensor's rank", rank, limits.RANK)
            *layout, offset = struct.unpack(f"<{2 * rank + 1}q", stream.read(16 * rank + 8))
            tensors[_number(key)] = strided(*storages[_number(storage)], layout[:rank], layout[rank:], offset)
        stream.seek(starts["pickle"])
        return Pickled(_unpickled(stream, path), lambda key: storages[key][0], numbered=tensors)


def _number(key: object) -> str:
    return str(expect(key, int | str, "the number of a tensor or a storage"))


def _next_storage(stream: Stream, path: Path, dtype: DataType) -> Weight:
    length = int.from_bytes(stream.read(8), "little") * (dtype.bitwidth // 8)
    storage = FileWeight(path, stream.tell(), DataType.UINT8, [length])
    stream.seek(length, io.SEEK_CUR)
    return storage


def _unpickled(stream: Stream, path: Path) -> Any:
    return unpickle(stream, lambda _: True, str(path))  # any class is safe: it is recorded by name and never imported


def _records(root: Any) -> Iterator[Record]:
    pending, seen = [root], set()
    while pending:
        x = pending.pop()
        if isinstance(x, Record | dict | list | tuple) and id(x) not in seen:
            seen.add(id(x))
            if isinstance(x, Record):
                yield x
                pending += [*x.args, x.state, x.entries, x.elements]
            else:
                pending += x.values() if isinstance(x, dict) else x
