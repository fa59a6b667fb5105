"""Reads the weights in safetensors and `torch.save` files, without loading their data or running pickled code."""

from __future__ import annotations

import contextlib
import io
import json
import math
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import BAD_VALUE_ERRORS, Refusal, UsageError, damaged, first_line
from converter.ir import dtypes
from converter.ir.weights import ArrayWeight, FileWeight, Weight
from converter.system import limits
from converter.system.source import Archive, mapped
from frontends.common.pickles import PERSISTENT, Global, Record, Stream, unpickle
from frontends.pytorch.files.detect import LEGACY_MAGIC, is_safetensors
from frontends.pytorch.files.storage import entry_bytes, strided

Storages = Callable[[str], Weight]  # gives the bytes of the storage with that key

_STORAGE_TYPES = {
    "Float": DataType.FLOAT, "Double": DataType.DOUBLE, "Half": DataType.FLOAT16, "BFloat16": DataType.BFLOAT16,
    "Long": DataType.INT64, "Int": DataType.INT32, "Short": DataType.INT16, "Char": DataType.INT8,
    "Byte": DataType.UINT8, "Bool": DataType.BOOL, "ComplexFloat": DataType.COMPLEX64,
    "ComplexDouble": DataType.COMPLEX128,
}  # fmt: skip
_MOST_ENTRIES = 2_000_000


def read_weights(path: Path) -> dict[str, Weight]:
    """Every tensor in the file, named by its nested keys joined with dots. A pickled module gives its state dict."""
    with _reading(path):
        return _read_safetensors(path) if is_safetensors(_head(path)) else dict(_tensors(*_open(path)))


def read_nested(archive: Archive, name: str) -> dict[str, Weight]:
    """Read a `torch.save` file that is nested inside a zip file. Its tensors are loaded into memory."""
    data = archive.read(name)
    if not data:
        return {}
    with _reading(archive.path):
        return _read_in_memory(zipfile.ZipFile(io.BytesIO(data)), archive.path)


def _read_in_memory(inner: zipfile.ZipFile, path: Path) -> dict[str, Weight]:
    stored = {x.filename.partition("/")[2]: x for x in inner.infolist() if x.compress_type == zipfile.ZIP_STORED}
    saved = _unpickled(io.BytesIO(inner.read(stored["data.pkl"])), path)
    return dict(_tensors(saved, lambda key: ArrayWeight(np.frombuffer(inner.read(stored[f"data/{key}"]), np.uint8))))


def module_key(path: Path) -> str | None:
    """The key under which the file holds a whole module: "" if the file is the module, and `None` if it has none."""
    if is_safetensors(_head(path)):
        return None
    with _reading(path):
        saved, _ = _open(path)
    places = {"": saved, "model": saved.get("model")} if isinstance(saved, dict) else {"": saved}
    return next((key for key, x in places.items() if _is_module(x)), None)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    # zipfile raises a RuntimeError for an entry that is marked as encrypted, or as packed in an unknown way.
    except (*BAD_VALUE_ERRORS, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        raise damaged(path, first_line(error)) from error


def _read_safetensors(path: Path) -> dict[str, Weight]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(path.stat().st_size - 8, limits.PARSED_BYTES):
            raise damaged(path, "its header is longer than the file")
        header = json.loads(file.read(length))  # an object, since `is_safetensors` saw it start with a brace
    header.pop("__metadata__", None)
    weights: dict[str, Weight] = {}
    for name, entry in header.items():
        match entry:
            case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(start), int(end)]} if all(
                isinstance(size, int) for size in shape
            ):
                dtype = dtypes.from_framework("safetensors", code)
                if start < 0 or end - start != math.prod(shape) * dtype.itemsize:
                    raise damaged(path, f"the bytes of '{name}' do not fit its shape")
                weights[name] = FileWeight(path, 8 + length + start, dtype, shape)
            case _:
                raise damaged(path, f"'{name}' lacks a valid type, shape or offsets")
    return weights


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def _unpickled(stream: Stream, path: Path) -> Any:
    return unpickle(stream, lambda _: True, str(path))  # any class is safe: it is recorded by name and never imported


def _open(path: Path) -> tuple[Any, Storages]:
    if LEGACY_MAGIC in _head(path):
        return _open_legacy(path)
    if not _head(path).startswith(b"PK"):
        raise damaged(path, "it is neither safetensors nor a file of torch.save")
    archive = Archive(path)
    top = next(iter(archive.entries), "").partition("/")[0]
    saved = _unpickled(io.BytesIO(archive.read(f"{top}/data.pkl")), path)
    return saved, lambda key: entry_bytes(archive, f"{top}/data/{key}")


def _open_legacy(path: Path) -> tuple[Any, Storages]:
    """Read the format from before torch 1.6.

    It starts with five pickles, of which the last lists the storages. Each storage then follows as an element count and
    its data.
    """
    with mapped(path) as stream:
        *_, saved, keys = [_unpickled(stream, path) for _ in range(5)]
        if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
            raise damaged(path, "it has no list of storages")
        types = dict(filter(None, map(_storage, _records(saved))))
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


def _storage(x: Any) -> tuple[str, DataType] | None:
    """The key and element type of a pickled reference to a storage, or `None` if `x` is something else."""
    match x:
        case Record(kind, [["storage", Global(name=name), str(key), *_]]) if kind == PERSISTENT:
            return key, _STORAGE_TYPES.get(name.removesuffix("Storage"), DataType.UINT8)
    return None


def _tensor(call: Record, storages: Storages) -> Weight:
    """The tensor that a pickled call of `torch._utils._rebuild_tensor`, in any of its versions, would build."""
    match call.args:
        case [reference, int(offset), [*sizes], [*strides], *_] if storage := _storage(reference):
            key, dtype = storage
            if call.kind.name.endswith("v3"):  # its storage is untyped
                if not isinstance(named := call.args[6], Global):
                    raise ValueError("a tensor has no element type")
                dtype = _named_type(named.name)
            return strided(storages(key), dtype, sizes, strides, offset)
    raise ValueError("a tensor lacks a valid storage, offset, shape or strides")


def _named_type(name: str) -> DataType:
    try:
        return dtypes.named(name)
    except UsageError as error:  # the name comes from the file, not from the user
        raise Refusal(f"the element type {name} is not supported") from error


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
            yield ".".join(keys), _tensor(x, storages)
        elif len(keys) < limits.NESTING:
            pending += [((*keys, key), child) for key, child in _children(x).items() if isinstance(key, str)]
