"""Turns ONNX tensors into weights. Their data may be raw, typed, sparse or in a file."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from converter.errors import BAD_VALUE_ERRORS, UnreadableModelError, first_line
from converter.ir.weights import Array, ArrayWeight, FileWeight, Weight, computed
from converter.system import limits
from converter.system.source import Source

External = Callable[[onnx.TensorProto], Weight]

# A large inline tensor is not loaded. This `external_data` key holds its offset and length in the model's file.
_IN_PLACE = "convert.in_place"
_AGAIN = "download or save the model again"


def left_in_place(offset: int, length: int) -> onnx.TensorProto:
    entry = onnx.StringStringEntryProto(key=_IN_PLACE, value=f"{offset} {length}")
    return onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL, external_data=[entry])


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL or any(e.key == _IN_PLACE for e in tensor.external_data)


def in_files(source: Source, path: Path | None) -> External:
    """Return a function that locates the data of external tensors, for the model that was read from `path`."""
    checked: dict[str, Path] = {}

    def find(tensor: onnx.TensorProto) -> Weight:
        if path is None:
            raise UnreadableModelError("its data is in a file, and the model has no folder", "pass the model's path")
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if _IN_PLACE in entries:
            file, (offset, length) = path, entries[_IN_PLACE].split()
        else:
            location = entries.get("location", "")
            if not location:
                raise UnreadableModelError("it is marked as external, and names no file", _AGAIN)
            if location not in checked:
                checked[location] = source.beside(path, location, may_be_empty=True)
            file, offset, length = checked[location], entries.get("offset") or "0", entries.get("length", "")
        weight = FileWeight(file, int(offset), ir.DataType(tensor.data_type), tensor.dims)
        if length and int(length) != weight.nbytes:
            raise UnreadableModelError(f"it has {int(length):,} bytes, and its shape takes {weight.nbytes:,}", _AGAIN)
        return weight

    return find


def read_tensor(tensor: onnx.TensorProto, external: External, name: str) -> Weight:
    if tensor.data_type == onnx.TensorProto.UNDEFINED:
        raise UnreadableModelError(f"the tensor '{name}' has no element type", _AGAIN)
    try:
        weight = external(tensor) if is_external(tensor) else _inline(tensor)
    except UnreadableModelError as error:
        raise UnreadableModelError(f"the tensor '{name}' cannot be read: {error.message}", error.hint) from error
    except (*BAD_VALUE_ERRORS, OSError) as error:
        raise UnreadableModelError(f"the tensor '{name}' is damaged: {first_line(error)}", _AGAIN) from error
    weight.doc_string = tensor.doc_string or None
    weight.metadata_props.update((entry.key, entry.value) for entry in tensor.metadata_props)
    return weight


def _inline(tensor: onnx.TensorProto) -> Weight:
    declared = Weight(ir.DataType(tensor.data_type), tensor.dims)
    if declared.dtype == ir.DataType.STRING:
        return ArrayWeight(np.array(list(tensor.string_data), object).reshape(declared.dims))
    if tensor.HasField("raw_data") and (length := len(tensor.raw_data)) != declared.nbytes:
        raise ValueError(f"it has {length:,} bytes, and its shape takes {declared.nbytes:,}")
    return ArrayWeight(onnx.numpy_helper.to_array(tensor))


def read_sparse(sparse: onnx.SparseTensorProto, external: External, name: str) -> Weight:
    """The dense tensor, which is filled in only when it is read."""
    values, indices = (read_tensor(part, external, name) for part in (sparse.values, sparse.indices))
    dense = Weight(values.dtype, sparse.dims)
    limits.check(f"the dense size in bytes of '{name}'", dense.nbytes, limits.PARSED_BYTES)
    places = indices.numpy()
    bounds = dense.size if places.ndim == 1 else np.array(dense.dims)
    fits = indices.dtype == ir.DataType.INT64 and places.shape in ((values.size,), (values.size, len(dense.dims)))
    if not fits or np.any((places < 0) | (places >= bounds)):
        raise UnreadableModelError(f"the indices of the sparse tensor '{name}' do not fit its shape", _AGAIN)
    if places.ndim == 2:
        places = places @ np.array([math.prod(dense.dims[axis + 1 :]) for axis in range(len(dense.dims))], np.int64)

    def filled(given: Array) -> Array:
        flat = np.full(dense.size, b"", object) if given.dtype == object else np.zeros(dense.size, given.dtype)
        flat[places] = given.reshape(-1)
        return flat

    return computed(dense.dtype, dense.dims, filled, values)
