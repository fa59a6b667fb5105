"""Finds the contents of variables and lookup tables, by following the nodes that run when a model is loaded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal, UsageError
from converter.ir.builder import Builder, Skipped, Value
from converter.ir.evaluation import evaluate, is_foldable
from converter.ir.weights import Array, ArrayWeight, Weight, array_of
from converter.system.source import read_text

from ...common.checks import expect, expect_each
from ...common.order import needed_in_order
from ..files.checkpoint import Checkpoint
from ..graph.assignments import ASSIGNMENTS, TABLES, VARIABLES, resource_key
from ..graph.liveness import needed_tensors
from ..graph.nodes import Graph, Node, Tensor, origin
from ..rules.creation import stored_tensor
from ..rules.lookup import Table
from .walk import Lowering

TABLE_IMPORTS = ("LookupTableImport", "LookupTableImportV2", "InitializeTable", "InitializeTableV2")
TABLE_FILES = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
_WHOLE_LINE, _LINE_NUMBER = -2, -1


class State:
    """The model's variables and tables.

    `loaders` are the nodes that restore and initialise them, or `None` if the file does not name any.
    """

    def __init__(
        self,
        graph: Graph,
        loaders: Sequence[Node] | None,
        open_checkpoint: Callable[[], Checkpoint] | None,
        open_asset: Callable[[Node], Path],
    ) -> None:
        self._graph = graph
        self._loaders = loaders
        self._checkpoint = open_checkpoint and functools.cache(open_checkpoint)
        self._open_asset = open_asset
        self._restored_names = functools.cache(lambda node: [self._array(tensor) for tensor in node.inputs[1:3]])
        self._values: dict[Node, Any] = {}
        self._tensors = functools.cache(stored_tensor)
        self.used_fillers: list[str] = []  # initializers that the reference must run besides restoring

    def contents(self, b: Builder, handle: Node) -> Any:
        if handle not in self._values:
            read = self._table if handle.op in TABLES else self._variable
            self._values[handle] = read(handle)
        if isinstance(stored := self._values[handle], Weight):
            return self._tensors(b, stored, handle.name)
        return stored

    @functools.cached_property
    def _writes(self) -> Mapping[object, list[Node]]:
        """The nodes that initialise each variable or table. A later one overrides an earlier one."""
        fillers = (*ASSIGNMENTS, *TABLE_IMPORTS, *TABLE_FILES)
        if self._loaders is None:
            nodes = self._graph.executed([], [node for node in self._graph.top.nodes.values() if node.op in fillers])
        else:
            nodes = [node for loader in self._loaders for node in self._graph.executed([], [loader])]
        writes: dict[object, list[Node]] = {}
        for node in nodes:
            if node.op in fillers and len(node.inputs) > 1:
                writes.setdefault(resource_key(origin(node.inputs[0]).node), []).append(node)
        return writes

    def _variable(self, handle: Node) -> Weight:
        if self._checkpoint is None:
            raise UsageError(
                f"the graph reads the variable '{handle.name}', and there is no checkpoint to take it from",
                "name the checkpoint with --weights PREFIX, or freeze the graph",
            )
        values = [origin(write.inputs[1]) for write in self._writes.get(resource_key(handle), ())]
        restored = [tensor for tensor in values if tensor.node.op == "RestoreV2"]
        if restored:
            weight = self._restored(restored[-1])
        elif self._loaders is None:
            weight = self._checkpoint().read(handle.name.encode())  # the key that a TF1 Saver would give it
        elif values and values[-1].node.op == "Const":
            weight = expect(values[-1].node.attribute("value"), Weight, "a constant's value")
            self.used_fillers.append(self._writes[resource_key(handle)][-1].name)
        else:
            raise Refusal(
                "this variable is not in the checkpoint; it may belong to a metric",
                "choose outputs that do not need it",
            )
        stated, dtype = expect(handle.attribute("shape"), tuple | None, "'shape'"), handle.attribute("dtype")
        if dtype != weight.dtype or (stated and None not in stated and stated != weight.dims):
            raise self._graph.damaged(f"the checkpoint holds {weight} for '{handle.name}', of shape {stated}")
        return weight

    def _restored(self, tensor: Tensor) -> Weight:
        assert self._checkpoint is not None
        keys, parts = self._restored_names(tensor.node)
        return self._checkpoint().read(keys.flat[tensor.port], parts.flat[tensor.port])

    def _table(self, handle: Node) -> Table:
        writes = self._writes.get(resource_key(handle))
        if not writes:
            raise Refusal("nothing in the model fills this table", "export a SavedModel, which keeps its initializer")
        self.used_fillers.append(writes[-1].name)
        if writes[-1].op in TABLE_FILES:
            return self._table_from_file(handle, writes[-1])
        self._values[handle] = None  # if the contents depend on the table itself, refuse instead of recursing
        keys, values = map(self._array, writes[-1].inputs[1:])
        shape = expect_each(handle.attribute("value_shape", ()), int, "'value_shape'")
        if "Dense" not in handle.op:
            return Table(keys.reshape(-1), values.reshape(keys.size, *shape))
        # It is saved as all its buckets. Those that are not in use hold one of the keys that the table was made with.
        unused = [self._array(marker).reshape(-1) for marker in handle.inputs]
        used = np.all([(keys != marker).any(axis=1) for marker in unused], axis=0)
        values = values.reshape(len(keys), *shape)
        return Table(keys[used].reshape(-1, *self._array(handle.inputs[0]).shape), values[used])

    def _table_from_file(self, handle: Node, reader: Node) -> Table:
        name = origin(reader.inputs[1]).node
        if name.op in VARIABLES:  # TF2 keeps an asset's path in a variable
            name = origin(self._writes[resource_key(name)][-1].inputs[1]).node
        lines = read_text(self._open_asset(name)).removesuffix("\n").split("\n")
        if (count := expect(reader.attribute("vocab_size", -1), int, "'vocab_size'")) >= 0:
            lines = lines[:count]

        def column(role: str) -> Array:
            index = expect(reader.attribute(f"{role}_index"), int, f"'{role}_index'")
            dtype = expect(handle.attribute(f"{role}_dtype"), DataType, f"'{role}_dtype'")
            if dtype == DataType.UNDEFINED:
                raise Refusal(f"ONNX has no type for the table's {role}s")
            if index == _LINE_NUMBER:
                first = expect(reader.attribute("offset", 0), int, "'offset'")
                return np.arange(first, first + len(lines), dtype=dtype.numpy())
            delimiter = expect(reader.attribute("delimiter", "\t"), str, "'delimiter'")
            texts = [line if index == _WHOLE_LINE else line.split(delimiter)[index] for line in lines]
            return ArrayWeight(np.array(texts, dtype.numpy())).numpy()

        return Table(column("key"), column("value"))

    def _array(self, tensor: Tensor) -> Array:
        """Compute a tensor that depends on no model input."""
        tensor = origin(tensor)
        if tensor.node.op == "RestoreV2" and self._checkpoint:
            return self._restored(tensor).numpy()
        b = Builder()
        try:
            (value,) = Lowering(b, needed_tensors([tensor]), self.contents).evaluate([tensor])
        except Skipped:
            b.check()
            raise
        return _computed(expect(value, Value, "a table's contents"))


def _computed(value: Value) -> Array:
    """Evaluate the nodes behind `value`. The builder has folded only those with small results."""

    def operands(x: Value) -> list[Value]:
        return [operand for operand in node.inputs if operand] if (node := x.producer()) else []

    for x in needed_in_order([value], operands):
        if (node := x.producer()) is not None:
            results = evaluate(node, list(map(array_of, node.inputs))) if is_foldable(node) else None
            if results is None:
                raise Refusal("the table's contents cannot be computed ahead of time")
            x.const_value = ArrayWeight(results[x.index() or 0])
    return np.asarray(array_of(value))
