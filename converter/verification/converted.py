"""Runs the converted model on the source model's inputs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from converter.errors import first_line
from converter.formats.onnx_file import write_external
from converter.formats.onnx_reader import read_onnx
from converter.ir.dtypes import HALVES
from converter.ir.nodes import QUANTIZING, all_nodes, draws_random_numbers, fed_inputs, is_op
from converter.ir.origins import source_tensors
from converter.ir.ports import Interface
from converter.ir.program import Arrays
from converter.ir.shapes.inference import infer_shapes
from converter.samples.generate import feed, matched
from converter.system.ort import plain_session
from converter.system.source import Source
from converter.verification.rounding import round_explicitly

TOLERANCES = {"fp32": 1e-3, "fp16": 2e-2, "bf16": 0.1, "int8": 0.3, "int4": 0.6}


class RunFailed(Exception):
    """onnxruntime does not run the converted model on these inputs."""


class Converted:
    def __init__(self, path: Path, interface: Interface, scratch: Path) -> None:
        self.model = read_onnx(Source(path), path)
        self.path = path
        self._interface = interface
        infer_shapes(self.model)
        nodes = list(all_nodes(self.model.graph))
        types = {value.dtype for node in nodes for value in (*node.inputs, *node.outputs) if value is not None}
        self.half = next((dtype for dtype in reversed(HALVES) if dtype in types), None)
        self.precision = _precision(nodes, types)
        self.is_random = any(map(draws_random_numbers, nodes))
        if self.half:
            round_explicitly(self.model)
            self.path = scratch / "rounding.onnx"
            write_external(self.model, self.path, "rounding.data")
            self.model = read_onnx(Source(self.path), self.path)

    @functools.cached_property
    def inputs(self) -> list[ir.Value]:
        """The model's inputs, in the order of the source's."""
        values = {value.name or "": value for value in fed_inputs(self.model.graph)}
        return matched(values, [port.outer_name for port in self._interface.inputs], "the converted model")

    @functools.cached_property
    def outputs(self) -> list[ir.Value]:
        values = {value.name or "": value for value in self.model.graph.outputs}
        return matched(values, [port.outer_name for port in self._interface.outputs], "the converted model")

    @functools.cached_property
    def recorded(self) -> list[ir.Value]:
        """The values that are marked as equal to a tensor of the source, in graph order."""
        values = (value for node in self.model.graph for value in node.outputs)
        return [v for v in values if isinstance(v.type, ir.TensorType) and source_tensors(v)]

    def answers(self, samples: Sequence[Arrays]) -> list[list[Any]]:
        """The outputs for each sample, in the source's order and layout."""
        runs = self._run(self.path, self.outputs, samples)
        orders = [port.permutation and np.argsort(port.permutation) for port in self._interface.outputs]
        return [
            [y if order is None else y.transpose(order) for y, order in zip(run, orders, strict=True)] for run in runs
        ]

    def inner(self, sample: Arrays) -> dict[ir.Value, Any]:
        proto = onnx.load(self.path, load_external_data=False)
        fetched = {}
        for value in self.recorded:
            fetched[value] = ir.Value(name=f"{value.name}:probe")
            wide = {"to": onnx.TensorProto.FLOAT} if value.dtype == ir.DataType.BFLOAT16 else {}
            names = [value.name or ""], [f"{value.name}:probe"]
            proto.graph.node.append(onnx.helper.make_node("Cast" if wide else "Identity", *names, **wide))  # type: ignore[arg-type]
            proto.graph.output.add(name=names[1][0])
        (arrays,) = self._run(proto.SerializeToString(), list(fetched.values()), [sample])
        return dict(zip(fetched, arrays, strict=True))

    def _run(self, model: Path | bytes, wanted: Sequence[ir.Value], samples: Sequence[Arrays]) -> list[list[Any]]:
        feeds = [feed(self._interface, self.inputs, sample) for sample in samples]
        try:
            session = plain_session(model, data_folder=self.path.parent if isinstance(model, bytes) else None)
            return [session.run([value.name for value in wanted], inputs) for inputs in feeds]
        except Exception as error:  # onnxruntime's exceptions have no common base class
            raise RunFailed(first_line(error)) from error


def _precision(nodes: Sequence[ir.Node], types: set[ir.DataType | None]) -> str:
    """The lowest precision that the model computes in."""
    if types & {ir.DataType.INT4, ir.DataType.UINT4}:
        return "int4"
    if any(is_op(node, *QUANTIZING) for node in nodes):
        return "int8"
    return "bf16" if ir.DataType.BFLOAT16 in types else "fp16" if ir.DataType.FLOAT16 in types else "fp32"
