"""Type and shape inference, one node at a time. A size that cannot be proven becomes a new unknown symbol."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any

import onnx
import onnx_ir as ir

from converter.errors import BAD_VALUE_ERRORS, Refusal, first_line
from converter.ir import symbols
from converter.ir.nodes import all_nodes, bodies, dims_of, is_op, schema_for, set_dims, setting
from converter.ir.shapes import rules
from converter.ir.shapes.rules import Partial
from converter.ir.shapes.tracking import track
from converter.ir.symbols import Dim
from converter.ir.validation import schema_violation
from converter.ir.weights import Weight, weight_of

Inferred = tuple[ir.TypeProtocol | None, Partial | None]
_Attribute = bytes | tuple[str, ir.AttributeType, Any]

# We infer these from their subgraphs' outputs. ONNX's inference would process the subgraphs a second time.
_OWN_INFERENCE = ("If", "Loop", "Scan", "SequenceMap")
# A loop body may be inferred several times, so the work multiplies with each level of nesting. Limit the depth.
_DEEPEST_SEARCH = 3


def infer_shapes(model: ir.Model) -> None:
    """Infer every value's type and shape, and set each node's opset.

    Earlier knowledge is kept if inference finds less.
    """
    _infer_graph(model.graph, model.opset_imports)


def derived_tensors(graph: ir.Graph) -> Iterator[ir.Value]:
    """The tensors whose shapes are inferred. A Loop's counter and condition are left out: their shapes are declared."""
    for node in all_nodes(graph):
        values = list(node.outputs)
        if is_op(node, *_OWN_INFERENCE):
            values += [x for body in bodies(node) for x in body.inputs[2 * (node.op_type == "Loop") :]]
        yield from (value for value in values if isinstance(value.type, ir.TensorType))


def forget_shapes(graph: ir.Graph) -> None:
    for value in derived_tensors(graph):
        value.shape = None


def _infer_graph(graph: ir.Graph, opsets: Mapping[str, int], depth: int = 0) -> None:
    for value in graph.inputs:
        if (dims := dims_of(value)) is not None:
            set_dims(value, dims)
    infer_nodes(graph, opsets, depth)


def infer_nodes(nodes: Iterable[ir.Node], opsets: Mapping[str, int], depth: int = 0) -> None:
    """As `infer_shapes`, for nodes in order. `depth` counts the loops around them."""
    for node in nodes:
        node.version = opsets.get(node.domain)
        is_loop = is_op(node, "Loop") or (is_op(node, "Scan") and (node.version or 0) >= 9)
        if is_loop and schema_violation(node) is None:
            _infer_loop(node, opsets, depth + 1)
        else:
            for body in bodies(node):
                _infer_graph(body, opsets, depth)
        # Leave an invalid node as it is. ONNX's checker reports it later, if it is still in the graph.
        with contextlib.suppress(Refusal):
            infer_node(node)


def _infer_loop(node: ir.Node, opsets: Mapping[str, int], depth: int) -> None:
    """Infer a loop body.

    A carried value starts with its initial shape; sizes that an iteration changes become unknown.
    """
    body = node.attributes["body"].as_graph()
    counters, scanned = (2, 0) if node.op_type == "Loop" else (0, setting(node, "num_scan_inputs"))
    axes = [None] * (len(node.inputs) - scanned) + setting(node, "scan_input_axes", [0] * scanned)
    results = [None] * (counters // 2) + list(body.outputs)
    for parameter, dtype in zip(body.inputs[:counters], (ir.DataType.INT64, ir.DataType.BOOL), strict=False):
        parameter.type = parameter.type or ir.TensorType(dtype)
        set_dims(parameter, dims_of(parameter) or ())
    assumed: dict[ir.Value, tuple[ir.Value | None, Partial]] = {}
    for index, (given, parameter, axis) in enumerate(zip(node.inputs, body.inputs, axes, strict=False)):
        parameter.type = parameter.type or copied(given.type if given else None)
        if parameter.shape is not None or (dims := dims_of(given)) is None:
            continue
        if axis is not None:
            set_dims(parameter, [size for at, size in enumerate(dims) if at != axis % len(dims)])
        elif depth <= _DEEPEST_SEARCH:
            set_dims(parameter, dims)
            assumed[parameter] = (results[index], dims)
    while True:
        _infer_graph(body, opsets, depth)
        settled = True
        for parameter, (result, kept) in list(assumed.items()):
            found = dims_of(result)
            if found is None or len(found) != len(kept):
                del assumed[parameter]
                parameter.shape, settled = None, False
            elif any(size is not None and size != after for size, after in zip(kept, found, strict=True)):
                kept = tuple(size if size == after else None for size, after in zip(kept, found, strict=True))
                assumed[parameter], settled = (result, kept), False
                set_dims(parameter, kept)
        if settled:
            return
        forget_shapes(body)


def infer_node(node: ir.Node) -> None:
    """Set the types and shapes of a node's outputs. Raises `Refusal` if its inputs or attributes are invalid."""
    if node.domain == "" and node.op_type in _OWN_INFERENCE:
        _require_valid(node)
        results = _control_flow(node)
    else:
        results = _by_onnx(node)
        is_standard = node.domain == "" and schema_for(node.op_type, node.version or 0) is not None
        rule = rules.RULES.get(node.op_type) if is_standard else None
        first = dims_of(node.inputs[0]) if rule and node.inputs else None
        try:
            better = rule(node, first) if rule and first is not None else None
            if node.op_type == "Reshape" and rule and first is None:
                better = rules.reshaped(node, None)
        except BAD_VALUE_ERRORS as error:
            raise Refusal(f"the attributes of {node.op_type} do not fit its inputs") from error
        if better is not None and any(isinstance(size, int) and not 0 <= size < 2**63 for size in better):
            raise Refusal(f"{node.op_type} would have the shape {list(better)}")
        if is_standard and node.op_type == "Attention":
            results = [(kind, dims) for (kind, _), dims in zip(results, rules.attention(node), strict=False)]
        if is_standard and node.op_type == "GroupNormalization" and (x := node.inputs[0]):  # onnx 1.23 infers nothing
            results = [(copied(x.type), dims_of(x))]
        if better is not None:
            same_shape = len(results) if node.op_type == "MaxPool" else 1
            results[:same_shape] = [(value_type, better) for value_type, _ in results[:same_shape]]
    for output, (value_type, dims) in zip(node.outputs, results, strict=False):
        output.type = value_type or output.type
        refine(output, dims)
    track(node)


def _require_valid(node: ir.Node) -> None:
    if why := schema_violation(node):
        raise Refusal(why)


def refine(value: ir.Value, dims: Partial | None) -> None:
    """Merge `dims` into the value's known shape, keeping the more specific size on each axis. Both must be correct."""
    if dims is None or not isinstance(value.type, ir.TensorType):
        return
    known = dims_of(value)
    if known == tuple(dims):
        return
    if known is not None and len(known) == len(dims):
        dims = [min(new, old, key=_vagueness) for new, old in zip(dims, known, strict=True)]
    set_dims(value, dims)


def _vagueness(dim: Dim | None) -> int:
    if dim is None or isinstance(dim, int):
        return 4 if dim is None else 0
    return 1 + symbols.is_ours(dim) + bool(symbols.UNKNOWN.fullmatch(dim))


def common_dims(*values: ir.Value) -> Partial | None:
    """The shape of a value that may be any of these."""
    shapes = [dims for dims in map(dims_of, values) if dims is not None]
    if len(shapes) < len(values) or len(set(map(len, shapes))) > 1:
        return None
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]


def _control_flow(node: ir.Node) -> list[Inferred]:
    if node.op_type == "If":
        pairs = zip(*(body.outputs for body in bodies(node)), strict=False)
        return [(copied(pair[0].type or pair[-1].type), common_dims(*pair)) for pair in pairs]
    if node.op_type == "SequenceMap" or (node.op_type == "Scan" and (node.version or 0) < 9):
        return []
    body = node.attributes["body"].as_graph()
    if node.op_type == "Loop":
        initial, results = node.inputs[2:], body.outputs[1:]
    else:
        initial, results = node.inputs[: len(node.inputs) - setting(node, "num_scan_inputs")], body.outputs[:]
    inferred: list[Inferred] = [
        (copied(first.type), common_dims(first, last)) if first else (None, None)
        for first, last in zip(initial, results, strict=False)
    ]
    stacked = results[len(initial) :]
    for step, axis in zip(stacked, setting(node, "scan_output_axes", [0] * len(stacked)), strict=False):
        dims = dims_of(step)
        at = 0 if dims is None else axis % (len(dims) + 1)
        # If the loop runs zero times, only the fixed sizes are still certain.
        fixed = [size if isinstance(size, int) else None for size in dims or ()]
        inferred.append((copied(step.type), None if dims is None else [*fixed[:at], None, *fixed[at:]]))
    return inferred


def copied(value_type: ir.TypeProtocol | None) -> ir.TypeProtocol | None:
    """Types are mutable, so values must not share one."""
    if isinstance(value_type, ir.TensorType):
        return ir.TensorType(value_type.dtype)
    if isinstance(value_type, ir.SequenceType | ir.OptionalType):
        return type(value_type)(copied(value_type.elem_type))  # type: ignore[arg-type]
    return value_type


def _by_onnx(node: ir.Node) -> list[Inferred]:
    untyped = any(value is not None and type(value.type) in (ir.OpaqueType, NoneType) for value in node.inputs)
    if untyped or bodies(node) or schema_for(node.op_type, node.version or 0, node.domain) is None:
        _require_valid(node)  # ONNX checks the other nodes as it infers them
        return [(None, None)] * len(node.outputs)
    # Replace symbols with numbers, so that similar nodes share one cache entry.
    numbers: dict[str, str] = {}
    inputs = tuple(value and _described(value, numbers) for value in node.inputs)
    attributes = tuple(map(_described_attribute, node.attributes.data.values()))
    answer = _ask_onnx(node.op_type, node.domain, node.version, attributes, inputs, len(node.outputs))
    if isinstance(answer, str):
        raise Refusal(answer)
    names = {number: name for name, number in numbers.items()}
    return [
        (copied(value_type), None if dims is None else [d if isinstance(d, int) else names.get(d or "") for d in dims])
        for value_type, dims in answer
    ]


def _described_attribute(attribute: ir.Attr) -> _Attribute:
    """A hashable form. Serializing is slow, so the commonest kinds are kept as they are."""
    if attribute.is_ref() or attribute.type not in (ir.AttributeType.INT, ir.AttributeType.INTS):
        return ir.serde.serialize_attribute(attribute).SerializeToString()
    value = attribute.value
    return attribute.name, attribute.type, value if attribute.type == ir.AttributeType.INT else tuple(value)


def _attribute_proto(described: _Attribute) -> onnx.AttributeProto:
    if isinstance(described, bytes):
        return onnx.AttributeProto.FromString(described)
    return ir.serde.serialize_attribute(ir.Attr(*described))


def _described(value: ir.Value, numbers: dict[str, str]) -> Any:
    if not isinstance(value.type, ir.TensorType):
        proto = onnx.TypeProto()
        ir.serde.serialize_type_into(proto, value.type)  # type: ignore[arg-type]
        return proto.SerializeToString()
    dims = dims_of(value)
    if dims and str in map(type, dims):
        dims = tuple(d if isinstance(d, int) else numbers.setdefault(d, str(len(numbers))) for d in dims)
    weight = weight_of(value)
    return value.type.dtype, dims, weight.tobytes() if weight and _may_be_shape_data(weight) else None


def _may_be_shape_data(weight: Weight) -> bool:
    small = weight.size <= (4096 if weight.dtype == ir.DataType.INT64 else 8)
    return small and len(weight.dims) <= 1 and weight.dtype != ir.DataType.STRING


@functools.lru_cache(maxsize=4096)
def _ask_onnx(
    op_type: str, domain: str, opset: int, attributes: Sequence[_Attribute], inputs: Sequence[Any], outputs: int
) -> list[Inferred] | str:
    """Each output's type and shape, or what is wrong with the node."""
    node = onnx.NodeProto(op_type=op_type, domain=domain, output=[f"output {index}" for index in range(outputs)])
    node.attribute.extend(map(_attribute_proto, attributes))
    types, data = {}, {}
    for index, described in enumerate(inputs):
        name = f"input {index}" if described else ""
        node.input.append(name)
        if isinstance(described, bytes):
            types[name] = onnx.TypeProto.FromString(described)
        elif described:
            dtype, shape, raw = described
            types[name] = onnx.helper.make_tensor_type_proto(dtype, shape)
            if raw is not None:
                data[name] = onnx.TensorProto(data_type=dtype, dims=shape, raw_data=raw)
    schema = schema_for(op_type, opset, domain)
    assert schema is not None
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema, node, types, data, opset_imports=[onnx.helper.make_opsetid(domain, opset)]
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
        return f"ONNX's {op_type} does not take these inputs: {first_line(error)}"
    return [_inferred(found.get(name)) for name in node.output]


def _inferred(proto: onnx.TypeProto | None) -> Inferred:
    if proto is None or proto.WhichOneof("value") not in ("tensor_type", "sequence_type", "optional_type"):
        return None, None
    dims = None
    if proto.tensor_type.HasField("shape"):
        sizes = proto.tensor_type.shape.dim
        dims = [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in sizes]
    try:
        return ir.serde.deserialize_type_proto_for_type(proto), dims
    except ir.serde.SerdeError:  # a sequence of maps
        return None, None
