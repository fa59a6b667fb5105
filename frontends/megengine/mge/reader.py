"""Reads both formats of an .mge file into one list of operators. Tensors stay in the file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from converter.errors import UnreadableModelError, UnsupportedModelError
from converter.system import limits
from converter.system.source import mapped

from ...common.flatbuffer import Corrupt, decode
from ...common.pickles import Span
from .type_ids import names_by_id

INPUT = "Host2DeviceCopy"
CONSTANTS = (
    "ImmutableTensor", "SharedDeviceTensor", "VolatileSharedDeviceTensor", "SharedDeviceTensorWithFormat",
    "MultipleDeviceTensorHolder", "MultipleDeviceTensorWithFormatHolder",
)  # fmt: skip
# Format 1 does not store how many outputs an operator has. Supported operators that are not listed here have one.
_OUTPUT_COUNTS = {
    "Argsort": 2, "CondTake": 2, "GeneralNorm": 3, "GroupNorm": 3, "InstanceNorm": 3, "LayerNorm": 3,
    "LSTMCellForward": 3, "LSTMForward": 4, "NMSKeepMGB": 2, "RNNForward": 3, "ROIAlign": 2, "ROIPooling": 2,
}  # fmt: skip
# Operators that have no rule. They are listed so that an error can show their name instead of a hash.
_OTHER_TYPES = (
    "AddUpdate", "BatchConvBiasForward", "CondExecPred", "CorrelationForward", "Cross", "CvtColor", "DctChannelSelect",
    "DeformablePSROIPoolingForward", "Dropout", "ExternCOprRunner", "GaussianRNG", "GroupLocal", "Local", "Loop",
    "MatrixInverse", "MeshIndexing", "MultiHeadAttn", "RegionRestrictedConvolution", "RelayoutFormat",
    "SlidingWindowTranspose", "SVD", "UniformRNG",
)  # fmt: skip
_HEADER_BYTES = {b"MGBC": 24, b"MGBS": 16}
_TESTS_HEADER_BYTES = 12


@dataclass
class Tensor:
    name: str
    shape: list[int]
    type: dict[str, Any]  # the schema's ElementType
    data: Span
    plain: bool = True  # stored row by row


@dataclass(eq=False)
class Operator:
    type: str
    name: str
    settings: dict[str, Any]
    inputs: list[int]
    outputs: list[int]  # the result first, then any auxiliary outputs
    output_type: dict[str, Any] | None
    tensors: list[Tensor]


@dataclass
class Graph:
    """Variables are numbered in the order in which operators make them."""

    format: int
    flatbuffer: Span
    operators: list[Operator] = field(default_factory=list)
    outputs: list[tuple[str, int]] = field(default_factory=list)  # a name, which may be empty, and a variable
    names: dict[int, str] = field(default_factory=dict)
    shapes: dict[int, list[int]] = field(default_factory=dict)  # the traced shapes, if the file has them


def read_graph(path: Path, known_types: Iterable[str]) -> Graph:
    data = memoryview(mapped(path))
    start = _TESTS_HEADER_BYTES if bytes(data[:8]) == b"mgbtest0" else 0
    if bytes(data[start : start + 12]).startswith((b"mgb000", b"packed_model")):
        raise UnsupportedModelError(
            f"{path} is in a closed or packed MegEngine format, which is not read",
            "convert the plain file that jit.trace(...).dump writes",
        )
    try:
        header = _HEADER_BYTES.get(bytes(data[start : start + 4]))
        graph = _format_1(data, start, header, known_types) if header else _format_2(data, start)
        _check_variables(graph)
    except Corrupt as error:
        raise UnreadableModelError(f"{path} is truncated or corrupt: {error}", "download or dump it again") from error
    return graph


def _flatbuffer(data: memoryview, start: int, identifier: bytes, root: str) -> tuple[Span, dict[str, Any]]:
    span = Span(start, 4 + int.from_bytes(data[start : start + 4], "little"))
    if start + span.length > len(data):
        raise Corrupt(f"it has {len(data):,} bytes, and declares {start + span.length:,}")
    if data[start + 8 : start + 12] != identifier:
        raise Corrupt("its graph is not where its header says")
    table = decode(data[start : start + span.length], "megengine.fbs", root, size_prefixed=True)
    limits.check("the number of operators", len(table["operators"]), limits.NODES)
    return span, table


def _format_2(data: memoryview, start: int) -> Graph:
    span, root = _flatbuffer(data, start, b"mgv2", "Graph2")
    graph = Graph(2, span)
    for number, variable in enumerate(root["variables"]):
        graph.names[number] = variable["name"]
        graph.shapes[number] = variable["shape"]
    for entry in root["operators"]:
        tensors = [
            _tensor(tensor, Span(start + tensor["data"].offset, tensor["data"].length)) for tensor in entry["tensors"]
        ]
        graph.operators.append(_operator(re.sub(r"V\d$", "", entry["type"]), entry, entry["outputs"], tensors))
    variables = {output["id"]: output["variable"] for output in root["outputs"]}
    aliased = [(alias["name"], variables.get(alias["id"], -1)) for alias in root["aliases"]]
    graph.outputs = aliased or _named_outputs(graph, root)
    return graph


def _format_1(data: memoryview, start: int, header: int, known_types: Iterable[str]) -> Graph:
    position = start + header
    end = position + int.from_bytes(data[position - 8 : position], "little")
    span, root = _flatbuffer(data, end, b"mgb1", "Graph1")
    graph, made = Graph(1, span), 0
    readable = {INPUT, *CONSTANTS, *known_types}
    types = names_by_id([*readable, *_OTHER_TYPES])
    for entry in root["operators"]:
        kind = types.get(entry["type_id"], f"the type {entry['type_id']:#x}")
        if kind not in readable:
            raise UnsupportedModelError(
                f"there is no rule for {kind}, and format 1 cannot be read past an unknown operator",
                "dump the model in the default format, to see all such operators or cut them off with --output-tensor",
            )
        tensors = []
        for tensor in entry["tensors"]:
            tensors.append(_tensor(tensor, Span(position + tensor["skip"], tensor["length"] - tensor["skip"])))
            position += tensor["length"]
        if position > end:
            raise Corrupt("its tensor data overlaps its graph")
        outputs = range(made, made + _output_count(kind, entry, early=header == _HEADER_BYTES[b"MGBS"]))
        made += len(outputs)
        graph.names.update(zip(outputs, entry["output_names"], strict=False))
        graph.operators.append(_operator(kind, entry, list(outputs), tensors))
    graph.outputs = _named_outputs(graph, root)
    return graph


def _output_count(kind: str, entry: dict[str, Any], *, early: bool) -> int:
    if kind in CONSTANTS:
        return len(entry["tensors"])
    if kind == "Split":
        return len(entry["inputs"]) - 1
    if kind == "TopK":
        return 1 if entry["settings"].get("mode") == "KTH_ONLY" else 2
    if kind == "BatchNorm":
        updates_statistics = len(entry["inputs"]) == 5 and not entry["settings"].get("inference")
        return (3 if early else 4) + 2 * updates_statistics
    return _OUTPUT_COUNTS.get(kind, 1)


def _named_outputs(graph: Graph, root: dict[str, Any]) -> list[tuple[str, int]]:
    return [(graph.names.get(output["variable"], ""), output["variable"]) for output in root["outputs"]]


def _tensor(entry: dict[str, Any], data: Span) -> Tensor:
    if entry["type"] is None:
        raise Corrupt("a tensor has no element type")
    limits.check("a tensor's rank", len(entry["shape"]), limits.RANK)
    plain = entry.get("storage", "PLAIN") in ("UNSTATED", "PLAIN")
    return Tensor(entry["name"], entry["shape"], entry["type"], data, plain)


def _operator(kind: str, entry: dict[str, Any], outputs: list[int], tensors: list[Tensor]) -> Operator:
    if not outputs or (kind in (INPUT, *CONSTANTS) and len(tensors) != len(outputs)):
        raise Corrupt(f"an operator {kind} has the wrong number of outputs")
    settings: dict[str, Any] = {}
    for name, value in entry["settings"].items():
        if part := re.fullmatch(r"(\w+)_[dhw\d]", name):
            settings.setdefault(part[1], []).append(value)
        else:
            settings[name] = value
    outputs = outputs[::-1] if kind == "BatchNorm" else outputs
    return Operator(kind, entry.get("name", ""), settings, entry["inputs"], outputs, entry["output_type"], tensors)


def _check_variables(graph: Graph) -> None:
    made: set[int] = set()
    for operator in graph.operators:
        if not made.issuperset(operator.inputs) or not made.isdisjoint(operator.outputs):
            raise Corrupt(f"an operator {operator.type} reads an undefined variable, or defines one twice")
        made.update(operator.outputs)
    if not graph.outputs or not made.issuperset(variable for _, variable in graph.outputs):
        raise Corrupt("its outputs are missing")
