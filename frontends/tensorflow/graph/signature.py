"""A model's inputs and outputs: from a signature, from the graph itself, and from the user's flags."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence

from onnx_ir import DataType

from converter._schemas import tensorflow_pb2 as pb
from converter.errors import UnsupportedModelError, UsageError, suggest
from converter.options import SourceOptions

from ..files import protobuf
from ..files.protobuf import Shape
from .nodes import Graph, Node, Tensor

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
# These operators read from an input pipeline. Their outputs become inputs of the converted model.
_PIPELINE_ENDS = (
    "IteratorGetNext",
    "IteratorGetNextSync",
    "QueueDequeueV2",
    "QueueDequeueManyV2",
    "QueueDequeueUpToV2",
)
_SPARSE_PARTS = ("indices", "values", "dense_shape")
_NOT_RESULTS = re.compile(
    r"NoOp|Assert|Print.*|Placeholder.*|Switch|Exit|Save.*|Restore.*|MergeV2Checkpoints|Assign.*|.*Apply.*|Var.*"
    r"|IsVariableInitialized|.*Summary|InitializeTable.*|LookupTableImport.*|MakeIterator|IteratorToStringHandle"
)
_TYPE_ATTRIBUTES = ("DstT", "out_type", "output_type", "Tout", "dtype", "T", "Tparams")
_RESULT_TYPES = {
    r"Decode(Jpeg|Png|Gif|Bmp|Image)": DataType.UINT8,
    r"(Not)?Equal|(Less|Greater)(Equal)?|Logical.*|Is(Nan|Inf|Finite)|All|Any": DataType.BOOL,
    r"Resize(Bilinear|Bicubic|Area)|CropAndResize": DataType.FLOAT,
    r"Shape|Size": DataType.INT32,
    r"ArgM..|Where": DataType.INT64,
}
# Up to this GraphDef version, an empty shape on a placeholder meant either a scalar or an unknown shape.
_LAST_VAGUE_PRODUCER = 21


@dataclasses.dataclass(frozen=True)
class Input:
    tensor: Tensor
    # `UNDEFINED` for a list or a handle; freezing a loop leaves unused placeholders of these types.
    dtype: DataType | None
    shape: Shape
    required: bool = True  # if false, the input is dropped when no output needs it
    vague: bool = False  # its shape is empty, which in this old graph may mean unknown


@dataclasses.dataclass
class Interface:
    inputs: dict[str, Input]
    outputs: dict[str, Tensor]


def declared_interface(graph: Graph, signature: pb.Signature) -> Interface:
    inputs = {
        key: Input(graph.top.tensor(port.name), protobuf.tensor_type(port.dtype), protobuf.shape_of(port.tensor_shape))
        for key, port in _plain_ports(graph, signature.inputs).items()
    }
    outputs = {key: graph.top.tensor(port.name) for key, port in _plain_ports(graph, signature.outputs).items()}
    return Interface(inputs, outputs)


def _plain_ports(graph: Graph, ports: Mapping[str, pb.Port]) -> dict[str, pb.Port]:
    """Sorted by key. A sparse or ragged tensor becomes its parts, as `KEY_PART`."""
    plain: dict[str, pb.Port] = {}
    for key in sorted(ports):
        parts = {key: ports[key]} if ports[key].name else {f"{key}_{name}": x for name, x in _parts(ports[key]).items()}
        if not parts or not all(part.name for part in parts.values()):
            raise graph.damaged(f"the signature's '{key}' names no tensor")
        if clash := sorted(parts.keys() & ports.keys() - {key}):
            message = f"a part of the signature's '{key}' would have the same name as '{clash[0]}'"
            raise UnsupportedModelError(message, "export the model with other names")
        plain |= parts
    return plain


def _parts(port: pb.Port) -> dict[str, pb.Port]:
    if port.HasField("coo_sparse"):
        stored, rank = port.coo_sparse, -1 if port.tensor_shape.unknown_rank else len(port.tensor_shape.dim)
        parts = [
            pb.Port(name=name, dtype=dtype, tensor_shape=pb.Shape(dim=[pb.Shape.Axis(size=size) for size in dims]))
            for name, dtype, dims in (
                (stored.indices_tensor_name, pb.DT_INT64, [-1, rank]),
                (stored.values_tensor_name, port.dtype, [-1]),
                (stored.dense_shape_tensor_name, pb.DT_INT64, [rank]),
            )
        ]
        return dict(zip(_SPARSE_PARTS, parts, strict=True))
    parts, kind = list(port.composite_tensor.components), port.composite_tensor.type_spec
    names: Sequence[str] = [str(number) for number in range(len(parts))]
    if kind.type_spec_class == kind.SPARSE_TENSOR_SPEC:
        names = _SPARSE_PARTS
    elif kind.type_spec_class == kind.RAGGED_TENSOR_SPEC:
        names = ["values", *(["row_splits"] if len(parts) == 2 else (f"row_splits_{number}" for number in names))]
    return dict(zip(names, parts, strict=False))


def inferred_interface(graph: Graph) -> Interface:
    """For a graph without a signature: the inputs are its placeholders, and the outputs are the unread results."""
    nodes = graph.top.nodes.values()
    sources = [Tensor(node, 0) for node in nodes if node.op in _PLACEHOLDERS] + [
        Tensor(node, port)
        for node in nodes
        if node.op in _PIPELINE_ENDS
        for port in range(len(_listed(node, "output_types", "component_types")))
    ]
    read = {text.lstrip("^").partition(":")[0] for node in nodes for text in node.definition.input}
    ends = [node for node in nodes if node.name not in read and not _NOT_RESULTS.fullmatch(node.op)]
    computed = [node for node in ends if node.op != "Const"]
    inputs = {tensor.name: dataclasses.replace(_input_at(tensor), required=False) for tensor in sources}
    return Interface(inputs, {node.name: Tensor(node, 0) for node in computed or ends})


def apply_flags(interface: Interface, graph: Graph, options: SourceOptions) -> Interface:
    """Apply `--input-tensor` and `--output-tensor`, which may also name tensors inside a signature's functions."""

    def find(name: str, known: Mapping[str, Tensor]) -> tuple[str, Tensor]:
        name = name.removesuffix(":0")
        return name, known.get(name) or _tensor_named(graph, name, list(interface.outputs.values()), list(known))

    inputs, outputs = interface.inputs, interface.outputs
    if options.output_tensors:
        outputs = dict(find(name, outputs) for name in options.output_tensors)
    if options.input_tensors:
        cuts = dict(find(name, {key: x.tensor for key, x in inputs.items()}) for name in options.input_tensors)
        others = {
            key: dataclasses.replace(x, required=False) for key, x in inputs.items() if x.tensor not in cuts.values()
        }
        named = {name: dataclasses.replace(inputs.get(name) or _input_at(x), required=True) for name, x in cuts.items()}
        inputs = named | others
    if not outputs:
        raise UsageError("the graph has no evident output", "name one with --output-tensor")
    return Interface(inputs, outputs)


def _tensor_named(graph: Graph, name: str, outputs: Sequence[Tensor], known: Sequence[str]) -> Tensor:
    match = re.fullmatch(r"(.*?)(?::(\d{1,9}))?", name, re.DOTALL)
    assert match is not None
    node_name, port = match[1], int(match[2] or 0)
    if node_name in graph.top.nodes:
        return Tensor(graph.top.nodes[node_name], port)
    inner = [node for node in graph.executed(outputs) if node.scope.calls]
    found = [node for node in inner if node.name == node_name]
    if len(found) > 1:
        raise UsageError(f"{len(found)} calls of functions make a tensor '{name}'", "choose a tensor that is made once")
    if not found:
        names = [*known, *graph.top.nodes, *(node.name for node in inner)]
        raise UsageError(f"the graph has no tensor '{name}'", suggest(name, dict.fromkeys(names)))
    return Tensor(found[0], port)


def _listed(node: Node, *names: str) -> list[object]:
    return next((value for name in names if isinstance(value := node.attribute(name), list)), [])


def _input_at(tensor: Tensor) -> Input:
    """An input that replaces this tensor, with the type and shape that its node declares, if any."""
    node, port = tensor
    types = [
        *_listed(node, "output_types", "component_types", "Tout")[port : port + 1],
        *(dtype for pattern, dtype in _RESULT_TYPES.items() if re.fullmatch(pattern, node.op)),
    ]
    stated = [node.attribute(name) for name in _TYPE_ATTRIBUTES]
    # Prefer an explicit result type, then the operator's usual result type, then the type of its operands.
    dtype = next((x for x in (*stated[:-2], *types, *stated[-2:]) if isinstance(x, DataType)), None)
    shape: object = next(iter(_listed(node, "output_shapes", "_output_shapes")[port:]), None)
    if node.op.startswith("Placeholder"):
        shape = node.attribute("shape")
    vague = shape == () and node.op == "Placeholder" and node.scope.graph.producer <= _LAST_VAGUE_PRODUCER
    return Input(tensor, dtype, shape if isinstance(shape, tuple) else None, vague=vague)
