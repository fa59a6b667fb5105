"""The .cir file: a header, a message of converter_ir.proto, then aligned weights."""

from __future__ import annotations

import struct
from collections.abc import Callable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from converter._schemas import converter_ir_pb2 as schema
from converter.errors import UnreadableModelError, damaged
from converter.formats.onnx_reader import model_from_proto
from converter.formats.onnx_writer import Location, free_constants, is_large, to_proto
from converter.ir import symbols
from converter.ir.naming import UNNAMED, fresh_names
from converter.ir.nodes import all_graphs, all_nodes
from converter.ir.program import Program
from converter.ir.shapes.inference import infer_shapes
from converter.ir.state import pack_state, unpack_state
from converter.ir.weights import FileWeight, Weight
from converter.system import limits
from converter.system.checksums import CRC32, Checksum

MAGIC = b"\x89CIR\r\n\x1a\n"
VERSION = 1
_HEADER = struct.Struct("<8sIIQ")  # magic, version, the message's CRC-32, the message's length
_ALIGNMENT = 64
_STATE = "state of {}"  # the side file with the first state of a model
_AGAIN = "copy it again, or write it again with --to ir"


def _aligned(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT


def write_cir(program: Program, file: BinaryIO, advance: Callable[[int, int], None]) -> None:
    """`advance` is called with the number of bytes written so far and the total."""
    message = schema.Program(format=program.format, constraints=program.constraints)
    if program.framework.upper() in schema.Framework.keys():  # noqa: SIM118
        message.MergeFrom(schema.Program(framework=program.framework.upper()))
    else:
        message.other_framework = program.framework
    for path, content in program.side_files.items():
        message.side_files.add(path=path, content=content)
    for name, values in program.first_state.items():
        message.side_files.add(path=_STATE.format(name), content=pack_state(values))
    weights: dict[Weight, int] = {}
    for name, model in program.models.items():
        message.models.add(name=name, onnx=_encode(model, weights))
    end = 0
    for weight in weights:
        message.weights.add(offset=_aligned(end), length=weight.nbytes, crc32=0)
        end = _aligned(end) + weight.nbytes
    start = _aligned(_HEADER.size + message.ByteSize())
    for weight, entry in zip(weights, message.weights, strict=True):
        file.seek(start + entry.offset)
        for chunk in weight.chunks():
            entry.crc32 = CRC32(chunk, entry.crc32)
            file.write(chunk)
        advance(entry.offset + entry.length, end)
    encoded = message.SerializeToString()
    file.seek(0)
    file.write(_HEADER.pack(MAGIC, VERSION, CRC32(encoded, 0), len(encoded)) + encoded)


def read_cir(path: Path) -> Program:
    message, start = _read_message(path)
    entries = {
        str(index): Checksum(path.absolute(), start + entry.offset, entry.length, CRC32, entry.crc32, f"weight {index}")
        for index, entry in enumerate(message.weights)
    }

    def external(tensor: onnx.TensorProto) -> Weight:
        entry = entries.get(_location(tensor))
        weight = FileWeight(path, entry.offset if entry else start, ir.DataType(tensor.data_type), tensor.dims, entry)
        if entry is None or weight.nbytes != entry.length:
            raise damaged(path, f"the tensor '{tensor.name}' is not in its weight table", _AGAIN)
        return weight

    models = {stored.name: _decode(stored.onnx, external) for stored in message.models}
    side_files = {side.path: side.content for side in message.side_files}
    for name in (*models, *side_files):
        if any(path.anchor or ".." in path.parts for path in (PurePosixPath(name), PureWindowsPath(name))):
            raise damaged(path, f"'{name}' would lie outside the output folder", _AGAIN)
    if not models:
        raise damaged(path, "it holds no model", _AGAIN)
    if not all(0 <= opset < 2**31 for model in models.values() for opset in model.opset_imports.values()):
        raise damaged(path, "an opset version is out of range", _AGAIN)
    for model in models.values():
        for node in all_nodes(model.graph):
            if not model.opset_imports.get(node.domain):
                raise damaged(path, f"it names no opset for its {node.op_type} node", _AGAIN)
    known = message.HasField("framework")
    framework = schema.Framework.Name(message.framework).lower() if known else message.other_framework
    reference = "a .cir file has no framework to compare with; give --expect FILE.npz"
    state = {name: unpack_state(side_files.pop(key)) for name in models if (key := _STATE.format(name)) in side_files}
    constraints = list(message.constraints)
    return Program(framework, "cir", models, constraints, side_files=side_files, reference=reference, first_state=state)


def snapshot(model: ir.Model) -> Callable[[], ir.Model]:
    """A function that gives a copy of the model as it is now. Copies share their weights."""
    weights: dict[Weight, int] = {}
    encoded = _encode(model, weights)
    table = list(weights)

    def restore() -> ir.Model:
        copy = _decode(encoded, lambda tensor: table[int(_location(tensor))])
        infer_shapes(copy)
        return copy

    return restore


def _encode(model: ir.Model, weights: dict[Weight, int]) -> bytes:
    """Serialize the model. Its large weights are added to `weights`, and referred to by their index."""

    def place(value: ir.Value, weight: Weight) -> Location | None:
        return Location(str(weights.setdefault(weight, len(weights))), 0) if is_large(value, weight) else None

    proto = to_proto(model, place, fresh_names(model.graph, mark_unnamed=True), stored=True)
    _renumber_unknowns(proto.graph, symbols.numbered_unknown)
    return proto.SerializeToString()


def _decode(encoded: bytes, external: Callable[[onnx.TensorProto], Weight]) -> ir.Model:
    proto = onnx.ModelProto.FromString(encoded)
    _renumber_unknowns(proto.graph, lambda _: symbols.unknown())
    model = model_from_proto(proto, external)
    constants = [value for graph in all_graphs(model.graph) for value in graph.initializers.values()]
    free_constants(model)
    for value in constants:
        if (value.name or "").startswith(UNNAMED) and not value.is_initializer() and not value.is_graph_output():
            value.name = None
    return model


def _location(tensor: onnx.TensorProto) -> str:
    return next((pair.value for pair in tensor.external_data if pair.key == "location"), "")


def _read_message(path: Path) -> tuple[schema.Program, int]:
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(MAGIC):
            raise damaged(path, "it has no .cir header", _AGAIN)
        _, version, checksum, length = _HEADER.unpack(header)
        if version > VERSION:
            raise UnreadableModelError(
                f"{path} has format version {version}, and this release reads up to {VERSION}", "upgrade model-convert"
            )
        if length > path.stat().st_size - _HEADER.size:
            raise damaged(path, "its graph ends past the end of the file", _AGAIN)
        limits.check(f"the size of the graph in {path}", length, limits.PARSED_BYTES)
        encoded = file.read(length)
    if CRC32(encoded, 0) != checksum:
        raise damaged(path, "its graph does not match its checksum", _AGAIN)
    try:
        return schema.Program.FromString(encoded), _aligned(_HEADER.size + length)
    except DecodeError as error:
        raise damaged(path, "its graph cannot be parsed", _AGAIN) from error


def _renumber_unknowns(graph: onnx.GraphProto, renamed: Callable[[int], str]) -> None:
    """Renumber the unknown sizes, keeping their order.

    Numbers are unique only in one process, so a file counts from 0.
    """
    graphs, dims = [graph], []
    for scope in graphs:
        graphs += [body for node in scope.node for a in node.attribute for body in (a.g, *a.graphs) if body.output]
        values = (*scope.input, *scope.value_info, *scope.output)
        dims += [dim for value in values for dim in value.type.tensor_type.shape.dim if symbols.is_ours(dim.dim_param)]
    found = sorted({unknown for dim in dims for unknown in symbols.UNKNOWN.findall(dim.dim_param)})
    numbers = {unknown: renamed(index) for index, unknown in enumerate(found)}
    for dim in dims:
        dim.dim_param = symbols.UNKNOWN.sub(lambda match: numbers[match[0]], dim.dim_param)
