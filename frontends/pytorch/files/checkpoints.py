"""Reads the weights in safetensors and `torch.save` files, without loading their data or running pickled code."""

from __future__ import annotations

import contextlib
import json
import math
import struct
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from onnx_ir import DataType

from converter.errors import BAD_VALUE_ERRORS, UnreadableModelError, damaged, first_line
from converter.ir import dtypes
from converter.ir.weights import FileWeight, Weight
from converter.system import limits
from converter.system.archive import Archive
from converter.system.source import Source, read_text

from .detect import is_safetensors
from .pickled_tensors import is_module
from .storage import UnsupportedTensor
from .torch_save import open_saved, open_zip

_SAFETENSORS_TYPES = {row.safetensors: row.onnx for row in dtypes.TABLE} | {
    "F8_E4M3": DataType.FLOAT8E4M3FN, "F8_E4M3FNUZ": DataType.FLOAT8E4M3FNUZ, "F8_E5M2": DataType.FLOAT8E5M2,
    "F8_E5M2FNUZ": DataType.FLOAT8E5M2FNUZ, "C64": DataType.COMPLEX64,
}  # fmt: skip


class Checkpoint(NamedTuple):
    weights: dict[str, Weight]
    metadata: dict[str, dict[Any, Any]]  # what `state_dict` recorded for each module, by the prefix of its keys


def read_checkpoint(path: Path, source: Source) -> Checkpoint:
    """Read one file, or all the shards that a JSON index lists."""
    if path.suffix != ".json":
        return _read_file(path)
    whole = Checkpoint({}, {})
    for name in shard_names(path):
        shard = _read_file(source.beside(path, name))
        whole.weights.update(shard.weights)
        whole.metadata.update(shard.metadata)
    return whole


def shard_names(index: Path) -> list[str]:
    with _reading(index):
        content = json.loads(read_text(index))
    match content:
        case {"weight_map": dict(shard_of)} if all(isinstance(shard, str) for shard in shard_of.values()):
            return sorted(set(shard_of.values()))
    raise UnreadableModelError(f"{index} lists no shards", "download or save the model again")


def read_weights(path: Path) -> dict[str, Weight]:
    """Every tensor in the file, named by its nested keys joined with dots. A pickled module gives its state dict."""
    return _read_file(path).weights


def read_nested(archive: Archive, name: str) -> dict[str, Weight]:
    """The plain tensors of a `torch.save` file that is nested inside a zip file. They are loaded into memory."""
    data = archive.read(name)
    if not data:
        return {}
    with _reading(archive.path):
        weights = open_zip(Archive(archive.path, data)).tensors()
    return {key: weight for key, weight in weights.items() if not isinstance(weight, UnsupportedTensor)}


def module_key(path: Path) -> str | None:
    """The key under which the file holds a whole module: "" if the file is the module, and `None` if it has none.

    PyTorch will load such a file itself and ignore its checksums, so they are checked here.
    """
    if is_safetensors(_head(path)):
        return None
    with _reading(path):
        saved = open_saved(path).root
    places = {"": saved, "model": saved.get("model")} if isinstance(saved, dict) else {"": saved}
    key = next((key for key, x in places.items() if is_module(x)), None)
    if key is not None and _head(path).startswith(b"PK"):
        Archive(path).check()
    return key


def _read_file(path: Path) -> Checkpoint:
    with _reading(path):
        if is_safetensors(_head(path)):
            return Checkpoint(_read_safetensors(path), {})
        saved = open_saved(path)
        return Checkpoint(saved.tensors(), saved.metadata())


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*BAD_VALUE_ERRORS, RecursionError, struct.error, tarfile.TarError) as error:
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
                if (dtype := _SAFETENSORS_TYPES.get(code)) is None:
                    weights[name] = UnsupportedTensor(f"the element type {code}", shape)
                elif start < 0 or end - start != math.prod(shape) * dtype.itemsize:
                    raise damaged(path, f"the bytes of '{name}' do not fit its shape")
                else:
                    weights[name] = FileWeight(path, 8 + length + start, dtype, shape)
            case _:
                raise damaged(path, f"'{name}' lacks a valid type, shape or offsets")
    return weights


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)
