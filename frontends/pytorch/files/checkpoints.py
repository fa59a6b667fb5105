"""Reads safetensors and the files of `torch.save` as weights by reference. No object in them is built."""

from __future__ import annotations

import io
import json
import math
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import UnreadableModelError, first_line
from converter.ir import dtypes
from converter.ir.weights import ArrayWeight, FileWeight, Weight
from converter.system import limits
from converter.system.source import Archive, mapped
from frontends.common.pickles import PERSISTENT, Record, Stream, unpickle
from frontends.pytorch.files.detect import LEGACY_MAGIC, is_safetensors
from frontends.pytorch.files.storage import entry_bytes, strided

Storages = Callable[[str], Weight]  # the bytes under a key

_STORAGE_TYPES = {
    "Float": DataType.FLOAT, "Double": DataType.DOUBLE, "Half": DataType.FLOAT16, "BFloat16": DataType.BFLOAT16,
    "Long": DataType.INT64, "Int": DataType.INT32, "Short": DataType.INT16, "Char": DataType.INT8,
    "Byte": DataType.UINT8, "Bool": DataType.BOOL, "ComplexFloat": DataType.COMPLEX64,
    "ComplexDouble": DataType.COMPLEX128,
}  # fmt: skip
_MOST_ENTRIES = 2_000_000
_NONSENSE = (AttributeError, LookupError, TypeError, ValueError, RecursionError, zipfile.BadZipFile)


def read_weights(path: Path) -> dict[str, Weight]:
    """Every tensor of the file, under its keys joined by dots. A pickled module gives its state dict."""
    try:
        return read_safetensors(path) if is_safetensors(_head(path)) else dict(_tensors(*_open(path)))
    except _NONSENSE as error:
        raise _damaged(path, first_line(error)) from error


def read_nested(archive: Archive, name: str) -> dict[str, Weight]:
    """The tensors of a `torch.save` that is itself an entry of a zip file. These are held in memory."""
    data = archive.read(name)
    if not data:
        return {}
    inner = zipfile.ZipFile(io.BytesIO(data))
    stored = {x.filename.partition("/")[2]: x for x in inner.infolist() if x.compress_type == zipfile.ZIP_STORED}
    saved = _unpickled(io.BytesIO(inner.read(stored["data.pkl"])), archive.path)
    return dict(_tensors(saved, lambda key: ArrayWeight(np.frombuffer(inner.read(stored[f"data/{key}"]), np.uint8))))


def module_key(path: Path) -> str | None:
    """Where the file holds a whole module: under this key, or itself where that is empty."""
    if is_safetensors(_head(path)):
        return None
    saved, _ = _open(path)
    places = {"": saved, "model": saved.get("model")} if isinstance(saved, dict) else {"": saved}
    return next((key for key, x in places.items() if _is_module(x)), None)


def read_safetensors(path: Path) -> dict[str, Weight]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(path.stat().st_size - 8, limits.PARSED_BYTES):
            raise _damaged(path, "its header is longer than the file")
        header = json.loads(file.read(length))
    weights: dict[str, Weight] = {}
    for name, entry in header.items():
        if name != "__metadata__":
            start, end = entry["data_offsets"]
            dtype = dtypes.from_framework("safetensors", entry["dtype"])
            if start < 0 or end - start != math.prod(entry["shape"]) * dtype.itemsize:
                raise _damaged(path, f"the bytes of '{name}' do not fit its shape")
            weights[name] = FileWeight(path, 8 + length + start, dtype, entry["shape"])
    return weights


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def _unpickled(stream: Stream, path: Path) -> Any:
    return unpickle(stream, lambda _: True, str(path))  # a class is only ever a name here, so any may appear


def _open(path: Path) -> tuple[Any, Storages]:
    if LEGACY_MAGIC in _head(path):
        return _open_legacy(path)
    if not _head(path).startswith(b"PK"):
        raise _damaged(path, "it is neither safetensors nor a file of torch.save")
    archive = Archive(path)
    top = next(iter(archive.entries), "").partition("/")[0]
    saved = _unpickled(io.BytesIO(archive.read(f"{top}/data.pkl")), path)
    return saved, lambda key: entry_bytes(archive, f"{top}/data/{key}")


def _open_legacy(path: Path) -> tuple[Any, Storages]:
    """Five pickles, the last listing the storages. Each of those follows, after the count of its elements."""
    with mapped(path) as stream:
        *_, saved, keys = [_unpickled(stream, path) for _ in range(5)]
        types = {
            x.args[0][2]: _storage_type(x)
            for x in _records(saved)
            if x.kind == PERSISTENT and x.args[0][0] == "storage"
        }
        storages: dict[str, Weight] = {}
        offset = stream.tell()
        for key in keys:
            length = int.from_bytes(stream[offset : offset + 8], "little") * (types[key].bitwidth // 8)
            storages[key] = FileWeight(path, offset + 8, DataType.UINT8, [length])
            offset += 8 + length
    return saved, storages.__getitem__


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


def _storage_type(storage: Record) -> DataType:
    return _STORAGE_TYPES.get(storage.args[0][1].name.removesuffix("Storage"), DataType.UINT8)


def _is_module(x: Any) -> bool:
    return isinstance(x, Record) and isinstance(x.state, dict) and "_modules" in x.state


def _children(x: Any) -> dict[Any, Any]:
    if _is_module(x):
        parts = (_children(x.state.get(part)) for part in ("_parameters", "_buffers", "_modules"))
        return {key: child for part in parts for key, child in part.items()}
    return x.entries if isinstance(x, Record) else x if isinstance(x, dict) else {}


def _tensors(saved: Any, storages: Storages) -> Iterator[tuple[str, Weight]]:
    pending: list[tuple[tuple[str, ...], Any]] = [((), saved)]
    for keys, x in pending:
        limits.check("the number of a checkpoint's entries", len(pending), _MOST_ENTRIES)
        if isinstance(x, Record) and x.kind.name.startswith("_rebuild_parameter"):
            x = x.args[0]
        if isinstance(x, Record) and x.kind.name in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            storage, offset, sizes, strides = x.args[:4]
            dtype = dtypes.named(x.args[6].name) if x.kind.name.endswith("v3") else _storage_type(storage)
            yield ".".join(keys), strided(storages(storage.args[0][2]), dtype, sizes, strides, offset)
        elif len(keys) < limits.NESTING:
            pending += [((*keys, key), child) for key, child in _children(x).items() if isinstance(key, str)]


def _damaged(path: Path, why: str) -> UnreadableModelError:
    return UnreadableModelError(f"{path} cannot be read as weights: {why}", "download or save it again")
