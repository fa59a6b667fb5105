"""The contents of variables and lookup tables, found by following what a model runs when it is loaded."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal, UsageError
from converter.ir.builder import Builder, Skipped, Value
from converter.ir.evaluation import evaluate, is_foldable
from converter.ir.weights import Array, ArrayWeight, Weight, array_of
from converter.system.source import read_text
from frontends.common.order import needed_in_order
from frontends.tensorflow.files.checkpoint import Checkpoint
from frontends.tensorflow.graph.liveness import needed_tensors
from frontends.tensorflow.graph.nodes import Graph, Node, Tensor, origin
from frontends.tensorflow.lowering.walk import TABLES, VARIABLES, Lowering
from frontends.tensorflow.rules.creation import stored_tensor
from frontends.tensorflow.rules.lookup import Table

ASSIGNMENTS = ("Assign", "AssignVariableOp")
TABLE_IMPORTS = ("LookupTableImport", "LookupTableImportV2", "InitializeTable", "InitializeTableV2")
TABLE_FILES = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
_WRITERS = re.compile(
    r"Assign.*|(Resource)?(Scatter(Nd)?[A-Z][a-z]+|(Sparse)?Apply.*|CountUpTo)|.*StridedSliceAssign"
    r"|LookupTable(Insert|Remove|Import).*"
)
_WHOLE_LINE, _LINE_NUMBER = -2, -1


class State:
    """`loaders` are the nodes that restore and initialise the model. `None` where the file does not name them."""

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
        self.used_fillers: list[str] = []  # the nodes behind contents that the checkpoint does not give

    def contents(self, b: Builder, handle: Node) -> Any:
        if handle not in self._values:
            read = self._table if handle.op in TABLES else self._variable
            stored = read(handle)
            self._values[handle] = stored_tensor(b, stored, handle.name) if isinstance(stored, Weight) else stored
        return self._values[handle]

    @functools.cached_property
    def _writes(self) -> Mapping[object, list[Node]]:
        """What fills each resource. A later one overrides an earlier one."""
        fillers = (*ASSIGNMENTS, *TABLE_IMPORTS, *TABLE_FILES)
        if self._loaders is None:
            nodes = self._graph.executed([], [node for node in self._graph.top.nodes.values() if node.op in fillers])
        else:
            nodes = [node for loader in self._loaders for node in self._graph.executed([], [loader])]
        writes: dict[object, list[Node]] = {}
        for node in nodes:
            if node.op in fillers and len(node.inputs) > 1:
                writes.setdefault(_identity(origin(node.inputs[0]).node), []).append(node)
        return writes

    def _variable(self, handle: Node) -> Weight:
        if self._checkpoint is None:
            raise UsageError(
                f"the graph reads the variable '{handle.name}', and there is no checkpoint to take it from",
                "name the checkpoint with --weights PREFIX, or freeze the graph",
            )
        values = [origin(write.inputs[1]) for write in self._writes.get(_identity(handle), ())]
        restored = [tensor for tensor in values if tensor.node.op == "RestoreV2"]
        if restored:
            weight = self._restored(restored[-1])
        elif self._loaders is None:
            weight = self._checkpoint().read(handle.name.encode())  # the key that a TF1 Saver would give it
        elif values and values[-1].node.op == "Const":
            weight = values[-1].node.attribute("value")
            self.used_fillers.append(self._writes[_identity(handle)][-1].name)
        else:
            raise Refusal(
                "this variable is in no checkpoint, as a metric's is not", "choose outputs that do not need it"
            )
        stated, dtype = handle.attribute("shape"), handle.attribute("dtype")
        if dtype != weight.dtype or (stated and None not in stated and stated != weight.dims):
            raise self._graph.damaged(f"the checkpoint holds {weight} for '{handle.name}', of shape {stated}")
        return weight

    def _restored(self, tensor: Tensor) -> Weight:
        assert self._checkpoint is not None
        keys, parts = self._restored_names(tensor.node)
        return self._checkpoint().read(keys.flat[tensor.port], parts.flat[tensor.port])

    def _table(self, handle: Node) -> Table:
        writes = self._writes.get(_identity(handle))
        if not writes:
            raise Refusal("nothing in the model fills this table", "export a SavedModel, which keeps its initializer")
        self.used_fillers.append(writes[-1].name)
        if writes[-1].op in TABLE_FILES:
            return self._table_from_file(handle, writes[-1])
        self._values[handle] = None  # so that contents which need the table itself end in a refusal
        return Table(*map(self._array, writes[-1].inputs[1:]))

    def _table_from_file(self, handle: Node, reader: Node) -> Table:
        name = origin(reader.inputs[1]).node
        if name.op in VARIABLES:  # TF2 keeps an asset's path in a variable
            name = origin(self._writes[_identity(name)][-1].inputs[1]).node
        lines = read_text(self._open_asset(name)).removesuffix("\n").split("\n")
        if (count := reader.attribute("vocab_size", -1)) >= 0:
            lines = lines[:count]

        def column(index: int, dtype: DataType) -> Array:
            if index == _LINE_NUMBER:
                first = int(reader.attribute("offset", 0))
                return np.arange(first, first + len(lines), dtype=dtype.numpy())
            delimiter = reader.attribute("delimiter", "\t")
            texts = [line if index == _WHOLE_LINE else line.split(delimiter)[index] for line in lines]
            return ArrayWeight(np.array(texts, dtype.numpy())).numpy()

        return Table(
            *(column(reader.attribute(f"{x}_index"), handle.attribute(f"{x}_dtype")) for x in ("key", "value"))
        )

    def _array(self, tensor: Tensor) -> Array:
        """What a tensor that depends on no input holds."""
        tensor = origin(tensor)
        if tensor.node.op == "RestoreV2" and self._checkpoint:
            return self._restored(tensor).numpy()
        b = Builder()
        try:
            (value,) = Lowering(b, needed_tensors([tensor]), self.contents).evaluate([tensor])
        except Skipped:
            b.check()
            raise
        return _computed(value)


def _computed(value: Value) -> Array:
    """The builder folds only small constants."""

    def operands(x: Value) -> list[Value]:
        return [operand for operand in node.inputs if operand] if (node := x.producer()) else []

    for x in needed_in_order([value], operands):
        if (node := x.producer()) is not None:
            results = evaluate(node, list(map(array_of, node.inputs))) if is_foldable(node) else None
            if results is None:
                raise Refusal("the table's contents cannot be computed ahead of time")
            x.const_value = ArrayWeight(results[x.index() or 0])
    return np.asarray(array_of(value))


def _identity(handle: Node) -> object:
    """Handles of one shared name are one resource."""
    return handle.attribute("shared_name") or handle


def refuse_changes(lowering: Lowering, executed: Iterable[Node]) -> None:
    """An ONNX model has no state, so none that the outputs read may change."""
    read = set(map(_identity, lowering.handles))
    for node in executed:
        if node.inputs and _WRITERS.fullmatch(node.op) and lowering.may_run(node):
            handle = origin(node.inputs[0]).node
            if _identity(handle) in read:
                with lowering.b.lowering(node.op, node.name):
                    raise Refusal(
                        f"it changes '{handle.name}', which the outputs read, and ONNX keeps no state between runs",
                        "export the model with its state as inputs and outputs",
                    )
