"""Reads an ONNX model unchanged and checks its structure. Large tensors are not loaded."""

from __future__ import annotations

import contextlib
import copy
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from converter.errors import UnreadableModelError, UnsupportedModelError, first_line
from converter.formats import wire
from converter.formats.onnx_maps import hide_map
from converter.formats.onnx_tensors import External, in_files, is_external, left_in_place, read_sparse, read_tensor
from converter.ir import origins
from converter.ir.shapes import declared
from converter.ir.weights import LARGE_BYTES, Weight, constant
from converter.system import limits
from converter.system.source import Source, mapped, read_text

Scope = ChainMap[str, ir.Value]

# Packed floats are laid out like raw data.
_PAYLOADS = {f"onnx.TensorProto.{field}": left_in_place for field in ("raw_data", "float_data", "double_data")}
_PARSE_ERRORS = (DecodeError, text_format.Error, json_format.Error, onnx.parser.ParseError, ValueError, RuntimeError)
_AGAIN = "export the model again"


def read_onnx(source: Source, path: Path) -> ir.Model:
    """The model in a binary or text file. Every initializer holds a `Weight`, and a large one a `FileWeight`."""
    return model_from_proto(parse_in_place(source.named(path)), in_files(source, path))


def parse_whole(source: Source) -> onnx.ModelProto:
    """Parse a file, bytes or a `ModelProto`, including inline tensors. The caller may edit the result."""
    if isinstance(source.model, onnx.ModelProto):
        return copy.deepcopy(source.model)
    with _parsing(source.name):
        if source.path is not None and _is_text(source.path):
            return _parse_text(read_text(source.path))
        data = source.model if isinstance(source.model, bytes | bytearray | memoryview) else b""
        return onnx.ModelProto.FromString(source.path.read_bytes() if source.path else bytes(data))


def _is_text(path: Path) -> bool:
    """A binary file has a control byte in its first field."""
    with path.open("rb") as file:
        return all(byte >= 32 or byte in b"\t\r\n" for byte in file.read(64))


def parse_in_place(path: Path) -> onnx.ModelProto:
    """Parse a file without loading large inline tensors. They are marked, so that `in_files` can find them."""
    with _parsing(str(path)):
        if _is_text(path):
            return _parse_text(read_text(path))
        with mapped(path) as data:
            return wire.parse_around(data, onnx.ModelProto, _PAYLOADS, LARGE_BYTES)


@contextlib.contextmanager
def _parsing(name: str) -> Iterator[None]:
    try:
        yield
    except _PARSE_ERRORS as error:
        raise UnreadableModelError(
            f"{name} is not an ONNX model, or is damaged or cut short: {first_line(error)}", "download or save it again"
        ) from error


def _parse_text(text: str) -> onnx.ModelProto:
    first = next((line.strip() for line in text.splitlines() if line.strip()[:1] not in ("", "#")), "")
    if first.startswith("{"):
        return json_format.Parse(text, onnx.ModelProto())
    return onnx.parser.parse_model(text) if first.startswith("<") else text_format.Parse(text, onnx.ModelProto())


def model_from_proto(proto: onnx.ModelProto, external: External) -> ir.Model:
    """Build the IR, with the declared types of inner values. `external` locates the data of external tensors."""
    if not proto.HasField("graph"):
        raise UnreadableModelError("the model has no graph", "check that the file is whole; download or save it again")
    reader = _Reader(external)
    try:
        graph = reader.graph(proto.graph, ChainMap())
        functions = [reader.function(function) for function in proto.functions]
    except (ir.serde.SerdeError, ValueError) as error:
        raise UnreadableModelError(f"the model is damaged: {first_line(error.__cause__ or error)}", _AGAIN) from error
    graph.opset_imports.update(_opsets(proto.opset_import))
    return ir.Model(
        graph,
        ir_version=proto.ir_version,
        producer_name=_text(proto.producer_name) or None,
        producer_version=_text(proto.producer_version) or None,
        domain=_text(proto.domain) or None,
        model_version=proto.model_version or None,
        doc_string=_text(proto.doc_string) or None,
        functions=functions,
        metadata_props=_metadata(proto.metadata_props),
    )


class _Reader:
    def __init__(self, external: External) -> None:
        self._external = external
        self._node_count = 0
        self._in_function = False

    def graph(self, proto: onnx.GraphProto, outer: Scope) -> ir.Graph:
        limits.check("the nesting of subgraphs", len(outer.maps), limits.NESTING)
        scope = outer.new_child()
        inputs = [_define(scope, _declared(info, ir.Value(name=_text(info.name)))) for info in proto.input]
        initializers = [self._initializer(name, weight, scope) for name, weight in self._weights(proto)]
        nodes = self._nodes(proto.node, scope)
        _declare_all(proto.value_info, scope)
        outputs = [_declared(info, _output(_text(info.name), scope, nodes)) for info in proto.output]
        return ir.Graph(
            inputs,
            outputs,
            nodes=nodes,
            initializers=initializers,
            name=_text(proto.name) or "graph",
            doc_string=_text(proto.doc_string) or None,
            metadata_props=_metadata(proto.metadata_props),
        )

    def function(self, proto: onnx.FunctionProto) -> ir.Function:
        self._in_function = True  # the main graph is read first, so only functions follow
        scope: Scope = ChainMap()
        inputs = [_define(scope, ir.Value(name=_text(name))) for name in proto.input]
        nodes = self._nodes(proto.node, scope)
        _declare_all(proto.value_info, scope)
        graph = ir.Graph(
            inputs,
            [_output(_text(name), scope, nodes) for name in proto.output],
            nodes=nodes,
            doc_string=_text(proto.doc_string) or None,
            opset_imports=_opsets(proto.opset_import),
            metadata_props=_metadata(proto.metadata_props),
        )
        attributes = [self._attribute(default, proto.name, ChainMap()) for default in proto.attribute_proto]
        attributes += [ir.Attr(_text(name), ir.AttributeType.UNDEFINED, None) for name in proto.attribute]
        return ir.Function(
            _domain(proto.domain), _text(proto.name), _text(proto.overload), graph=graph, attributes=attributes
        )

    def _weights(self, proto: onnx.GraphProto) -> Iterable[tuple[str, Weight]]:
        for tensor in proto.initializer:
            yield _text(tensor.name), read_tensor(tensor, self._external, tensor.name)
        for sparse in proto.sparse_initializer:
            yield _text(sparse.values.name), read_sparse(sparse, self._external, sparse.values.name)

    def _initializer(self, name: str, weight: Weight, scope: Scope) -> ir.Value:
        value = scope.maps[0].get(name)
        if value is None or value.const_value is not None:
            return _define(scope, constant(weight, name))
        value.const_value = weight  # the default of an input
        return value

    def _nodes(self, protos: Sequence[onnx.NodeProto], scope: Scope) -> list[ir.Node]:
        self._node_count += len(protos)
        limits.check("the number of nodes", self._node_count, limits.NODES)
        nodes = []
        for proto in protos:
            label = _label(proto)
            try:
                inputs = [scope[_text(name)] if name else None for name in proto.input]
            except KeyError as error:
                raise _undefined(error.args[0], proto, protos) from None
            node = ir.Node(
                _domain(proto.domain),
                _text(proto.op_type),
                inputs,
                [self._attribute(attribute, label, scope) for attribute in proto.attribute],
                overload=_text(proto.overload),
                outputs=[_define(scope, ir.Value(name=_text(x))) if x else ir.Value(name="") for x in proto.output],
                name=_text(proto.name) or None,
                doc_string=_text(proto.doc_string) or None,
                metadata_props=_metadata(proto.metadata_props),
            )
            _check_text_attributes(node, label)
            nodes.append(node)
        return nodes

    def _attribute(self, proto: onnx.AttributeProto, owner: str, scope: Scope) -> ir.Attr:
        name, kind = _text(proto.name), ir.AttributeType(proto.type)
        if name != proto.name:
            raise UnreadableModelError(f"the attribute name '{name}' of the node '{owner}' is not UTF-8", _AGAIN)
        if proto.ref_attr_name:
            if not self._in_function:
                raise UnreadableModelError(f"'{name}' of the node '{owner}' is a reference outside a function", _AGAIN)
            return ir.RefAttr(name, _text(proto.ref_attr_name), kind)
        if kind == ir.AttributeType.GRAPH:
            return ir.AttrGraph(name, self.graph(proto.g, scope))
        if kind == ir.AttributeType.GRAPHS:
            return ir.AttrGraphs(name, [self.graph(body, scope) for body in proto.graphs])
        if kind == ir.AttributeType.TENSOR:
            return ir.AttrTensor(name, self._attribute_tensor(proto.t, owner))
        if kind == ir.AttributeType.TENSORS:
            return ir.AttrTensors(name, [self._attribute_tensor(tensor, owner) for tensor in proto.tensors])
        if kind == ir.AttributeType.SPARSE_TENSOR and name == "sparse_value":  # of a Constant
            return ir.AttrTensor("value", read_sparse(proto.sparse_tensor, self._external, owner))
        if kind in (ir.AttributeType.SPARSE_TENSOR, ir.AttributeType.SPARSE_TENSORS):
            raise UnsupportedModelError(f"'{name}' of the node '{owner}' is a sparse tensor", "store it as a dense one")
        if kind == ir.AttributeType.UNDEFINED:
            raise UnreadableModelError(f"'{name}' of the node '{owner}' has no type", _AGAIN)
        return ir.serde.deserialize_attribute(proto)

    def _attribute_tensor(self, tensor: onnx.TensorProto, owner: str) -> ir.TensorProtocol:
        weight = read_tensor(tensor, self._external, tensor.name or owner)
        return weight if is_external(tensor) else ir.serde.deserialize_tensor(tensor)


def _check_text_attributes(node: ir.Node, label: str) -> None:
    """Standard operators take text. Only a Constant or a custom operator may hold other bytes in a string."""
    if node.domain == "" and node.op_type != "Constant":
        for name, attribute in node.attributes.data.items():
            if isinstance(attribute.value, bytes):
                raise UnreadableModelError(f"'{name}' of the node '{label}' is not UTF-8 text", _AGAIN)


def _define(scope: Scope, value: ir.Value) -> ir.Value:
    if not value.name:
        raise UnreadableModelError("an input or initializer has no name", _AGAIN)
    if value.name in scope.maps[0]:
        raise UnreadableModelError(f"the name '{value.name}' is given to two tensors", _AGAIN)
    scope[value.name] = value
    return value


def _output(name: str, scope: Scope, nodes: list[ir.Node]) -> ir.Value:
    if name not in scope:
        raise UnreadableModelError(f"nothing makes the output '{name}'", _AGAIN)
    if name not in scope.maps[0]:  # a subgraph may return an outer value only through a node of its own
        nodes.append(ir.Node("", "Identity", [scope[name]]))
        return nodes[-1].outputs[0]
    return scope[name]


def _declare_all(infos: Iterable[onnx.ValueInfoProto], scope: Scope) -> None:
    for info in infos:
        if (value := scope.maps[0].get(info.name)) is not None and value.type is None:
            _declared(info, value)
        elif value is not None:
            value.metadata_props.update(_metadata(info.metadata_props) or {})


def _declared(info: onnx.ValueInfoProto, value: ir.Value) -> ir.Value:
    """Give the value what `info` says of it. An input or a weight that is also an output keeps its own type."""
    if value.type is None or value.producer() is not None:
        value_type = info.type
        if not value_type.HasField("tensor_type"):
            value_type = onnx.TypeProto.FromString(value_type.SerializeToString())
            hide_map(value_type)
        value.type = ir.serde.deserialize_type_proto_for_type(value_type) or value.type
        value.shape = ir.serde.deserialize_type_proto_for_shape(value_type)
    value.doc_string = _text(info.doc_string) or value.doc_string
    if info.metadata_props:
        value.metadata_props.update(_metadata(info.metadata_props) or {})
    return value


def _undefined(name: str, user: onnx.NodeProto, protos: Sequence[onnx.NodeProto]) -> UnreadableModelError:
    producers = {output: proto for proto in protos for output in proto.output if output}
    reading = f"the {user.op_type} node '{_label(user)}' reads '{name}'"
    if name not in producers:
        return UnreadableModelError(f"{reading}, which nothing before it makes", _AGAIN)
    pending, needed = [name], {name}
    while pending:
        more = {operand for operand in producers[pending.pop()].input if operand in producers} - needed
        needed |= more
        pending += more
    if needed.intersection(user.output):
        return UnreadableModelError(f"the graph has a cycle: {reading}, which is made from its own result", _AGAIN)
    return UnreadableModelError(
        f"{reading} before '{_label(producers[name])}' makes it", "sort the nodes topologically"
    )


def _label(node: onnx.NodeProto) -> str:
    return _text(node.name or next(iter(node.output), ""))


def _text(field: str | bytes) -> str:
    """Protobuf returns a string field as bytes if it is not valid UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def _domain(field: str) -> str:
    return "" if field == "ai.onnx" else _text(field)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _metadata(entries: Iterable[onnx.StringStringEntryProto]) -> dict[str, str] | None:
    pairs = ((_text(entry.key), _text(entry.value)) for entry in entries)
    return {
        key: text for key, text in pairs if not (origins.is_damaged(key, text) or declared.is_damaged(key, text))
    } or None
