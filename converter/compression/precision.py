"""Converts the nodes that are safe in half precision. The model's inputs and outputs keep their types."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx
import onnx_ir as ir

from converter.ir.dtypes import HALVES
from converter.ir.editing import cast_node
from converter.ir.nodes import all_graphs, all_nodes, is_op, schema_for, setting
from converter.ir.weights import LARGE_BYTES, Weight, constant, weight_of

FLOAT = ir.DataType.FLOAT
_NORMAL_RANGES = {ir.DataType.FLOAT16: (2.0**-14, 65504.0), ir.DataType.BFLOAT16: (2.0**-126, (2 - 2**-7) * 2.0**127)}

# These operators switch to half precision if they have a large weight, or an input that is already half.
_STARTS_HALF = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Gather", "Einsum")
# These switch only if all their computed inputs are already half. Operators in neither list (reductions,
# normalizations, softmax and so on) always stay in float32.
_KEEPS_HALF = (
    "Abs", "Add", "AveragePool", "Clip", "Concat", "DepthToSpace", "Elu", "Erf", "Expand", "Flatten", "Gelu",
    "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Max", "MaxPool", "Min", "Mul", "Neg", "Pad", "PRelu", "Relu",
    "Reshape", "Resize", "Sigmoid", "Slice", "SpaceToDepth", "Split", "Squeeze", "Sub", "Tanh", "Tile", "Transpose",
    "Unsqueeze", "Where",
)  # fmt: skip
# These can overflow in half precision: sums grow from layer to layer, and a product of two activations is large.
_ACCUMULATING = ("Add", "Sub", "Mul")


def narrow(graph: ir.Graph, half: ir.DataType, kept: Collection[ir.Node]) -> None:
    casts, wide = _Casts(), _feeding_float32(graph) | set(kept)
    narrowed: set[ir.Value] = set()
    outputs = [(scope, list(scope.outputs)) for scope in all_graphs(graph)]
    for node in list(all_nodes(graph)):
        positions = _sharing_the_result_type(node, half) if node not in wide else []
        in_half = _gains_from_half(node, [node.inputs[at] for at in positions], narrowed, half)
        for at, value in enumerate(node.inputs):
            if value is None or (value.dtype != FLOAT and value not in narrowed):
                continue
            weight = weight_of(value)
            if (
                node not in kept
                and weight
                and len(weight.dims) > 1
                and weight.nbytes >= LARGE_BYTES
                and _fits(weight, half)
            ):
                value = casts.to(value, half, node)  # stored in half, even if it is used in float32
                value = value if in_half and at in positions else casts.at_run_time(value, FLOAT, node)
            else:
                value = casts.to(value, half if in_half and at in positions else FLOAT, node)
            node.replace_input_with(at, value)
        for result in node.outputs if in_half else ():
            if result.dtype == FLOAT:
                result.type = ir.TensorType(half)
                narrowed.add(result)
    for scope, results in outputs:
        for index, result in enumerate(results):
            if result in narrowed:
                casts.restore_output(scope, index, FLOAT)


def widen(graph: ir.Graph) -> None:
    """Convert all half-precision weights and computation to float32."""
    casts = _Casts()
    outputs = [output.dtype for output in graph.outputs]
    for scope in all_graphs(graph):
        for value in (*(scope.inputs if scope is not graph else ()), *(y for node in scope for y in node.outputs)):
            if value.dtype in HALVES:
                value.dtype = FLOAT
    for node in list(all_nodes(graph)):
        for at, value in enumerate(node.inputs):
            if value is not None and value.dtype in HALVES:
                node.replace_input_with(at, casts.to(value, FLOAT, node))
        for name in {"to", "dtype", "output_dtype"}.intersection(node.attributes):
            if node.attributes[name].value in HALVES:
                node.attributes[name] = ir.AttrInt64(name, FLOAT.value)
        if is_op(node, "ConstantOfShape") and (fill := setting(node, "value")) and fill.dtype in HALVES:
            tensor = onnx.numpy_helper.from_array(fill.numpy().astype(np.float32))
            node.attributes["value"] = ir.AttrTensor("value", ir.serde.deserialize_tensor(tensor))
    for index, dtype in enumerate(outputs):
        if dtype is not None and dtype != graph.outputs[index].dtype:
            casts.restore_output(graph, index, dtype)


def _feeding_float32(graph: ir.Graph) -> set[ir.Node]:
    """Sums and products whose result is needed in float32 anyway, such as a transformer's residual stream."""
    wide: set[ir.Node] = set()
    for node in reversed(list(all_nodes(graph))):
        users = (user for user, _ in node.outputs[0].uses()) if is_op(node, *_ACCUMULATING) else ()
        if any(user in wide or not is_op(user, *_STARTS_HALF, *_KEEPS_HALF, "Shape") for user in users):
            wide.add(node)
    return wide


def _sharing_the_result_type(node: ir.Node, half: ir.DataType) -> list[int]:
    """The positions of the inputs that must have the result's type. Empty if the node cannot switch to `half`."""
    schema = schema_for(node.op_type, node.version or 0) if is_op(node, *_STARTS_HALF, *_KEEPS_HALF) else None
    if schema is None or node.outputs[0].type != ir.TensorType(FLOAT):
        return []
    group = schema.outputs[0]
    if f"tensor({half.name.lower()})" not in group.types:
        return []
    groups = [formal.type_str for formal in schema.inputs]
    return [at for at, value in enumerate(node.inputs) if value and groups[min(at, len(groups) - 1)] == group.type_str]


def _gains_from_half(
    node: ir.Node, operands: list[ir.Value | None], narrowed: set[ir.Value], half: ir.DataType
) -> bool:
    weights = [weight for weight in map(weight_of, operands) if weight]
    in_half = [value in narrowed for value in operands if weight_of(value) is None]
    if node.op_type in _STARTS_HALF:
        wanted = any(in_half) or any(weight.nbytes >= LARGE_BYTES for weight in weights)
    else:
        wanted = bool(in_half) and all(in_half)
    return wanted and all(_fits(weight, half) for weight in weights)


def _fits(weight: Weight, half: ir.DataType) -> bool:
    """Whether the weight's largest value is in range for `half`.

    A mask constant can overflow, and an epsilon underflow.
    """
    key = f"convert.fits_{half.name}"
    if key not in weight.meta:
        smallest, greatest = _NORMAL_RANGES[half]
        sizes = (np.abs(np.frombuffer(chunk, np.float32)) for chunk in weight.chunks())
        largest = max((float(part.max(where=np.isfinite(part), initial=0)) for part in sizes), default=0)
        weight.meta[key] = largest == 0 or smallest <= largest <= greatest
    return bool(weight.meta[key])


class _Casts:
    """Casts values to other types, and reuses each cast."""

    def __init__(self) -> None:
        self._made: dict[tuple[ir.Value, ir.DataType, ir.Graph | None], ir.Value] = {}

    def to(self, value: ir.Value, dtype: ir.DataType, user: ir.Node) -> ir.Value:
        weight = weight_of(value)
        if value.dtype == dtype or weight is None:
            return value if value.dtype == dtype else self.at_run_time(value, dtype, user)
        if (value, dtype, None) not in self._made:
            self._made[value, dtype, None] = constant(weight.cast(dtype), value.name)
        return self._made[value, dtype, None]

    def at_run_time(self, value: ir.Value, dtype: ir.DataType, user: ir.Node) -> ir.Value:
        assert user.graph is not None
        if (value, dtype, user.graph) not in self._made:
            cast = cast_node(value, dtype, user)
            user.graph.insert_before(user, cast)
            self._made[value, dtype, user.graph] = cast.outputs[0]
        return self._made[value, dtype, user.graph]

    def restore_output(self, graph: ir.Graph, index: int, dtype: ir.DataType) -> None:
        result = graph.outputs[index]
        producer = result.producer()
        assert producer is not None
        cast = cast_node(result, dtype, producer)
        graph.append(cast)
        graph.outputs[index] = restored = cast.outputs[0]
        restored.name, restored.doc_string = result.name, result.doc_string
        restored.metadata_props.update(result.metadata_props)
        result.metadata_props.clear()
