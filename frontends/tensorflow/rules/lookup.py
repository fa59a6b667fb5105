"""Lookup tables that the model only reads."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import Array
from converter.ops.tensors import filled

from .table import rule
from .tensor_utils import int64, trailing


@dataclass(frozen=True)
class Table:
    keys: Array  # a vector
    values: Array  # a value for each key, which may itself be a vector


@rule("LookupTableFind", "LookupTableFindV2")
def find(b: Builder, table: Table, keys: Value, default: Value) -> Value:
    """`default` is one value, or one for each key."""
    if table.keys.ndim != 1:
        raise Refusal("each of its keys is a vector, and ONNX looks up only single numbers and strings")
    found, values = _positions(b, table, keys), b.const(table.values)
    if b.rank(default) < b.rank(values):
        return b.Gather(b.Concat(values, b.Expand(default, [1, *table.values.shape[1:]]), axis=0), found, axis=0)
    padded = b.Concat(values, filled(b, [1, *table.values.shape[1:]], 0, b.dtype(values)), axis=0)
    missing = trailing(b, b.Equal(found, len(table.keys)), b.rank(values) - 1)
    return b.Where(missing, default, b.Gather(padded, found, axis=0))


def _positions(b: Builder, table: Table, keys: Value) -> Value:
    """The position of each key in the table, or the table's length if it is not there."""
    positions = {key: position for position, key in enumerate(table.keys.tolist())}
    if not positions:
        return filled(b, b.Shape(keys), 0, DataType.INT64)
    settings: dict[str, object] = {"values_int64s": list(positions.values()), "default_int64": table.keys.size}
    if b.dtype(keys) == DataType.STRING:
        settings["keys_strings"] = [key.decode() for key in positions]
    else:
        keys, settings["keys_int64s"] = int64(b, keys), list(positions)
    return b.assume_shape(b.node("LabelEncoder", [keys], settings, domain="ai.onnx.ml")[0], b.dims(keys))


@rule("LookupTableSize", "LookupTableSizeV2")
def table_size(b: Builder, table: Table) -> Value:
    return b.const(len(set(table.keys.flat)) if table.keys.ndim == 1 else len(table.keys))
