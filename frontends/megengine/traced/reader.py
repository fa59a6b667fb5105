"""Reads a .tm file without running any of it, and gives its records their meaning. Arrays stay in the file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal, UnsupportedModelError
from converter.ir import dtypes
from converter.ir.builder import Builder, Value
from converter.ir.weights import FileWeight, Weight
from converter.system import limits
from converter.system.source import mapped
from frontends.common.pickles import Global, Record, unpickle
from frontends.megengine.element_types import ElementType, Quantized, element_type, stored_type
from frontends.megengine.rules.quantization import dequantized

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
    graphs = list(module.state["argdef_graph_map"].values())
    if len(graphs) != 1:
        raise Refusal(f"the module holds {len(graphs)} graphs, where MegEngine writes one", "trace it again")
    state: dict[str, Any] = graphs[0].state
    return state


def type_of(dtype: Any) -> ElementType:
    """From a pickled numpy type, a class such as `np.int32`, or a name. MegEngine has no 64-bit types."""
    if isinstance(dtype, Quantized | DataType):
        return dtype
    if isinstance(dtype, Record):
        metadata = dtype.state[8] if len(dtype.state) > 8 else None
        if metadata and "mgb_dtype" in metadata:
            own = metadata["mgb_dtype"]
            return element_type(own["name"], own.get("scale", 1.0), own.get("zero_point", 0))
        dtype = dtype.args[0]
    name = np.dtype(dtype.name if isinstance(dtype, Global) else str(dtype)).name
    return dtypes.from_numpy(np.dtype(name.replace("64", "32")))


def arguments(tree: Record, leaves: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """A call's positional and named arguments, from its flat list of them."""
    remaining, steps = iter(leaves), iter(range(_LARGEST_ARGUMENT))

    def build(node: Record, depth: int) -> Any:
        _check_size(steps, depth)
        if node.kind.name == "LeafDef":
            return next(remaining, None)
        children = [build(child, depth + 1) for child in node.state["children_defs"]]
        if node.state["type"].name in ("dict", "OrderedDict"):
            return dict(zip(node.state["aux_data"], children, strict=True))
        if node.state["type"].name == "slice":
            return slice(*children)
        return children if node.state["type"].name == "list" else tuple(children)

    positional, named = build(tree, 0)
    return positional, named


def _check_size(steps: Iterator[int], depth: int) -> None:
    if next(steps, None) is None or depth > limits.NESTING:
        raise Refusal("one of its arguments is too large, or contains itself")


class Layer:
    """A pickled object, such as a module. Its attributes come as plain Python, values and further layers."""

    def __init__(self, contents: Contents, record: Record, path: str) -> None:
        self._contents, self.record, self.path = contents, record, path
        self.kind, state = record.kind, record.state
        if self.kind.name == "_ModuleState":
            self.kind, state = Global(*state["module"]), state["state"]
        self._state = (state[1] if isinstance(state, tuple) else state) or {}  # a pair where the class has slots

    def __getattr__(self, name: str) -> Any:
        if name not in self._state:
            raise AttributeError(f"{self.kind.name} has no '{name}'")
        return self.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._state:
            return default
        return self._contents.plain(self._state[name], f"{self.path}.{name}".lstrip("."))


class Contents:
    """Turns records into what rules take. A tensor that several layers share becomes one value."""

    def __init__(self, b: Builder, path: Path) -> None:
        self._b, self._path = b, path
        self._tensors: dict[Record, Value] = {}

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
                return self._tensors[record]
            case "_reconstruct" | "_frombuffer":
                array = self._array(record)
                return self._b.const(array, stored_type(type_of(array.dtype.numpy())))
            case "scalar":
                return self._array(record).numpy().item()
            case "dtype":
                return type_of(record)
        return record.state if isinstance(record.state, str) else Layer(self, record, name)  # an enum is its name

    def _array(self, record: Record) -> Weight:
        if record.kind.name == "scalar":
            return self._elements(record.args[0], record.args[1], ())
        if record.kind.name == "_frombuffer":  # pickle's protocol 5
            data, dtype, shape, order = record.args
            column_major = order == "F"
        else:
            _, shape, dtype, column_major, data = record.state
        if column_major:
            return self._elements(dtype, data, shape[::-1]).transposed(range(len(shape))[::-1])
        return self._elements(dtype, data, shape)

    def _elements(self, dtype: Record, data: Any, shape: Sequence[int]) -> Weight:
        if dtype.state[1] == ">":
            raise Refusal("one of its arrays is big-endian")
        weight = FileWeight(self._path, data.offset, dtypes.from_numpy(np.dtype(dtype.args[0])), shape)
        if weight.nbytes != data.length:
            raise Refusal(f"an array of shape {list(shape)} has {data.length:,} bytes: the file is corrupt")
        return weight
