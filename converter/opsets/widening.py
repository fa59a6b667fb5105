"""Runs an operator in a wider element type, if that gives the same result."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import onnx_ir as ir
from onnx_ir import DataType

from converter.ir.builder import Builder
from converter.ir.editing import replace_node
from converter.ir.nodes import schema_for, setting

# Maps an operator's type variables (such as `T`) to their element types in one node.
Binding = Mapping[str, DataType]

_MOVING = frozenset(
    {"Where", "Pad", "Trilu", "DepthToSpace", "SpaceToDepth", "Expand", "Tile", "Compress", "Concat", "Gather", "Equal",
     "GatherElements", "GatherND", "NonZero", "OneHot", "ReverseSequence", "Slice", "Split", "EyeLike", "MaxUnpool"}
)  # fmt: skip
_ORDERING = frozenset(
    {"Max", "Min", "ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool", "TopK", "Unique", "Relu",
     "Clip", "Sign", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "IsNaN", "IsInf"}
)  # fmt: skip
# In a wider integer type these give the same low bits, which are what the cast back keeps.
_WRAPPING = frozenset({"Add", "Sub", "Mul", "Neg", "MatMul", "Einsum", "CumSum", "CumProd"})
_ON_INTEGERS = frozenset(
    {"Div", "Mod", "Abs", "Pow", "ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare", "BitwiseAnd", "BitwiseOr",
     "BitwiseXor", "BitwiseNot"}
)  # fmt: skip
_PICKING = ("none", "max", "min")  # of a scatter's reductions
_ABOUT_THE_TYPE = frozenset(
    {"Cast", "CastLike", "BitCast", "QuantizeLinear", "DequantizeLinear", "If", "Loop", "Scan", "SequenceMap"}
)
_WIDER = {
    DataType.BOOL: (DataType.UINT8, DataType.INT32, DataType.INT64, DataType.FLOAT),
    DataType.INT8: (DataType.INT32, DataType.INT64, DataType.FLOAT),
    DataType.UINT8: (DataType.INT32, DataType.UINT32, DataType.INT64, DataType.FLOAT),
    DataType.INT16: (DataType.INT32, DataType.INT64, DataType.FLOAT),
    DataType.UINT16: (DataType.INT32, DataType.UINT32, DataType.INT64, DataType.FLOAT),
    DataType.INT32: (DataType.INT64, DataType.DOUBLE),
    DataType.UINT32: (DataType.INT64, DataType.UINT64, DataType.DOUBLE),
}


def type_name(value_type: ir.TypeProtocol) -> str:
    """As ONNX's definitions write it: `tensor(float)`."""
    if isinstance(value_type, ir.SequenceType | ir.OptionalType):
        return f"{'seq' if isinstance(value_type, ir.SequenceType) else 'optional'}({type_name(value_type.elem_type)})"
    return f"tensor({value_type.dtype.name.lower()})" if isinstance(value_type, ir.TensorType) else "other"


@functools.cache
def _variables(op_type: str, opset: int) -> tuple[list[str], list[str]]:
    schema = schema_for(op_type, opset)
    assert schema is not None
    return [formal.type_str for formal in schema.inputs], [formal.type_str for formal in schema.outputs]


def typed_values(node: ir.Node, opset: int) -> Iterator[tuple[str, ir.Value]]:
    """The node's inputs and outputs that have a known type, each with its type variable in that opset."""
    for values, variables in zip((node.inputs, node.outputs), _variables(node.op_type, opset), strict=True):
        for index, value in enumerate(values):
            if value is not None and value.type is not None and variables:
                yield variables[min(index, len(variables) - 1)], value


def binding_of(node: ir.Node, opset: int) -> Binding | None:
    """The node's type for each type variable.

    `None` if a variable has several types, or a type that is not a tensor.
    """
    binding: dict[str, DataType] = {}
    for variable, value in typed_values(node, opset):
        if not isinstance(value.type, ir.TensorType) or binding.setdefault(variable, value.type.dtype) != value.dtype:
            return None
    return binding


def widen(node: ir.Node, opset: int, accepts: Callable[[Binding], bool]) -> bool:
    """Replace the node with a wider one between casts, if `accepts` allows types that give the same result."""
    binding = binding_of(node, opset)
    if binding is None or node.op_type in _ABOUT_THE_TYPE or any(x and x.type is None for x in node.inputs):
        return False
    variables = {value: variable for variable, value in typed_values(node, opset) if value.producer() is not node}
    given = {variable for variable, value in typed_values(node, opset) if value in variables}
    choices = [[dtype, *(_wider_types(node, dtype) if name in given else ())] for name, dtype in binding.items()]
    options = (dict(zip(binding, dtypes, strict=True)) for dtypes in itertools.product(*choices))
    wide = min(filter(accepts, options), key=lambda option: len(option.items() - binding.items()), default=None)
    if wide is None:
        return False
    b, names = Builder.before(node, opset=opset), _variables(node.op_type, opset)[0]
    inputs = [x and b.cast(x, wide[names[min(index, len(names) - 1)]]) for index, x in enumerate(node.inputs)]
    results = b.node(node.op_type, inputs, dict(node.attributes), len(node.outputs))
    replace_node(node, [b.cast(new, old.dtype) for old, new in zip(node.outputs, results, strict=True)])
    return True


def _wider_types(node: ir.Node, dtype: DataType) -> Sequence[DataType]:
    if dtype in (DataType.FLOAT16, DataType.BFLOAT16):
        return [DataType.FLOAT]  # runtimes compute these in float32 anyway
    op_type, wider = node.op_type, _WIDER.get(dtype, ())
    scatters = op_type in ("ScatterND", "ScatterElements") and setting(node, "reduction", "none") in _PICKING
    moves = op_type in _MOVING or scatters or (op_type == "Resize" and setting(node, "mode") == "nearest")
    if dtype == DataType.UINT64 and (moves or op_type in _WRAPPING):
        return [DataType.INT64]  # which has the same bits
    if moves or op_type in _ORDERING:
        return wider
    return [other for other in wider if other.is_integer()] if op_type in _WRAPPING | _ON_INTEGERS else []
