"""Runs a model on the calibration files a layer at a time. Only that layer's weights and one file are in memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from converter.compression.calibration import inputs_from, probe_name, run_on, with_probes
from converter.compression.scratch import Scratch
from converter.formats.onnx_file import written
from converter.ir.ports import Interface
from converter.ir.weights import Array
from converter.samples.npz import npz_files
from converter.system.ort import plain_session

# Gives a value's array for each calibration file.
Batches = Callable[[], Iterator[Array]]


def observed(
    model: ir.Model, layers: Sequence[ir.Node], interface: Interface, folder: Path
) -> Iterator[tuple[ir.Node, Batches]]:
    """Each of these nodes of the main graph, which are in the graph's order, with the arrays of its first input."""
    files = npz_files(folder)
    probed = with_probes(model, [(layer.inputs[0], layer) for layer in layers])
    with written(probed) as path:
        run = _SteppedRun(path, [probe_name(index) for index in range(len(layers))])
        for file in files:
            run.add_sample(file, inputs_from(file, interface, model.graph))
        for index, layer in enumerate(layers):
            run.advance_to(probe_name(index))
            yield layer, functools.partial(run.arrays, probe_name(index))


class _SteppedRun:
    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self._folder = path.parent
        self._model = onnx.load(path, load_external_data=False)
        graph = self._model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._declared = {value.name: value.type for value in (*graph.input, *graph.value_info, *graph.output)}
        self._nodes: list[onnx.NodeProto] = []
        needed = set(wanted)
        for node in reversed(graph.node):
            if not needed.isdisjoint(node.output):
                self._nodes.append(node)
                needed.update(_names_read(node))
        self._nodes.reverse()
        self._made_at = {name: at for at, node in enumerate(self._nodes) for name in node.output}
        self._last_read = {name: at for at, node in enumerate(self._nodes) for name in _names_read(node)}
        self._done = 0
        self._samples: dict[Path, dict[str, Callable[[], Any]]] = {}
        self._scratch = Scratch()

    def add_sample(self, file: Path, inputs: dict[str, Array]) -> None:
        self._samples[file] = {name: _kept(self._scratch, array) for name, array in inputs.items()}

    def arrays(self, name: str) -> Iterator[Array]:
        return (values[name]() for values in self._samples.values())

    def advance_to(self, name: str) -> None:
        stop = self._made_at[name] + 1
        nodes, self._done = self._nodes[self._done : stop], stop
        results = [y for node in nodes for y in node.output if y == name or self._last_read.get(y, 0) >= stop]
        read = dict.fromkeys(x for node in nodes for x in _names_read(node))
        # A new file for each step, so that the disk holds only the values that are still needed.
        session, scratch = None, Scratch()
        try:
            for file, values in self._samples.items():
                inputs = {x: values[x]() for x in read if x in values}
                weights = [self._weights[x] for x in read if x in self._weights and x not in values]
                if session is None:
                    session = self._open(nodes, inputs, weights, results)
                arrays = run_on(session, results, inputs, file)
                alive = {x: load for x, load in values.items() if self._last_read.get(x, 0) >= stop}
                self._samples[file] = alive | {y: _kept(scratch, x) for y, x in zip(results, arrays, strict=True)}
        finally:
            session = None  # an error's traceback would keep it alive, and Windows does not delete a mapped file

    def _open(
        self, nodes: list[onnx.NodeProto], inputs: dict[str, Any], weights: list[onnx.TensorProto], results: list[str]
    ) -> Any:
        graph = onnx.helper.make_graph(
            nodes,
            "step",
            [onnx.helper.make_value_info(name, self._type_of(name, x)) for name, x in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in results],
            weights,
        )
        whole = self._model
        part = onnx.helper.make_model(
            graph, opset_imports=whole.opset_import, ir_version=whole.ir_version, functions=whole.functions
        )
        return plain_session(part.SerializeToString(), data_folder=self._folder)

    def _type_of(self, name: str, example: Any) -> onnx.TypeProto:
        if name in self._declared and (name not in self._made_at or not isinstance(example, np.ndarray)):
            return self._declared[name]
        is_list = isinstance(example, list)
        dtype = onnx.helper.np_dtype_to_tensor_dtype((example[0] if is_list else example).dtype)
        tensor = onnx.helper.make_tensor_type_proto(dtype, None)
        return onnx.helper.make_sequence_type_proto(tensor) if is_list else tensor


def _kept(scratch: Scratch, value: Any) -> Callable[[], Any]:
    """Strings and sequences stay in memory."""
    return scratch.keep(value) if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else lambda: value


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Those that its subgraphs read too."""
    yield from filter(None, node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        yield from (y.name for y in body.output)
        for inner in body.node:
            yield from _names_read(inner)
