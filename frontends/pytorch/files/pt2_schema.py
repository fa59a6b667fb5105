"""The parts of a `.pt2` file's JSON that we read, as types that pydantic checks. Other fields are dropped.

A union is an object with exactly one key, which names its kind. Unknown kinds are kept, so that errors can name them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NotRequired, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict  # pydantic rejects typing's own before Python 3.12

T = TypeVar("T")
_union = with_config(ConfigDict(extra="allow"))


def validated(schema: type[T], data: object) -> T:
    """Raises a `ValueError` that names the first field which does not fit the schema."""
    try:
        result: T = _adapter(schema).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc'])) or 'its JSON'}: {first['msg']}") from error
    return result


_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


class Version(TypedDict):
    major: int
    minor: int


class Header(TypedDict):
    """What files of every release have."""

    schema_version: Version | int
    torch_version: NotRequired[str]


class Hint(TypedDict, total=False):
    as_int: int


class Expression(TypedDict):
    expr_str: str
    hint: NotRequired[Hint | None]


class Size(TypedDict, total=False):
    as_int: int
    as_expr: Expression


class TensorMeta(TypedDict):
    dtype: int
    layout: int
    sizes: list[Size]
    strides: list[Size]
    storage_offset: Size


class Named(TypedDict):
    name: str


class ComplexNumber(TypedDict):
    real: float
    imag: float


class Device(TypedDict):
    type: str


class Subgraph(TypedDict):
    graph: Graph


@_union
class Argument(TypedDict, total=False):
    as_name: str
    as_int: int
    as_ints: list[int]
    as_int_lists: list[list[int]]
    as_bool: bool
    as_bools: list[bool]
    as_float: float  # an infinity is saved as text, which pydantic converts
    as_floats: list[float]
    as_float_lists: list[list[float]]
    as_complex: ComplexNumber
    as_string: str
    as_strings: list[str]
    as_operator: str
    as_tensor: Named
    as_tensors: list[Named]
    as_nested_tensors: list[list[Named]]
    as_custom_obj: Named
    as_optional_tensor: Argument
    as_optional_tensors: list[Argument]
    as_sym_int: Argument
    as_sym_ints: list[Argument]
    as_sym_bool: Argument
    as_sym_bools: list[Argument]
    as_sym_float: Argument
    as_sym_floats: list[Argument]
    as_scalar_type: int
    as_memory_format: int
    as_layout: int
    as_device: Device
    as_graph: Subgraph
    as_string_to_argument: dict[str, Argument]


class NamedArgument(TypedDict):
    name: str
    arg: Argument
    kind: NotRequired[int | None]  # saved since torch 2.7


class Metadata(TypedDict, total=False):
    nn_module_stack: str
    stack_trace: str


class Node(TypedDict):
    target: str
    inputs: list[NamedArgument]
    outputs: list[Argument]
    metadata: Metadata


class Graph(TypedDict):
    inputs: list[Argument]
    outputs: list[Argument]
    nodes: list[Node]
    tensor_values: dict[str, TensorMeta]
    sym_int_values: dict[str, Size]


class Role(TypedDict, total=False):
    """The details of an input or output. Which of them it has depends on its kind."""

    parameter_name: str
    buffer_name: str
    tensor_constant_name: str
    value: Argument


class Signature(TypedDict):
    input_specs: list[dict[str, Role]]
    output_specs: list[dict[str, Role]]


class CallSignature(TypedDict):
    out_spec: str  # JSON: a version number and a `Tree`
    forward_arg_names: NotRequired[list[str] | None]


class ModuleCall(TypedDict):
    signature: NotRequired[CallSignature | None]


class NamedTupleFields(TypedDict):
    field_names: list[str]


class GraphModule(TypedDict):
    graph: Graph
    signature: Signature
    module_call_graph: list[ModuleCall]
    treespec_namedtuple_fields: NotRequired[dict[str, NamedTupleFields]]


class Range(TypedDict):
    min_val: int | None
    max_val: int | None


class Program(TypedDict):
    graph_module: GraphModule
    range_constraints: dict[str, Range]
    guards_code: NotRequired[list[str]]


class Tree(TypedDict):
    """The nesting of the model's results in lists, dicts and other containers."""

    type: str | None
    context: Any
    children_spec: list[Tree]


class Payload(TypedDict):
    path_name: str
    use_pickle: bool
    tensor_meta: TensorMeta | None


class Payloads(TypedDict):
    """The index of the weights, or of the constants."""

    config: dict[str, Payload]
