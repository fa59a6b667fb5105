"""Reads a .tm file without running any of its code, and interprets its records. Arrays stay in the file."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import UnionType
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal, UnsupportedModelError
from converter.ir import dtypes
from converter.ir.builder import Builder, Value
from converter.ir.weights import FileWeight, Weight
from converter.system import limits
from converter.system.source import mapped

from ...common.checks import expect, expect_each
from ...common.pickles import Global, Record, Span, unpickle
from ..element_types import ElementType, Quantized, element_type, stored_type
from ..rules.quantization import dequantized

_PACKAGES = (
    "megengine.core._imperative_rt", "megengine.core.tensor.dtype", "megengine.module", "megengine.quantization",
    "megengine.tensor", "megengine.traced_module",
)  # fmt: skip
_NUMPY_TYPES = {"bool_", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16"}
_BUILTINS = {"Ellipsis", "bool", "dict", "float", "int", "list", "slice", "str", "tuple", "type"}
_NAMES = {
    "abc": {"ABCMeta"},
    "builtins": _BUILTINS,
    "collections": {"OrderedDict", "defaultdict"},
    "inspect": {"FullArgSpec"},
    "megengine.distributed.group": {"Group"},
    "numpy": {"dtype", "ndarray", *_NUMPY_TYPES},
    "numpy.core": {"_DType_reconstruct"},
    "numpy.core.multiarray": {"_reconstruct", "scalar"},
    "numpy.core.numeric": {"_frombuffer"},
}
_LARGEST_ARGUMENT = 100_000


def _is_allowed(name: Global) -> bool:
    within = any(f"{name.module}.".startswith(f"{package}.") for package in _PACKAGES)
    return within or name.name in _NAMES.get(name.module.replace("numpy._core", "numpy.core"), ())


def read_module(path: Path) -> Record:
    root = unpickle(mapped(path), _is_allowed, str(path))
    if not isinstance(root, Record) or root.kind.name != "TracedModule":
        raise UnsupportedModelError(
            f"{path} is a checkpoint: it holds weights, such as a state dict, and no graph",
            "load it into its network, then save that with jit.trace(...).dump(path) "
            "or with megengine.save(trace_module(network, example), path)",
        )
    return root


def graph_of(module: Record) -> dict[str, Any]:
    graphs = list(expect(_state_of(module, "a traced module")["argdef_graph_map"], dict, "its graphs").values())
    if len(graphs) != 1:
        raise Refusal(f"the module holds {len(graphs)} graphs, where MegEngine writes one", "trace it again")
    graph = _state_of(graphs[0], "a graph")
    _check_nodes(graph["_inputs"])
    _check_nodes(graph["_outputs"])
    for expression in expect(graph["_exprs"], list, "a graph's expressions"):
        _check_expression(_state_of(expression, "an expression"))
    return graph


def _state_of(record: Any, what: str) -> dict[str, Any]:
    state: dict[str, Any] = expect(expect(record, Record, what).state, dict, f"the state of {what}")
    return state


def _check_nodes(nodes: Any) -> None:
    for node in expect(nodes, list | tuple, "a list of nodes"):
        _state_of(node, "a node")


def _check_expression(state: dict[str, Any]) -> None:
    _check_nodes(state["inputs"])
    _check_nodes(state["outputs"] or ())
    expect(state.get("method", ""), str, "a method's name")
    expect_each(state.get("const_val") or (), list | tuple, "a call's constants")


def global_named(pair: Any) -> Global:
    """MegEngine stores a function or a class as a pair of strings: its module and its name."""
    module, name = expect_each(pair, str, "a qualified name")
    return Global(module, name)


def _numpy_type(name: Any) -> np.dtype[Any]:
    # NumPy parses a name with commas or brackets as Python source.
    if re.fullmatch(r"[<=|]?\w+", expect(name, str, "an element type")):
        with contextlib.suppress(TypeError):  # how NumPy reports an unknown name
            return np.dtype(str(name))
    raise ValueError(f"unknown element type {name!r}")


def type_of(dtype: Any) -> ElementType:
    """The element type for a pickled dtype, a class such as `np.int32`, or a name.

    MegEngine narrows 64-bit types to 32 bits.
    """
    if isinstance(dtype, Quantized | DataType):
        return dtype
    if isinstance(dtype, Record):
        state = expect(dtype.state, tuple, "a dtype's state")
        metadata = expect(state[8], dict | None, "a dtype's metadata") if len(state) > 8 else None
        if metadata and "mgb_dtype" in metadata:
            own = expect(metadata["mgb_dtype"], dict, "a quantized dtype")
            scale = expect(own.get("scale", 1.0), int | float, "a scale")
            zero_point = expect(own.get("zero_point", 0), int | float, "a zero point")
            return element_type(expect(own["name"], str, "a dtype's name"), scale, zero_point)
        dtype = dtype.args[0]
    name = _numpy_type(dtype.name if isinstance(dtype, Global) else str(dtype)).name
    return dtypes.from_numpy(_numpy_type(name.replace("64", "32")))


def arguments(tree: Record, leaves: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Rebuild a call's positional and named arguments from their flattened `leaves`."""
    remaining, steps = iter(leaves), iter(range(_LARGEST_ARGUMENT))

    def build(node: Record, depth: int) -> Any:
        _check_size(steps, depth)
        if expect(node, Record, "an argument").kind.name == "LeafDef":
            return next(remaining, None)
        state = _state_of(node, "an argument")
        children = [build(child, depth + 1) for child in expect_each(state["children_defs"], Record, "an argument")]
        container = expect(state["type"], Global, "an argument's type").name
        if container in ("dict", "OrderedDict"):
            return dict(zip(expect_each(state["aux_data"], str | int, "an argument's keys"), children, strict=True))
        if container == "slice":
            start, stop, step = children
            return slice(start, stop, step)
        return children if container == "list" else tuple(children)

    positional, named = expect(build(tree, 0), tuple, "a call's arguments")
    return expect(positional, list | tuple, "positional arguments"), expect(named, dict, "named arguments")


def _check_size(steps: Iterator[int], depth: int) -> None:
    if next(steps, None) is None or depth > limits.NESTING:
        raise Refusal("one of its arguments is too large, or contains itself")


class MissingAttribute(AttributeError, LookupError):
    """A pickled object lacks an attribute. It is also a `LookupError`, so that it is reported as a bad file."""


class Layer:
    """A pickled object, such as a module. Its attributes are returned as Python values, IR values or other layers."""

    def __init__(self, contents: Contents, record: Record, path: str) -> None:
        self._contents, self.record, self.path = contents, record, path
        self.kind, state = record.kind, record.state
        if self.kind.name == "_ModuleState":
            state = _state_of(record, "a module")
            self.kind, state = global_named(state["module"]), state["state"]
        state = state[1] if isinstance(state, tuple) else state  # a class with slots pickles its state as a pair
        self._state = state if isinstance(state, dict) else {}

    def __getattr__(self, name: str) -> Any:
        if name not in self._state:
            raise MissingAttribute(f"{self.kind.name} has no '{name}'")
        value = self.get(name)
        if self.kind.module.startswith("megengine.") and name in _ATTRIBUTE_TYPES:
            expect(value, _ATTRIBUTE_TYPES[name], f"{self.kind.name}.{name}")
        return value

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._state:
            return default
        return self._contents.plain(self._state[name], f"{self.path}.{name}".lstrip("."))


# The attributes that rules read from MegEngine's own classes, and the types that they can have.
_ATTRIBUTE_TYPES: dict[str, type | UnionType] = {
    name: kind
    for kind, names in (
        (str, "conv_mode method nonlinearity padding_mode"),
        (int, "bidirectional groups hidden_size num_layers qmax qmin"),
        (int | float | list | None, "dilation padding stride"),
        (int | float, "scale_limit"),
        (int | float | Value, "eps"),
        (Value, "max_val min_val step_size weight_hh weight_ih"),
        (Value | None, "bias bias_hh bias_ih running_mean running_var weight"),
        (Layer, "bn"),
        (Layer | None, "act_fake_quant act_observer qparams weight_fake_quant weight_observer"),
        (DataType | Quantized | None, "output_dtype"),
    )
    for name in names.split()
}


class Contents:
    """Turns records into arguments for rules. A tensor that several layers share becomes one value."""

    def __init__(self, b: Builder, path: Path) -> None:
        self._b, self._path = b, path
        self._tensors: dict[Record, Value] = {}
        self.records: dict[Value, Record] = {}  # the reverse

    def plain(self, item: Any, name: str = "") -> Any:
        steps = iter(range(_LARGEST_ARGUMENT))

        def convert(part: Any, depth: int) -> Any:
            _check_size(steps, depth)
            if isinstance(part, list | tuple):
                return [convert(element, depth + 1) for element in part]
            if isinstance(part, dict):
                return {key: convert(element, depth + 1) for key, element in part.items()}
            if isinstance(part, Global):
                return Ellipsis if part.name == "Ellipsis" else part
            return self._object(part, name) if isinstance(part, Record) else part

        return convert(item, 0)

    def _object(self, record: Record, name: str) -> Any:
        match record.kind.name:
            case "Tensor" | "Parameter":
                if record not in self._tensors:
                    kind = type_of(record.args[1])
                    stored = self._b.const(self._array(record.args[0]), stored_type(kind), name=name or None)
                    self._tensors[record] = dequantized(self._b, stored, kind)
                    self.records[self._tensors[record]] = record
                return self._tensors[record]
            case "_reconstruct" | "_frombuffer":
                array = self._array(record)
                return self._b.const(array, stored_type(type_of(array.dtype.numpy())))
            case "scalar":
                return self._array(record).numpy().item()
            case "dtype":
                return type_of(record)
        # An enum is pickled as its name.
        return record.state if isinstance(record.state, str) else Layer(self, record, name)

    def _array(self, record: Record) -> Weight:
        if expect(record, Record, "an array").kind.name == "scalar":
            return self._elements(record.args[0], record.args[1], ())
        if record.kind.name == "_frombuffer":  # pickle's protocol 5
            data, dtype, shape, order = record.args
            column_major = order == "F"
        else:
            _, shape, dtype, column_major, data = expect(record.state, tuple, "an array's state")
        expect_each(shape, int, "an array's shape")
        if column_major:
            return self._elements(dtype, data, shape[::-1]).transposed(range(len(shape))[::-1])
        return self._elements(dtype, data, shape)

    def _elements(self, dtype: Record, data: Any, shape: Sequence[int]) -> Weight:
        expect(data, Span, "an array's data")
        if expect(expect(dtype, Record, "an array's dtype").state, tuple, "a dtype's state")[1] == ">":
            raise Refusal("one of its arrays is big-endian")
        weight = FileWeight(self._path, data.offset, dtypes.from_numpy(_numpy_type(dtype.args[0])), shape)
        if weight.nbytes != data.length:
            raise Refusal(f"an array of shape {list(shape)} has {data.length:,} bytes: the file is corrupt")
        return weight
