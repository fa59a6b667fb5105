"""Serializes the IR to a `ModelProto`, without changing the model or reading its external weights."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from converter.formats.onnx_maps import restore_map
from converter.ir import symbols
from converter.ir.naming import fresh_names
from converter.ir.nodes import NESTED, all_graphs, bodies
from converter.ir.weights import LARGE_BYTES, Weight

# Shape inference reads these operators' inputs from this position on, and cannot read an external tensor.
_READ_BY_INFERENCE = {
    **dict.fromkeys(("Reshape", "Expand", "Squeeze", "Unsqueeze", "Pad", "Slice", "Resize", "Upsample", "Tile"), 1),
    **dict.fromkeys(("TopK", "Split", "SplitToSequence", "OneHot", "ReduceSum", "Col2Im", "CenterCropPad"), 1),
    "ConstantOfShape": 0,
}


class Location(NamedTuple):
    file: str
    offset: int


# Returns a weight's external location, or `None` to keep it inline. Called for each weight in file order.
Placer = Callable[[ir.Value, Weight], Location | None]


def is_read_by_inference(op_type: str, position: int) -> bool:
    return position >= _READ_BY_INFERENCE.get(op_type, position + 1)


def is_large(value: ir.Value, weight: Weight) -> bool:
    """Whether the weight goes outside the graph."""
    if weight.dtype == ir.DataType.STRING or weight.nbytes < LARGE_BYTES:
        return False
    return not any(is_read_by_inference(user.op_type, index) for user, index in value.uses())


def free_constants(model: ir.Model) -> None:
    """Take constants out of their graphs' initializers. Those still in use are put back as the model is written."""
    for graph in all_graphs(model.graph):
        for name, value in list(graph.initializers.items()):
            if not value.is_graph_input():
                del graph.initializers[name]


def to_proto(
    model: ir.Model,
    place: Placer = lambda value, weight: None,
    names: Mapping[ir.Value | ir.Node, str] | None = None,
    *,
    stored: bool = False,
) -> onnx.ModelProto:
    """Set `stored` for a .cir file, which keeps our generated size symbols and the opaque types that replace maps."""
    proto = onnx.ModelProto(ir_version=model.ir_version)
    for field in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        if getattr(model, field):
            setattr(proto, field, getattr(model, field))
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in sorted(model.opset_imports.items()))
    _add_metadata(proto.metadata_props, model.metadata_props)
    _GraphWriter(model.graph, names or fresh_names(model.graph), place, stored).write(proto.graph, model.graph)
    proto.functions.extend(ir.serde.serialize_function(function) for function in model.functions.values())
    return proto


def clear_data(tensor: onnx.TensorProto) -> None:
    for field in tensor.DESCRIPTOR.fields:
        if field.name.endswith("_data") or field.name == "data_location":
            tensor.ClearField(field.name)


def set_location(tensor: onnx.TensorProto, location: Location, length: int) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, text in (("location", location.file), ("offset", location.offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(text))


def _add_metadata(entries: Any, metadata: Mapping[str, str]) -> None:
    for key in sorted(metadata):
        entries.add(key=key, value=metadata[key])


def _constants_by_graph(main: ir.Graph) -> dict[ir.Graph, list[ir.Value]]:
    """Assign each constant to the innermost graph that contains all its readers."""
    scopes: dict[ir.Value, tuple[ir.Graph, ...]] = {}

    def visit(path: tuple[ir.Graph, ...]) -> None:
        graph = path[-1]
        read = [*graph.initializers.values(), *(value for node in graph for value in node.inputs), *graph.outputs]
        for value in read:
            if value is not None and value.const_value is not None and value.producer() is None:
                before = scopes.get(value, path)
                scopes[value] = tuple(outer for outer, other in zip(before, path, strict=False) if outer is other)
        for node in graph:
            for body in bodies(node):
                visit((*path, body))

    visit((main,))
    by_graph: dict[ir.Graph, list[ir.Value]] = {}
    for value, path in scopes.items():
        by_graph.setdefault(path[-1], []).append(value)
    return by_graph


@functools.lru_cache(maxsize=1024)
def _tensor_type(
    dtype: ir.DataType, denotation: str | None, sizes: tuple[symbols.Dim | None, ...] | None, stored: bool
) -> onnx.TypeProto:
    shape = sizes and [size if stored or not symbols.is_ours(size) else None for size in sizes]
    proto = onnx.helper.make_tensor_type_proto(dtype.value, shape)
    if denotation:
        proto.denotation = denotation
    return proto


class _GraphWriter:
    def __init__(self, main: ir.Graph, names: Mapping[ir.Value | ir.Node, str], place: Placer, stored: bool) -> None:
        self._constants_by_graph, self._names, self._place, self._stored = (
            _constants_by_graph(main),
            names,
            place,
            stored,
        )

    def write(self, proto: onnx.GraphProto, graph: ir.Graph) -> None:
        proto.name = graph.name or "graph"
        if graph.doc_string:
            proto.doc_string = graph.doc_string
        _add_metadata(proto.metadata_props, graph.metadata_props)
        for value in graph.inputs:
            self._value(proto.input.add(), value)
        for value in self._constants_by_graph.get(graph, ()):
            self._tensor(proto.initializer.add(), value)
        for node in graph:
            self._node(proto.node.add(), node)
            for value in node.outputs:
                if value.type is not None and self._names[value] and not value.is_graph_output():
                    self._value(proto.value_info.add(), value)
        for value in graph.outputs:
            self._value(proto.output.add(), value)

    def _node(self, proto: onnx.NodeProto, node: ir.Node) -> None:
        proto.op_type, proto.name = node.op_type, self._names[node]
        for field in ("domain", "overload", "doc_string"):
            if getattr(node, field):
                setattr(proto, field, getattr(node, field))
        proto.input.extend("" if value is None else self._names[value] for value in node.inputs)
        proto.output.extend(self._names[value] for value in node.outputs)
        _add_metadata(proto.metadata_props, node.metadata_props)
        # Subgraph attributes are not sorted, because the generated names inside them depend on their order.
        for attribute in sorted(node.attributes.data.values(), key=lambda a: "" if a.type in NESTED else a.name):
            name = attribute.name
            if attribute.type == ir.AttributeType.GRAPH:
                self.write(proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g, attribute.value)
            elif attribute.type == ir.AttributeType.GRAPHS:
                graphs = proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPHS).graphs
                for body in attribute.value:
                    self.write(graphs.add(), body)
            else:
                ir.serde.serialize_attribute_into(proto.attribute.add(), attribute)

    def _value(self, proto: onnx.ValueInfoProto, value: ir.Value) -> None:
        proto.name = self._names[value]
        if value.doc_string:
            proto.doc_string = value.doc_string
        _add_metadata(proto.metadata_props, value.metadata_props)
        if value.type is None:
            return
        if isinstance(value.type, ir.TensorType):
            sizes = None if value.shape is None else tuple(d if isinstance(d, int) else d.value for d in value.shape)
            proto.type.CopyFrom(_tensor_type(value.type.dtype, value.type.denotation, sizes, self._stored))
            return
        ir.serde.serialize_type_into(proto.type, value.type)
        if value.shape is not None:
            ir.serde.serialize_shape_into(proto.type, value.shape)
        if not self._stored:
            restore_map(proto.type)

    def _tensor(self, proto: onnx.TensorProto, value: ir.Value) -> None:
        weight = value.const_value
        assert isinstance(weight, Weight)
        proto.name, proto.data_type = self._names[value], weight.dtype.value
        proto.dims.extend(weight.dims)
        if weight.doc_string:
            proto.doc_string = weight.doc_string
        _add_metadata(proto.metadata_props, weight.metadata_props)
        if weight.dtype == ir.DataType.STRING:
            proto.string_data.extend(weight.numpy().flat)
        elif (location := self._place(value, weight)) is None:
            proto.raw_data = weight.tobytes()
        else:
            set_location(proto, location, weight.nbytes)
