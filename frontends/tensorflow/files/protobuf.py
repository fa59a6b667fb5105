"""Parses TensorFlow's protobuf files, and turns their types, shapes, tensors and attributes into ours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message
from onnx_ir import DataType

from converter._schemas import tensorflow_pb2 as pb
from converter.errors import Refusal, damaged, first_line
from converter.formats import wire
from converter.ir import dtypes
from converter.ir.weights import Array, ArrayWeight, FileWeight, Weight, computed
from converter.system import limits
from converter.system.source import mapped, read_text

from .detect import HEAD_BYTES, text_format_of

M = TypeVar("M", bound=Message)
Shape = tuple[int | None, ...] | None

_TYPES = {row.tensorflow: row.onnx for row in dtypes.TABLE} | {
    pb.DT_COMPLEX64: DataType.COMPLEX64,
    pb.DT_COMPLEX128: DataType.COMPLEX128,
    pb.DT_QINT8: DataType.INT8,
    pb.DT_QUINT8: DataType.UINT8,
}
_VALUE_LISTS = {
    DataType.FLOAT: "float_val", DataType.DOUBLE: "double_val", DataType.INT64: "int64_val", DataType.BOOL: "bool_val",
    DataType.UINT32: "uint32_val", DataType.UINT64: "uint64_val", DataType.STRING: "string_val",
}  # fmt: skip


def is_text(path: Path) -> bool:
    with path.open("rb") as file:
        return text_format_of(file.read(HEAD_BYTES)) is not None


def parse(path: Path, message_type: type[M]) -> M:
    """Parse a binary or text file. Large constants in a binary file are not read, only located by offset."""
    payloads = {
        "convert.tensorflow.Tensor.tensor_content": lambda at, size: pb.Tensor(content_offset=at, content_length=size)
    }
    try:
        if is_text(path):
            return text_format.Parse(read_text(path), message_type(), allow_unknown_field=True)
        with mapped(path) as data:
            return wire.parse_around(data, message_type, payloads)
    except (DecodeError, text_format.ParseError, ValueError, RecursionError) as error:
        raise damaged(path, first_line(error)) from error


def element_type(code: int) -> DataType:
    """The ONNX type for a TensorFlow type code, or `UNDEFINED` for a handle or a type that ONNX lacks."""
    return _TYPES.get(code % 100, DataType.UNDEFINED)


def tensor_type(code: int) -> DataType:
    if element_type(code) == DataType.UNDEFINED:
        name = pb.ElementType.Name(code) if code in pb.ElementType.values() else code
        raise Refusal(f"ONNX has no tensors of the type {name}")
    return element_type(code)


def type_code(dtype: DataType) -> int:
    return next(code for code, known in _TYPES.items() if known == dtype)


def shape_of(shape: pb.Shape) -> Shape:
    limits.check("a tensor's rank", len(shape.dim), limits.RANK)
    return None if shape.unknown_rank else tuple(axis.size if axis.size >= 0 else None for axis in shape.dim)


def weight_of_tensor(tensor: pb.Tensor, file: Path | None) -> Weight:
    dtype, dims = tensor_type(tensor.dtype), [axis.size for axis in tensor.tensor_shape.dim]
    declared = Weight(dtype, dims)
    if length := tensor.content_length or len(tensor.tensor_content):
        if dtype == DataType.STRING:
            in_file = (
                file and tensor.content_length and FileWeight(file, tensor.content_offset, DataType.UINT8, [length])
            )
            return packed_strings(in_file.tobytes() if in_file else tensor.tensor_content, dims, file)
        if length != declared.nbytes:
            raise damaged(file, f"a constant of shape {dims} holds {length} bytes")
        if tensor.content_length and file:
            return FileWeight(file, tensor.content_offset, dtype, dims)
        return ArrayWeight(np.frombuffer(tensor.tensor_content, dtype.numpy()).reshape(dims))
    values = _listed_values(tensor, dtype)
    if len(values) >= declared.size:
        return ArrayWeight(values[: declared.size].reshape(dims))
    # If fewer values are listed than the shape needs, TensorFlow repeats the last. An empty list means zeros.
    limits.check("the size in bytes of a constant that repeats a value", declared.nbytes, limits.PARSED_BYTES)
    if not len(values):
        values = np.array([b"" if dtype == DataType.STRING else 0], dtype.numpy())
    if len(values) == 1:
        return computed(dtype, dims, lambda: np.broadcast_to(values.reshape(()), dims))
    return computed(dtype, dims, lambda: np.pad(values, (0, math.prod(dims) - len(values)), "edge"))


def packed_strings(data: bytes, dims: Sequence[int], file: Path | None, checksum_bytes: int = 0) -> Weight:
    """Decode a string tensor, stored as all the lengths, an optional checksum, then all the bytes."""
    at, lengths = 0, []
    try:
        for _ in range(math.prod(dims)):
            length, at = wire.read_varint(data, at, len(data))
            lengths.append(length)
    except DecodeError as error:
        raise damaged(file, first_line(error)) from error
    at += checksum_bytes
    if at + sum(lengths) != len(data) or any(size < 0 for size in dims):
        raise damaged(file, "a tensor's strings do not have their stated lengths")
    return ArrayWeight(np.array([data[at : (at := at + length)] for length in lengths], object).reshape(dims))


def _listed_values(tensor: pb.Tensor, dtype: DataType) -> Array:
    if dtype in (DataType.FLOAT16, DataType.BFLOAT16):
        return np.array(tensor.half_val, np.int32).astype(np.uint16).view(dtype.numpy())
    if dtype in (DataType.COMPLEX64, DataType.COMPLEX128):
        parts = tensor.scomplex_val if dtype == DataType.COMPLEX64 else tensor.dcomplex_val
        return np.array(parts[: len(parts) // 2 * 2], np.float64).view(np.complex128).astype(dtype.numpy())
    if dtype in _VALUE_LISTS:
        return np.array(list(getattr(tensor, _VALUE_LISTS[dtype])), dtype.numpy())
    return np.array(tensor.int_val, np.int32).astype(dtype.numpy())


def attribute_value(attribute: pb.Attribute, file: Path | None = None) -> Any:
    """An attribute as a Python value: a type becomes a `DataType`, a tensor a `Weight`, and a function its name."""
    kind = attribute.WhichOneof("value")
    if kind == "tensor":
        return weight_of_tensor(attribute.tensor, file)
    if kind == "list":
        return [_plain(field.name, item) for field, items in attribute.list.ListFields() for item in items]
    return kind and _plain(kind, getattr(attribute, kind))


def is_type(attribute: pb.Attribute) -> bool:
    return attribute.HasField("type") or bool(attribute.list.type)


def _plain(kind: str, value: Any) -> Any:
    if kind == "s":
        return value.decode(errors="replace")
    if kind == "type":
        return element_type(value)
    if kind == "shape":
        return shape_of(value)
    return value.name if kind == "func" else value
