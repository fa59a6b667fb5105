"""Variables and lookup tables. Operators pass handles to them, and the walk tracks what each one holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import Weight, computed, weight_of

from ..tensorflow.rules.lookup import Table
from .model import Operator, Tensor
from .rules.table import apply_tensorflow

RESOURCE_WRITES = ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT")


@dataclass(frozen=True)
class Handle:
    name: str


# A resource variable, or the tensor in which a recurrent operator keeps its state.
Variable = Handle | Tensor


@dataclass
class Store:
    first: dict[Variable, Weight] = field(default_factory=dict)  # what each variable holds before the first call
    current: dict[Variable, Value] = field(default_factory=dict)
    written: dict[Variable, None] = field(default_factory=dict)  # by the call, as opposed to its initialization
    tables: dict[Handle, Table] = field(default_factory=dict)
    initializing: bool = False

    def read(self, b: Builder, variable: Variable) -> Value:
        if variable in self.current:
            return self.current[variable]
        if isinstance(variable, Tensor):
            self.first[variable] = _blank(variable)
        if variable not in self.first:
            raise Refusal(
                f"it reads the variable '{variable.name}', which has no value yet",
                "convert a signature that does not depend on a call of another",
            )
        return b.const(self.first[variable], name=variable.name)

    def write(self, variable: Variable, value: Value) -> None:
        if not self.initializing:
            self.current[variable], self.written[variable] = value, None
        elif weight := weight_of(value):
            self.first[variable] = weight
        else:
            raise Refusal(f"the first value of the variable '{variable.name}' is not a constant")


def _blank(tensor: Tensor) -> Weight:
    """The interpreter starts with zeros, which for int8 means the zero point."""
    zero_point = tensor.quantization and tensor.quantization.zero_point
    fill = zero_point.numpy() if zero_point and tensor.dtype == DataType.INT8 else 0
    dims = [1 if size is None else size for size in tensor.shape]
    return computed(tensor.dtype, dims, lambda: np.broadcast_to(fill, dims))


def _fill_table(b: Builder, store: Store, table: Handle, keys: Value, values: Value) -> list[Value]:
    """Only the first import counts. Of equal keys the first counts here, and the last in a `Table`."""
    if table not in store.tables:
        store.tables[table] = Table(*(b.array(x, "the table").reshape(-1)[::-1] for x in (keys, values)))
    return []


def _table(store: Store, handle: Handle) -> Table:
    if handle not in store.tables:
        raise Refusal("it reads a table that nothing has filled")
    return store.tables[handle]


def _handle(value: object) -> Handle:
    if not isinstance(value, Handle):
        raise Refusal("its first input is not a variable or a table")
    return value


def _tensor(value: object) -> Value:
    if not isinstance(value, Value):
        raise Refusal("one of its inputs is not a real tensor")
    return value


def lower_resource(b: Builder, store: Store, operator: Operator, inputs: list[Any]) -> list[Any]:
    if operator.kind == "VAR_HANDLE":
        parts = operator.options.get("container"), operator.options.get("name")
        return [Handle("/".join(filter(None, parts)) or "variable")]
    if operator.kind == "HASHTABLE":
        return [Handle(f"table {operator.options['id']}")]
    count, lower = _ON_A_HANDLE[operator.kind]
    if len(inputs) != count:
        raise Refusal(f"it has {len(inputs)} inputs, and takes {count}")
    return lower(b, store, _handle(inputs[0]), *map(_tensor, inputs[1:])) or []


_ON_A_HANDLE: dict[str, tuple[int, Callable[..., list[Value] | None]]] = {
    "READ_VARIABLE": (1, lambda b, store, variable: [store.read(b, variable)]),
    "ASSIGN_VARIABLE": (2, lambda b, store, variable, value: store.write(variable, value)),
    "HASHTABLE_IMPORT": (3, _fill_table),
    "HASHTABLE_FIND": (
        3,
        lambda b, store, table, *rest: [apply_tensorflow(b, "LookupTableFindV2", [_table(store, table), *rest])],
    ),
    "HASHTABLE_SIZE": (
        1,
        lambda b, store, table: [b.Reshape(apply_tensorflow(b, "LookupTableSizeV2", [_table(store, table)]), [1])],
    ),
}
RESOURCE_OPERATORS = ("VAR_HANDLE", "HASHTABLE", *_ON_A_HANDLE)
