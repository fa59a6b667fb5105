"""Finds the tensors in the pickle of a `torch.save` file, which was read as data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx_ir import DataType

from converter.ir import dtypes
from converter.ir.weights import ArrayWeight, Weight
from converter.system import limits

from ...common.pickles import PERSISTENT, Global, Record
from .storage import UnsupportedTensor, strided

_STORAGE_TYPES = {
    "Float": DataType.FLOAT, "Double": DataType.DOUBLE, "Half": DataType.FLOAT16, "BFloat16": DataType.BFLOAT16,
    "Long": DataType.INT64, "Int": DataType.INT32, "Short": DataType.INT16, "Char": DataType.INT8,
    "Byte": DataType.UINT8, "Bool": DataType.BOOL, "ComplexFloat": DataType.COMPLEX64,
    "ComplexDouble": DataType.COMPLEX128, "QInt32": DataType.INT32,
}  # fmt: skip
_ELEMENT_TYPES = {row.name: row.onnx for row in dtypes.TABLE if row.pt2} | {
    "float8_e4m3fn": DataType.FLOAT8E4M3FN, "float8_e4m3fnuz": DataType.FLOAT8E4M3FNUZ,
    "float8_e5m2": DataType.FLOAT8E5M2, "float8_e5m2fnuz": DataType.FLOAT8E5M2FNUZ,
    "complex64": DataType.COMPLEX64, "complex128": DataType.COMPLEX128,
}  # fmt: skip
_MOST_ENTRIES = 2_000_000


class StorageReference(NamedTuple):
    key: str
    dtype: DataType
    first: int  # before torch 0.4, a storage could be a view that starts at this element of another


@dataclass
class Pickled:
    root: Any
    storage: Callable[[str], Weight]  # gives the bytes of the storage with that key
    big_endian: bool = False
    numbered: Mapping[str, Weight] = field(default_factory=dict)  # the tensors of the tar format

    def tensors(self) -> dict[str, Weight]:
        """Every tensor, named by its nested keys and list positions, joined with dots."""
        found = ((".".join(keys), self._tensor(x)) for keys, x in self._entries())
        return {name: weight for name, weight in found if weight is not None}

    def metadata(self) -> dict[str, dict[Any, Any]]:
        """What each module recorded in its state dict, such as its version, by the prefix of that module's keys."""
        found = {}
        for keys, x in self._entries():
            recorded = x.state.get("_metadata") if isinstance(x, Record) and isinstance(x.state, dict) else None
            for module, entry in _items(recorded).items():
                found["".join(f"{key}." for key in (*keys, module) if key)] = _items(entry)
        return found

    def _entries(self) -> Iterator[tuple[tuple[str, ...], Any]]:
        pending: list[tuple[tuple[str, ...], tuple[int, ...], Any]] = [((), (), self.root)]
        for keys, parents, x in pending:
            limits.check("the number of a checkpoint's entries", len(pending), _MOST_ENTRIES)
            yield keys, x
            if len(keys) < limits.NESTING and id(x) not in parents:
                pending += [
                    ((*keys, key), (*parents, id(x)), child)
                    for key, child in _children(x).items()
                    if isinstance(child, Record | dict | list | tuple)
                ]

    def _tensor(self, x: Any, depth: int = 0) -> Weight | None:
        """The tensor that a pickled call would build, or `None` if it builds something else."""
        limits.check("the nesting of a tensor's wrappers", depth, limits.NESTING)
        if not isinstance(x, Record):
            return None
        match x.kind.name, x.args:
            case "persistent_id", [str() | int() as number]:
                return self.numbered.get(str(number))
            case "_rebuild_tensor" | "_rebuild_tensor_v2", _:
                return self._view(x.args, None)
            case "_rebuild_tensor_v3", [_, _, _, _, _, _, Global(name=name), *_]:  # its storage is untyped
                if name in _ELEMENT_TYPES:
                    return self._view(x.args, _ELEMENT_TYPES[name])
                return UnsupportedTensor(f"the element type {name}")
            case "_rebuild_parameter" | "_rebuild_parameter_with_state" | "Parameter", [data, *_]:
                return self._tensor(data, depth + 1)
            # A subclass of Tensor, or a tensor with attributes, such as `nn.Buffer`.
            case "_rebuild_from_type" | "_rebuild_from_type_v2", [Global() as function, _, tuple(args), _]:
                return self._tensor(Record(function, args), depth + 1)
            # A tensor from a device that has no storages, such as XLA. Older releases saved it as an array.
            case "_rebuild_device_tensor_from_cpu_tensor", [data, Global(name=name), *_]:
                return _in_type(self._tensor(data, depth + 1), name)
            case "_rebuild_device_tensor_from_numpy" | "_rebuild_xla_tensor", [data, Global(name=name), *_]:
                return _in_type(_array(data), name)
            case name, _ if name.startswith("_rebuild_") and x.kind.module.startswith("torch"):
                return UnsupportedTensor(f"a tensor that is saved through {x.kind}")
        return None

    def _view(self, args: tuple[Any, ...], dtype: DataType | None) -> Weight:
        match args:
            case [reference, int(offset), [*sizes], [*strides], *_] if storage := storage_reference(reference):
                data = self.storage(storage.key)
                weight = strided(data, dtype or storage.dtype, sizes, strides, storage.first + offset)
                return weight.mapped(lambda part: part.byteswap()) if self.big_endian else weight
        raise ValueError("a tensor lacks a valid storage, offset, shape or strides")


def storage_type(kind: Global) -> DataType:
    return _STORAGE_TYPES.get(kind.name.removesuffix("Storage"), DataType.UINT8)


def storage_reference(x: Any) -> StorageReference | None:
    match x:
        case Record(kind, [["storage", Global() as storage, str(key), _, _, [_, int(first), _]]]) if kind == PERSISTENT:
            return StorageReference(key, storage_type(storage), first)
        case Record(kind, [["storage", Global() as storage, str(key), *_]]) if kind == PERSISTENT:
            return StorageReference(key, storage_type(storage), 0)
    return None


def is_module(x: Any) -> bool:
    return isinstance(x, Record) and isinstance(x.state, dict) and "_modules" in x.state


def _in_type(weight: Weight | None, name: str) -> Weight:
    if weight is None or name not in _ELEMENT_TYPES:
        return UnsupportedTensor(f"a {name} tensor that is saved from another device")
    return weight.cast(_ELEMENT_TYPES[name])


def _array(x: Any) -> Weight | None:
    """A numpy array, as pickle's protocol 2 stores it: its bytes are Latin-1 text."""
    match x:
        case Record(
            state=[_, [*shape], Record(_, [str(code), *_], [_, str(order), *_]), False, Record(_, [str(text), _])]
        ):
            if code in ("b1", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8") and order in ("<", ">", "|"):
                data = np.frombuffer(text.encode("latin-1"), order + code)
                return ArrayWeight(data.reshape(shape)) if all(type(size) is int for size in shape) else None
    return None


def _children(x: Any) -> dict[str, Any]:
    if isinstance(x, list | tuple):
        return {str(index): child for index, child in enumerate(x)}
    if not is_module(x):
        return _items(x)
    match x.state.get("_non_persistent_buffers_set"):
        case Record(args=[list(unsaved)]) | list(unsaved):
            pass
        case _:
            unsaved = []
    parts = (_items(x.state.get(part)) for part in ("_parameters", "_buffers", "_modules"))
    return {key: child for part in parts for key, child in part.items() if key not in unsaved}


def _items(x: Any) -> dict[str, Any]:
    """The items of any mapping that have text as their key."""
    pairs: list[Any] = list(x.entries.items() if isinstance(x, Record) else x.items() if isinstance(x, dict) else ())
    match x:
        case Record(Global(name="OrderedDict"), [list(listed)]):  # Python 2 passes the items to the constructor
            pairs += [pair for pair in listed if isinstance(pair, list | tuple) and len(pair) == 2]
    return {key: value for key, value in pairs if isinstance(key, str)}
