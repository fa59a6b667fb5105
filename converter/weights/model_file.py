"""An ONNX file as a `ModelProto` and its weights.

Editing the proto directly preserves details that the IR would lose.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir

from converter.errors import UsageError, suggest
from converter.formats.onnx_file import write_message
from converter.formats.onnx_reader import model_from_proto, parse_in_place
from converter.formats.onnx_tensors import in_files, is_external, read_tensor
from converter.formats.onnx_writer import Location, clear_data, is_read_by_inference, set_location
from converter.ir.weights import FileWeight, Weight
from converter.system.source import Source


@dataclass(eq=False)
class Entry:
    name: str
    tensor: onnx.TensorProto
    weight: Weight
    location: Location | None  # `None` if it is inline
    must_stay_inline: bool


class ModelFile:
    def __init__(self, model: str | os.PathLike[str]) -> None:
        self.path = Path(model)
        self.source = Source(self.path)
        self.proto = parse_in_place(self.source.named(self.path))
        external = in_files(self.source, self.path)
        model_from_proto(self.proto, external)  # only to validate the model
        nodes = _model_nodes(self.proto)
        shape_data = {x for node in nodes for at, x in enumerate(node.input) if is_read_by_inference(node.op_type, at)}
        self.entries = []
        for name, tensor, is_part in _tensors(self.proto.graph, nodes):
            weight = read_tensor(tensor, external, name)
            file = next((pair.value for pair in tensor.external_data if pair.key == "location"), None)
            outside = file and isinstance(weight, FileWeight) and weight.path != self.path.absolute()
            location = Location(posixpath.normpath(file or ""), getattr(weight, "offset", 0)) if outside else None
            stays = is_part or name in shape_data or weight.dtype == ir.DataType.STRING or not weight.nbytes
            self.entries.append(Entry(name, tensor, weight, location, stays))

    def named(self, name: str) -> list[Entry]:
        """Subgraphs may each have a weight of the same name."""
        if found := [entry for entry in self.entries if entry.name == name]:
            return found
        raise UsageError(f"{self.path} has no weight '{name}'", suggest(name, (entry.name for entry in self.entries)))

    def write_graph(self, path: Path) -> None:
        """Write the model, with each weight inline or external as its entry says."""
        main = {id(tensor): tensor for tensor in self.proto.graph.initializer}
        streamed = {}
        for entry in self.entries:
            if entry.location is not None:
                clear_data(entry.tensor)
                set_location(entry.tensor, entry.location, entry.weight.nbytes)
            elif is_external(entry.tensor) and id(entry.tensor) in main:
                streamed[entry.tensor.name] = entry.weight
            elif is_external(entry.tensor):
                clear_data(entry.tensor)
                entry.tensor.raw_data = entry.weight.tobytes()
        copy = onnx.ModelProto()
        copy.CopyFrom(self.proto)
        write_message(copy, streamed, path)


def data_locations(proto: onnx.ModelProto) -> set[str]:
    """The data files that a model reads, relative to its folder."""
    tensors = (tensor for _, tensor, _ in _tensors(proto.graph, _model_nodes(proto)))
    return {os.fsdecode(pair.value) for tensor in tensors for pair in tensor.external_data if pair.key == "location"}


def _model_nodes(proto: onnx.ModelProto) -> list[onnx.NodeProto]:
    return list(_nodes([*proto.graph.node, *(node for function in proto.functions for node in function.node)]))


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [body for a in node.attribute for body in ([a.g] if a.HasField("g") else a.graphs)]


def _nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for body in _bodies(node):
            yield from _nodes(body.node)


def _tensors(main: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> Iterator[tuple[str, onnx.TensorProto, bool]]:
    """Yield each tensor's name, the tensor, and whether it is an attribute or a part of a sparse tensor."""
    sparse: list[onnx.SparseTensorProto] = []
    for graph in (main, *(body for node in nodes for body in _bodies(node))):
        yield from ((tensor.name, tensor, False) for tensor in graph.initializer)
        sparse += graph.sparse_initializer
    for node in nodes:
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("t") and node.output:
                yield node.output[0], attribute.t, False
            else:
                settings = (tensor for tensor in (attribute.t, *attribute.tensors) if is_external(tensor))
                yield from ((f"{node.name}.{attribute.name}", tensor, True) for tensor in settings)
            sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
    for tensor in sparse:
        yield tensor.values.name, tensor.values, True
        yield f"{tensor.values.name}.indices", tensor.indices, True
