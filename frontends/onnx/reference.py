"""Runs the source ONNX model in onnxruntime, to get the outputs that verification compares against."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from converter.errors import first_line
from converter.formats.onnx_reader import parse_whole
from converter.ir.origins import SOURCE_TENSORS, SourceTensor, is_damaged
from converter.ir.program import Answers, Arrays, LiveReference, NoReference
from converter.system import ort
from converter.system.source import Source


def reference_for(source: Source, model: ir.Model, edited: bool) -> LiveReference:
    """A function that runs the source.

    `edited` is true if options have changed the model's inputs or outputs, so that the file cannot run as it is.
    """
    types = {x.name or "": x.dtype if isinstance(x.type, ir.TensorType) else None for x in model.graph.inputs}
    outputs = [value.name or "" for value in model.graph.outputs]
    is_binary_file = source.path is not None and source.head(1) == b"\x08"

    @functools.lru_cache(maxsize=1)
    def opened(keys: tuple[str, ...]) -> tuple[Any, dict[str, tuple[str, Sequence[int] | None]]]:
        """A session, and the name and permutation of each inner value that it gives."""
        if source.path is not None and is_binary_file and not edited and not keys:
            return _session(source.path), {}
        proto = parse_whole(source)
        known = dict(_inner_values(proto.graph))
        inner = {key: known[key] for key in keys if key in known}
        _rewire(proto.graph, types, [*outputs, *(name for name, _ in inner.values())])
        return _session(proto.SerializeToString(), data_folder=source.path and source.path.parent), inner

    def answers(_: str, runs: Sequence[Arrays], keys: Sequence[str]) -> list[Answers]:
        session, inner = opened(tuple(keys))
        names = [output.name for output in session.get_outputs()]
        found = []
        for inputs in runs:
            results = dict(zip(names, session.run(None, inputs), strict=True))
            values = {
                key: results[name].transpose(np.argsort(permutation)) if permutation else results[name]
                for key, (name, permutation) in inner.items()
                if isinstance(results[name], np.ndarray)
            }
            found.append(Answers({name: results[name] for name in outputs}, values))
        return found

    return answers


def _session(model: Any, **settings: Any) -> Any:
    try:
        return ort.plain_session(model, **settings)
    except Exception as error:
        raise NoReference(f"onnxruntime cannot load the source: {first_line(error)}") from error


def _inner_values(graph: onnx.GraphProto) -> Iterator[tuple[str, tuple[str, Sequence[int] | None]]]:
    """For each intermediate value: its key, its name in the file and its permutation.

    In a file that we converted earlier, values also have keys from the original framework.
    """
    yield from ((name, (name, None)) for node in graph.node for name in node.output)
    for info in (*graph.value_info, *graph.output):
        for entry in info.metadata_props:
            if entry.key == SOURCE_TENSORS and not is_damaged(entry.key, entry.value):
                for tensor in (SourceTensor(*fields) for fields in json.loads(entry.value)):
                    yield tensor.key, (info.name, tensor.permutation)


def _rewire(graph: onnx.GraphProto, inputs: Mapping[str, ir.DataType | None], outputs: Sequence[str]) -> None:
    """Cut the graph down to these inputs and outputs, and remove its stated shapes."""
    needed, kept = set(outputs), []
    for node in reversed(graph.node):
        node.output[:] = [f"{name} (replaced)" if name in inputs else name for name in node.output]
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(_names_read(node))
    stated = {info.name: info for info in graph.input}
    weights = [weight for weight in graph.initializer if weight.name not in inputs or weight.name in stated]
    infos = [
        stated.get(name, onnx.ValueInfoProto(name=name))
        if dtype is None
        else onnx.helper.make_tensor_value_info(name, dtype.value, None)
        for name, dtype in inputs.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs)]
    sparse = graph.sparse_initializer
    graph.CopyFrom(onnx.helper.make_graph(kept[::-1], "reference", infos, results, weights, sparse_initializer=sparse))


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for body in (attribute.g, *attribute.graphs):
            for inner in body.node:
                yield from _names_read(inner)
