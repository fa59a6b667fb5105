"""Element types: the one table of their names and their equivalents in each framework."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal, UsageError, suggest


class ElementType(NamedTuple):
    """`name` is also torch's name for the type. `onnx` gives its size (`.itemsize`) and numpy type (`.numpy()`)."""

    name: str
    onnx: DataType
    pt2: int | None
    tensorflow: int
    safetensors: str | None
    megengine: str | None


TABLE = (
    ElementType("float32", DataType.FLOAT, 7, 1, "F32", "Float32"),
    ElementType("float16", DataType.FLOAT16, 6, 19, "F16", "Float16"),
    ElementType("bfloat16", DataType.BFLOAT16, 13, 14, "BF16", "BFloat16"),
    ElementType("float64", DataType.DOUBLE, 8, 2, "F64", None),
    ElementType("int8", DataType.INT8, 2, 6, "I8", "Int8"),
    ElementType("int16", DataType.INT16, 3, 5, "I16", "Int16"),
    ElementType("int32", DataType.INT32, 4, 3, "I32", "Int32"),
    ElementType("int64", DataType.INT64, 5, 9, "I64", None),
    ElementType("uint8", DataType.UINT8, 1, 4, "U8", "Uint8"),
    ElementType("uint16", DataType.UINT16, 28, 17, "U16", "Uint16"),
    ElementType("uint32", DataType.UINT32, 34, 22, "U32", None),
    ElementType("uint64", DataType.UINT64, 35, 23, "U64", None),
    ElementType("bool", DataType.BOOL, 12, 10, "BOOL", "Bool"),
    ElementType("string", DataType.STRING, None, 7, None, None),
)
HALVES = (DataType.FLOAT16, DataType.BFLOAT16)
_ALIASES = {"float": "float32", "fp32": "float32", "half": "float16", "fp16": "float16", "bf16": "bfloat16",
            "double": "float64", "long": "int64"}  # fmt: skip
_BY_NAME = {row.name: row.onnx for row in TABLE}
_NAMES = {row.onnx: row.name for row in TABLE}


def named(name: object) -> DataType:
    """The type that a user or a config names, in any letter case."""
    text = str(getattr(name, "__name__", name)).strip().lower().removeprefix("torch.")
    text = _ALIASES.get(text, text)
    if text not in _BY_NAME:
        raise UsageError(f"there is no element type '{name}'", suggest(text, _BY_NAME))
    return _BY_NAME[text]


def name_of(dtype: DataType) -> str:
    return _NAMES.get(dtype) or dtype.name.lower()


def from_framework(column: str, code: int | str) -> DataType:
    """The type that a framework's code stands for; `column` is a field of `ElementType`."""
    for row in TABLE:
        if getattr(row, column) == code:
            return row.onnx
    raise Refusal(f"the element type {code} is not supported")


def from_numpy(dtype: np.dtype[Any]) -> DataType:
    return DataType.STRING if dtype.kind in "OSU" else DataType.from_numpy(dtype.newbyteorder("="))
