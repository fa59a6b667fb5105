"""Runs a model that does not fit in memory, with a few layers in onnxruntime at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.external_data_helper import ExternalDataInfo

from converter.system.memory import fits_for_verification
from converter.system.ort import onnxruntime, plain_session

_PART_BYTES = 128 << 20  # of weights, unless one node alone reads more


def needs_parts(model: onnx.ModelProto) -> bool:
    """Strings and sequences cannot be passed in and out of a part, so a model that takes or gives them runs whole."""
    graph = model.graph
    types = (port.type.tensor_type.elem_type for port in (*graph.input, *graph.output) if port.HasField("type"))
    is_numeric = {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING}.isdisjoint(types)
    return is_numeric and not fits_for_verification(sum(map(_external_bytes, graph.initializer)))


@dataclass
class _Part:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)
    weight_bytes: int = 0


class SessionInParts:
    """Has the `run` method of a session. Each part is opened, run and closed in turn."""

    def __init__(self, model: onnx.ModelProto, data_folder: Path) -> None:
        self._model, self._folder, self._parts = model, data_folder, [_Part()]
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in model.graph.node:
            reads = set(_reads(node))
            size = sum(_external_bytes(self._weights[name]) for name in reads & self._weights.keys())
            if size and self._parts[-1].nodes and self._parts[-1].weight_bytes + size > _PART_BYTES:
                self._parts.append(_Part())
            part = self._parts[-1]
            part.nodes.append(node)
            part.reads |= reads
            part.weight_bytes += size
        self._last_reader = {name: index for index, part in enumerate(self._parts) for name in part.reads}

    def run(self, names: Sequence[str], inputs: Mapping[str, Any], settings: Any) -> list[Any]:
        wrap = onnxruntime().OrtValue.ortvalue_from_numpy  # NumPy cannot hold every value that parts pass on
        values = {name: wrap(np.asarray(x, order="C")) for name, x in inputs.items()}
        for index, part in enumerate(self._parts):
            made = [name for node in part.nodes for name in node.output]
            if index == 0:
                made += [name for name in names if name in self._weights]
            given = {name: value for name, value in values.items() if name in part.reads}
            if wanted := [name for name in made if name in names or self._last_reader.get(name, 0) > index]:
                results = self._open(part, given, wanted).run_with_ort_values(wanted, given, settings)
                values |= zip(wanted, results, strict=True)
            values = {key: x for key, x in values.items() if key in names or self._last_reader.get(key, 0) > index}
        return [values[name].numpy().copy() for name in names]

    def _open(self, part: _Part, given: Mapping[str, Any], wanted: Sequence[str]) -> Any:
        whole, declared = self._model, {port.name: port for port in self._model.graph.input}
        graph = helper.make_graph(
            part.nodes,
            "part",
            [declared.get(name) or _port(name, value.data_type()) for name, value in given.items()],
            [onnx.ValueInfoProto(name=name) for name in wanted],
            [self._weights[name] for name in sorted({*part.reads, *wanted} & self._weights.keys() - given.keys())],
        )
        model = helper.make_model(
            graph, ir_version=whole.ir_version, opset_imports=whole.opset_import, functions=whole.functions
        )
        return plain_session(model.SerializeToString(), data_folder=self._folder)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """The names that a node reads, also from inside its subgraphs."""
    yield from filter(None, node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {x.name for x in graph.input} | {x.name for x in graph.initializer}
        own |= {name for inner in graph.node for name in inner.output}
        read = {name for inner in graph.node for name in _reads(inner)} | {y.name for y in graph.output}
        yield from read - own


def _port(name: str, described: str) -> onnx.ValueInfoProto:
    """`described` is a type as onnxruntime writes it, such as `seq(tensor(float))`."""
    *containers, _, element = re.findall(r"\w+", described)
    kind = helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(element.upper()), None)
    return helper.make_value_info(name, helper.make_sequence_type_proto(kind) if containers else kind)


def _external_bytes(tensor: onnx.TensorProto) -> int:
    return ExternalDataInfo(tensor).length or 0
