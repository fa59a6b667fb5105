"""Runs the converted model on the source model's inputs."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from converter.formats.onnx_file import write_external
from converter.formats.onnx_reader import read_onnx
from converter.ir.dtypes import HALVES
from converter.ir.nodes import all_nodes, fed_inputs, is_op
from converter.ir.origins import source_tensors
from converter.ir.ports import Interface
from converter.ir.program import Arrays
from converter.ir.shapes.inference import infer_shapes
from converter.samples.generate import feed, matched
from converter.system.source import Source
from converter.verification.rounding import round_explicitly
from converter.verification.sessions import open_session, run_session
from converter.verification.signature import signature_differences


class Converted:
    runtime = "onnxruntime"
    # On a CPU onnxruntime computes half types in float32, so a copy that rounds each result is run instead.
    imitates_halves = True

    def __init__(self, path: Path, interface: Interface, scratch: Path) -> None:
        self.model = read_onnx(Source(path), path)
        self.path = path
        self._interface = interface
        infer_shapes(self.model)
        self.differences = list(signature_differences(interface, *self._ends()))
        nodes = list(all_nodes(self.model.graph))
        types = {value.dtype for node in nodes for value in (*node.inputs, *node.outputs) if value is not None}
        self.half = next((dtype for dtype in reversed(HALVES) if dtype in types and self.imitates_halves), None)
        self.has_loops = any(is_op(node, "Loop") for node in nodes)
        if self.half:
            round_explicitly(self.model)
            self.path = scratch / "rounding.onnx"
            write_external(self.model, self.path, "rounding.data")
            self.model = read_onnx(Source(self.path), self.path)
        self.inputs, self.outputs = self._ends()
        self.longest_run = 0.0  # in seconds
        self._results: dict[int, tuple[Arrays, list[Any]]] = {}  # holds each sample, so that its id stays its own

    def _ends(self) -> tuple[list[ir.Value], list[ir.Value]]:
        """The model's inputs and outputs, in the order of the source's."""
        graph, interface = self.model.graph, self._interface
        inputs, outputs = (
            matched({x.name or "": x for x in values}, [port.outer_name for port in ports], "the converted model")
            for values, ports in ((fed_inputs(graph), interface.inputs), (graph.outputs, interface.outputs))
        )
        return inputs, outputs

    @functools.cached_property
    def recorded(self) -> list[ir.Value]:
        """The values that are marked as equal to a tensor of the source, in graph order."""
        values = (value for node in self.model.graph for value in node.outputs)
        return [v for v in values if isinstance(v.type, ir.TensorType) and source_tensors(v)]

    @functools.cached_property
    def _session(self) -> Any:
        return self.open(None)

    def run(self, sample: Arrays, seconds: float | None = None) -> list[Any]:
        """The outputs, in the source's order and layout."""
        if id(sample) not in self._results:
            session, start = self._session, time.monotonic()
            results = self.fetch(session, [y.name or "" for y in self.outputs], sample, seconds)
            self.longest_run = max(self.longest_run, time.monotonic() - start)
            orders = (port.permutation for port in self._interface.outputs)
            outputs = [y.transpose(np.argsort(order)) if order else y for y, order in zip(results, orders, strict=True)]
            self._results[id(sample)] = sample, outputs
        return self._results[id(sample)][1]

    def with_state(self, samples: Sequence[Arrays], first: Arrays, pairs: Mapping[str, str]) -> Iterator[Arrays]:
        """The samples as consecutive calls: each with the state that the model gave for the one before."""
        state, names = first, [port.name for port in self._interface.outputs]
        for sample in samples:
            yield (whole := sample | state if state else sample)
            state = {name: self.run(whole)[names.index(pairs[name])] for name in state}

    def inner(self, values: Sequence[ir.Value], sample: Arrays) -> dict[ir.Value, Any]:
        proto, names = self.proto(), [f"{value.name}:probe" for value in values]
        for value, name in zip(values, names, strict=True):
            wide: Any = {"to": onnx.TensorProto.FLOAT} if value.dtype == ir.DataType.BFLOAT16 else {}
            node = onnx.helper.make_node("Cast" if wide else "Identity", [value.name or ""], [name], **wide)
            proto.graph.node.append(node)
            proto.graph.output.add(name=name)
        return dict(zip(values, self.fetch(self.open(proto), names, sample), strict=True))

    def proto(self) -> onnx.ModelProto:
        return onnx.load(self.path, format="protobuf", load_external_data=False)

    def open(self, edited: onnx.ModelProto | None) -> Any:
        """A session for the model, or for an edited copy of `proto()`."""
        return open_session(self.path, edited)

    def fetch(self, session: Any, names: Sequence[str], sample: Arrays, seconds: float | None = None) -> list[Any]:
        return run_session(session, names, self.fed(sample), seconds)

    def fed(self, sample: Arrays) -> Arrays:
        return feed(self._interface, self.inputs, sample)
