"""Reads a .tflite file. Weights stay in the file."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from onnx_ir import DataType

from converter.errors import UnsupportedModelError, damaged
from converter.ir.weights import ArrayWeight, FileWeight, Weight
from converter.system import limits
from converter.system.source import mapped

from ..common.flatbuffer import Corrupt, decode
from ..common.flatbuffer_schema import declarations
from ..common.pickles import Span
from . import sparsity
from .model import Model, Operator, Quantization, Signature, Subgraph, Tensor

T = TypeVar("T")
Table = dict[str, Any]
_SCHEMA = "tflite.fbs"
_VERSION = 3
_OMITTED = -1  # in place of an optional input


def read_model(path: Path) -> Model:
    try:
        with mapped(path) as data, memoryview(data) as buffer:
            root = decode(buffer, _SCHEMA, "Model")
        return _Reader(path, root).model()
    except Corrupt as error:
        raise damaged(path, str(error)) from error


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise Corrupt(f"it refers to {what} {index}, and has only {len(items)}")
    return items[index]


class _Reader:
    def __init__(self, path: Path, root: Table) -> None:
        self._path, self._root = path, root

    def model(self) -> Model:
        root = self._root
        if root["version"] != _VERSION or not root["subgraphs"]:
            raise Corrupt(f"it holds no graph of format version {_VERSION}")
        limits.check("the number of operators", sum(len(x["operators"]) for x in root["subgraphs"]), limits.NODES)
        model = Model([self._subgraph(table) for table in root["subgraphs"]])
        for table in root["signatures"]:
            tensors = _item(model.subgraphs, table["subgraph"], "subgraph").tensors
            inputs, outputs = (
                {port["name"]: _item(tensors, port["tensor"], "tensor") for port in table[side]}
                for side in ("inputs", "outputs")
            )
            model.signatures[table["key"]] = Signature(table["subgraph"], inputs, outputs)
        return model

    def _subgraph(self, table: Table) -> Subgraph:
        tensors: list[Tensor] = []
        taken: set[str] = set()
        for index, entry in enumerate(table["tensors"]):
            name = entry["name"] or f"tensor_{index}"
            while name in taken:
                name += f"_{index}"
            taken.add(name)
            tensors.append(self._tensor(entry, name))
        for tensor, entry in zip(tensors, table["tensors"], strict=True):
            if entry["quantization"] and tensor.dtype.is_integer():
                tensor.quantization = _quantization(entry["quantization"], tensor, tensors)
        inputs, outputs = ([_item(tensors, index, "tensor") for index in table[side]] for side in ("inputs", "outputs"))
        operators = [self._operator(entry, tensors) for entry in table["operators"]]
        return Subgraph(table["name"], tensors, inputs, outputs, operators)

    def _operator(self, table: Table, tensors: Sequence[Tensor]) -> Operator:
        code = _item(self._root["codes"], table["code"], "operator code")
        number = max(code["narrow"], code["wide"])
        kind = declarations(_SCHEMA)["Builtin"].members.get(number, f"builtin operator {number}")
        inputs = [None if index == _OMITTED else _item(tensors, index, "tensor") for index in table["inputs"]]
        outputs = [_item(tensors, index, "tensor") for index in table["outputs"]]
        if kind != "CUSTOM":
            return Operator(kind, inputs, outputs, table["options"] | table["more_options"])
        span = _located(table["custom"], table["custom_offset"], table["custom_length"])
        return Operator(code["custom"], inputs, outputs, {}, self._array(span, DataType.UINT8).tobytes())

    def _tensor(self, table: Table, name: str) -> Tensor:
        dims = table["shape"]
        limits.check("a tensor's rank", len(dims), limits.RANK)
        shape = tuple(size if size >= 0 else None for size in table["dynamic_shape"] or dims)
        if len(shape) != len(dims):
            raise Corrupt(f"'{name}' has two shapes of different ranks")
        dtype = DataType.__members__.get(table["type"], DataType.UNDEFINED)
        tensor = Tensor(name, dtype, shape, table["has_rank"] or bool(shape), table["is_variable"])
        if table["external_buffer"]:
            raise UnsupportedModelError(
                f"{self._path} keeps '{name}' in another file", "save the model with its weights inside"
            )
        # Buffer 0 is always empty, and some writers leave it out.
        buffer = _item(self._root["buffers"], table["buffer"], "buffer") if table["buffer"] else None
        span = buffer and _located(buffer["data"], buffer["offset"], buffer["length"])
        if dtype != DataType.UNDEFINED and span and (span.length or table["sparsity"]):
            tensor.weight = self._weight(tensor, dims, span, table["sparsity"])
        return tensor

    def _weight(self, tensor: Tensor, dims: Sequence[int], span: Span, sparse: Table | None) -> Weight:
        declared = Weight(tensor.dtype, dims)
        if sparse:
            levels = [
                sparsity.Level(level["size"], self._positions(level["segments"]), self._positions(level["indices"]))
                if level["compressed"]
                else sparsity.Level(level["size"])
                for level in sparse["levels"]
            ]
            layout = sparsity.Layout(declared.dims, sparse["order"], sparse["blocked_axes"], levels)
            return sparsity.densified(self._array(span, tensor.dtype), layout)
        if tensor.dtype == DataType.STRING:
            return _strings(self._array(span, DataType.UINT8).tobytes(), declared)
        if span.length != declared.nbytes:
            raise Corrupt(f"'{tensor.name}' has the shape {list(dims)}, and holds {span.length:,} bytes")
        return FileWeight(self._path, span.offset, tensor.dtype, dims)

    def _positions(self, table: Table) -> Weight:
        for name, span in table.items():
            if isinstance(span, Span):
                return self._array(span, DataType[name.upper()])
        raise Corrupt("a sparse tensor has no positions")

    def _array(self, span: Span, dtype: DataType) -> Weight:
        if dtype == DataType.STRING:
            raise Corrupt("a tensor of strings is sparse")
        return FileWeight(self._path, span.offset, dtype, [span.length * 8 // dtype.bitwidth])


def _located(inside: Span, offset: int, length: int) -> Span:
    """Data lies inside the FlatBuffer or, in a large file, after it. An offset of 1 is the writer's placeholder."""
    return Span(offset, length) if offset > 1 else inside


def _strings(data: bytes, declared: Weight) -> Weight:
    """Stored as their count, the offset of each and of the end, and then their bytes."""
    if len(data) < 4 * (declared.size + 2):
        raise Corrupt("a tensor of strings is shorter than its shape says")
    count, *offsets = np.frombuffer(data, "<i4", declared.size + 2).tolist()
    if count != declared.size or offsets != sorted(offsets) or not 0 <= offsets[0] <= offsets[-1] <= len(data):
        raise Corrupt("a tensor's strings are not where it says")
    strings = [data[start:end] for start, end in itertools.pairwise(offsets)]
    return ArrayWeight(np.array(strings, object).reshape(declared.dims))


def _quantization(table: Table, tensor: Tensor, tensors: Sequence[Tensor]) -> Quantization | None:
    if scheme := table["scheme"]:
        return _by_blocks(scheme, tensor, tensors)
    scales, zero_points = np.array(table["scales"], np.float32), np.array(table["zero_points"], np.int64)
    if not scales.any():
        return None
    if zero_points.size not in (1, scales.size) or not (np.isfinite(scales) & (scales >= 0)).all():
        raise Corrupt(f"the scales or zero points of '{tensor.name}' are invalid")
    if not int(tensor.dtype.min) <= zero_points.min() <= zero_points.max() <= int(tensor.dtype.max):
        raise Corrupt(f"a zero point of '{tensor.name}' does not fit its type")
    if scales.size == 1:
        return Quantization(ArrayWeight(scales[0]), ArrayWeight(zero_points[0]))
    # Old files give a bias the axis of its filter.
    axis = 0 if len(tensor.shape) == 1 else table["axis"]
    if _item(tensor.shape, axis, "axis") != scales.size:
        raise Corrupt(f"'{tensor.name}' has {scales.size} scales for {tensor.shape[axis]} channels")
    return Quantization(ArrayWeight(scales), ArrayWeight(np.resize(zero_points, scales.size)), axis)


def _by_blocks(scheme: Table, tensor: Tensor, tensors: Sequence[Tensor]) -> Quantization:
    """Each run of `size` elements along the last axis has a scale. The scales are a tensor of their own."""
    if scheme.keys() != {"scales", "zero_points", "size"}:
        raise UnsupportedModelError(
            f"'{tensor.name}' has a custom kind of quantization", "convert the model that it was made from"
        )
    scales, size = _item(tensors, scheme["scales"], "tensor").weight, scheme["size"]
    zero_points = None if scheme["zero_points"] < 0 else _item(tensors, scheme["zero_points"], "tensor").weight
    if scales is None or tensor.weight is None or not tensor.weight.dims or size < 1:
        raise Corrupt(f"the blocks of '{tensor.name}' are invalid")
    *leading, last = tensor.weight.dims
    dims = [*leading, -(-last // size)]
    return Quantization(scales.reshaped(dims), zero_points and zero_points.reshaped(dims), len(leading), size)
