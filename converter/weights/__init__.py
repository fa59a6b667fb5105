"""Tools for the weights of an ONNX file. They leave its graph as it is. Without `output`, they edit in place."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike, NDArray

from converter.errors import UsageError
from converter.formats.onnx_file import data_name
from converter.formats.onnx_reader import read_onnx
from converter.formats.onnx_writer import clear_data
from converter.ir import dtypes
from converter.ir.nodes import all_graphs, all_nodes, captured_values
from converter.ir.weights import LARGE_BYTES, ArrayWeight
from converter.options import parse_bytes
from converter.system.guest import library_call
from converter.system.source import Source
from converter.weights.model_file import Entry, ModelFile
from converter.weights.ownership import why_not_replaceable
from converter.weights.saving import save

__all__ = [
    "WeightInfo",
    "captured_values",
    "externalize",
    "inline",
    "list_weights",
    "read_weight",
    "replace_weight",
    "walk_nodes",
    "walk_values",
]

File = str | os.PathLike[str]


@dataclass(frozen=True)
class WeightInfo:
    """`location`, `offset` and `length` are `None` for an inline weight."""

    name: str
    type: str
    shape: list[int]
    bytes: int
    location: str | None
    offset: int | None
    length: int | None


@library_call()
def list_weights(model: File) -> list[WeightInfo]:
    """List the initializers and the values of Constant nodes, including those in subgraphs."""
    infos = []
    for entry in ModelFile(model).entries:
        weight, place = entry.weight, entry.location
        size = sum(map(len, weight.numpy().flat)) if weight.dtype == ir.DataType.STRING else weight.nbytes
        where = (None, None, None) if place is None else (place.file, place.offset, size)
        infos.append(WeightInfo(entry.name, dtypes.name_of(weight.dtype), list(weight.dims), size, *where))
    return infos


@library_call()
def externalize(
    model: File,
    output: File | None = None,
    *,
    data: File | None = None,
    tensors: Sequence[str] | None = None,
    append: bool = False,
    update: bool = False,
    max_file_size: int | str | None = None,
) -> list[Path]:
    """Move the named weights, or all large ones, to `data`. Returns the files written.

    `append` adds to an existing data file; `update` also moves weights that are already external.
    """
    file = ModelFile(model)
    moving = [entry for name in tensors or () for entry in file.named(name)]
    for entry in moving:
        if entry.must_stay_inline:
            why = "strings, empty tensors and tensors that shape inference reads cannot be external"
            raise UsageError(f"'{entry.name}' must stay inline: {why}", "leave it out")
        if entry.location and not update:
            raise UsageError(f"'{entry.name}' is already in {entry.location.file}", "move it with --update")
    if not tensors:
        inside = [e for e in file.entries if not (e.location or e.must_stay_inline) and e.weight.nbytes >= LARGE_BYTES]
        moving = inside + [entry for entry in file.entries if entry.location and update]
    limit = None if max_file_size is None else parse_bytes(max_file_size)
    default = f"{Path(output or model).name}.data" if append else _own_data(model, output)
    return save(file, _path(output), moving, data_name(data or default), append, limit)


@library_call()
def inline(model: File, output: File | None = None) -> list[Path]:
    """Put all weights into the graph's file. The data files stay, since other models may read them."""
    file = ModelFile(model)
    for entry in file.entries:
        entry.location = None
    return save(file, _path(output), [], _own_data(model, output))


@library_call()
def read_weight(model: File, name: str) -> NDArray[Any]:
    return np.array(_only(ModelFile(model), name).weight.numpy())


@library_call()
def replace_weight(model: File, name: str, array: ArrayLike, output: File | None = None) -> list[Path]:
    """Replace a weight's values. The type and shape must stay the same. An external weight stays external."""
    file = ModelFile(model)
    entry, new = _only(file, name), ArrayWeight(array)
    if (new.dtype, new.dims) != (entry.weight.dtype, entry.weight.dims):
        was = f"{dtypes.name_of(entry.weight.dtype)}{list(entry.weight.dims)}"
        raise UsageError(f"'{name}' is {was}, not {dtypes.name_of(new.dtype)}{list(new.dims)}", "cast or reshape it")
    entry.weight = new
    if entry.location is None:
        clear_data(entry.tensor)
        values = onnx.numpy_helper.from_array(new.numpy())
        values.ClearField("dims")
        entry.tensor.MergeFrom(values)
    data = _own_data(model, output, entry.location.file if entry.location and output is None else None)
    return save(file, _path(output), [entry] if entry.location else [], data)


@library_call()
def walk_nodes(model: File) -> Iterator[ir.Node]:
    """Every node, each before those of its subgraphs. No large weight is read."""
    return all_nodes(read_onnx(Source(model), Path(model)).graph)


def walk_values(model: File) -> Iterator[ir.Value]:
    """Every input, weight and node output, including those in subgraphs, with its declared type and shape."""
    for graph in all_graphs(read_onnx(Source(model), Path(model)).graph):
        results = (value for node in graph for value in node.outputs if value.name)
        yield from dict.fromkeys([*graph.inputs, *graph.initializers.values(), *results])


def _only(file: ModelFile, name: str) -> Entry:
    first, *others = file.named(name)
    if others:
        raise UsageError(
            f"{len(others) + 1} subgraphs each have a weight '{name}'", "convert the model: names become unique"
        )
    return first


def _path(output: File | None) -> Path | None:
    return None if output is None else Path(output)


def _own_data(model: File, output: File | None, preferred: str | None = None) -> str:
    """A name for the data file that no other model reads: `preferred`, `OUT.data`, `OUT.data-2`, and so on."""
    graph = Path(output or model)
    numbered = (f"{graph.name}.data-{number}" for number in itertools.count(2))
    names = itertools.chain(filter(None, [preferred]), [f"{graph.name}.data"], numbered)
    return next(name for name in names if not why_not_replaceable(graph, graph.parent / name))
