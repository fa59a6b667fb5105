"""Lookup tables and strings."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import Array
from converter.ops.tensors import filled
from frontends.tensorflow.rules.table import rule
from frontends.tensorflow.rules.tensor_utils import int64


@dataclass(frozen=True)
class Table:
    keys: Array
    values: Array


@rule("LookupTableFind", "LookupTableFindV2")
def find(b: Builder, table: Table, keys: Value, default: Value) -> Value:
    values = b.Concat(b.const(table.values.reshape(-1)), b.Reshape(default, [1]), axis=0)
    positions = {key: position for position, key in enumerate(table.keys.reshape(-1).tolist())}
    if not positions:
        return b.Gather(values, filled(b, b.Shape(keys), 0, DataType.INT64), axis=0)
    settings: dict[str, object] = {"values_int64s": list(positions.values()), "default_int64": table.keys.size}
    if b.dtype(keys) == DataType.STRING:
        settings["keys_strings"] = [key.decode() for key in positions]
    else:
        keys, settings["keys_int64s"] = int64(b, keys), list(positions)
    (found,) = b.node("LabelEncoder", [keys], settings, domain="ai.onnx.ml")
    return b.Gather(values, b.assume_shape(found, b.dims(keys)), axis=0)


@rule("LookupTableSize", "LookupTableSizeV2")
def table_size(b: Builder, table: Table) -> Value:
    return b.const(len(set(table.keys.flat)))


@rule("AsString")
def as_string(
    b: Builder,
    x: Value,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Value:
    if b.dtype(x) == DataType.BOOL:
        return b.Gather(b.const([b"false", b"true"]), int64(b, x), axis=0)
    if b.dtype(x).is_floating_point() or width != -1:
        raise Refusal("ONNX cannot format floats or pad numbers to a width")
    return b.cast(x, DataType.STRING)


@rule("StringToNumber")
def to_number(b: Builder, x: Value, *, out_type: DataType = DataType.FLOAT) -> Value:
    return b.cast(x, out_type)


@rule("StringJoin")
def join(b: Builder, *parts: Value, separator: str = "") -> Value:
    def joined(left: Value, right: Value) -> Value:
        return b.StringConcat(b.StringConcat(left, b.const(separator)) if separator else left, right)

    return functools.reduce(joined, parts)


@rule("StaticRegexFullMatch")
def full_match(b: Builder, x: Value, *, pattern: str) -> Value:
    return b.RegexFullMatch(x, pattern=pattern)
