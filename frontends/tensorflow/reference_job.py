"""Builds the job that tells `reference.py` which tensors to run in TensorFlow."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from converter.ir.builder import Value
from converter.ir.program import ScriptReference
from converter.ops.complex import COMPLEX_PARTS

from .files import protobuf
from .graph import assignments, nodes, tf1_control_flow
from .graph.nodes import Tensor
from .lowering import variables
from .lowering.model import Translation
from .rules import rule

# Besides the operators that have rules, TensorFlow may run these. None writes a file or calls Python.
_STRUCTURAL = (
    *nodes.CALLS, *nodes.BRANCHING, *nodes.LOOPING, *tf1_control_flow.OPERATORS, *assignments.VARIABLES,
    *assignments.TABLES, *assignments.ASSIGNMENTS, *variables.TABLE_IMPORTS, *variables.TABLE_FILES,
    "IdentityN", "NoOp", "Placeholder", "PlaceholderV2", "RestoreV2", "OptionalFromValue", "OptionalNone", "FakeParam",
    "StringFormat",
)  # fmt: skip


def script_reference(model: Mapping[str, Any], translation: Translation) -> ScriptReference | str:
    """`model` says where the graph, its checkpoint and its assets are."""
    inputs, outputs = translation.interface.inputs, translation.interface.outputs
    if any(tensor.node.scope.calls for tensor in (*(x.tensor for x in inputs.values()), *outputs.values())):
        return "TensorFlow cannot start or end a run inside a function"
    if any(tensor.node.op.startswith("Cudnn") for tensor, _ in translation.recorded.values()):
        return "TensorFlow runs its cuDNN operators only on a GPU"
    declared = {value.name: value for value in translation.model.graph.inputs}
    feeds = {
        name: [
            given.tensor.name,
            protobuf.type_code(given.dtype) if given.dtype in COMPLEX_PARTS else _code(declared[name]),
        ]
        for name, given in inputs.items()
    }
    request = {
        **model,
        "inputs": feeds,
        "outputs": {name: tensor.name for name, tensor in outputs.items()},
        "tensors": {key: _place(tensor, value) for key, (tensor, value) in translation.recorded.items()},
        "operators": sorted({*rule.rules, *_STRUCTURAL}),
    }
    return ScriptReference(Path(__file__).with_name("reference.py"), "tensorflow", request)


def _place(tensor: Tensor, value: Value) -> dict[str, Any]:
    return {"calls": tensor.node.scope.calls, "node": tensor.node.name, "port": tensor.port, "type": _code(value)}


def _code(value: Value) -> int:
    assert value.dtype is not None
    return protobuf.type_code(value.dtype)
