"""Lowers a captured graph to a model in our IR."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from converter.errors import UnsupportedModelError
from converter.ir.builder import Builder
from converter.ir.weights import Weight
from converter.ops.complex import COMPLEX_PARTS, Complex, Tensor

from ..graph import aliasing
from ..graph.input_sizes import Interface
from ..graph.names import stateful
from ..graph.nodes import Export, Stored, names_in
from .control.traced import WithControlFlow
from .size_checks import require_conditions
from .walk import export_tensor, import_tensor


def lower_export(export: Export, interface: Interface) -> ir.Model:
    _refuse_state(export)
    b = Builder()
    values, inputs = dict(export.fixed), []
    shapes = interface.shapes | interface.state
    for key, name in export.inputs.items():
        with b.lowering("input", name):
            if (declared := export.graph.declared.get(key)) is None:
                values[key] = b.size(b.input(name, ir.DataType.INT64, []))
                continue
            pair = (2,) if declared.dtype in COMPLEX_PARTS else ()
            x = b.input(name, COMPLEX_PARTS.get(declared.dtype, declared.dtype), (*shapes[name], *pair))
            values[key] = import_tensor(b, x, declared.dtype)
            inputs.append(x)
    require_conditions(b, inputs, interface.checked)
    tied: dict[Weight, Tensor] = {}
    for key, stored in export.weights.items():
        values[key] = tied.setdefault(stored.weight, stored_tensor(b, stored))
    results = WithControlFlow(b, export.graph).run([values.get(key) for key in export.graph.inputs])
    outputs = {}
    for name, result in zip(export.output_names, results, strict=True):
        if result is not None and not isinstance(result, str):
            with b.lowering("output", name):
                outputs[name] = export_tensor(b, result)
    if not outputs and not b.problems:
        raise UnsupportedModelError("the model returns no tensor", "choose a method that does with --method")
    return b.finish(outputs)


def stored_tensor(b: Builder, stored: Stored) -> Tensor:
    name, weight = stored
    if weight.dtype not in COMPLEX_PARTS:
        return b.const(weight, name=name)
    part = COMPLEX_PARTS[weight.dtype]
    real = weight.mapped(lambda array: np.array(array.real), part)
    imag = weight.mapped(lambda array: np.array(array.imag), part)
    return Complex(b.const(real, name=f"{name}.real"), b.const(imag, name=f"{name}.imag"))


def _refuse_state(export: Export) -> None:
    """Refuse a model that writes to a buffer which its outputs depend on: a second run would give other outputs."""
    graph = export.graph
    changed = aliasing.written_inputs(graph) & set(export.weights)
    if changed:
        read = [*names_in(graph.outputs), *(name for node in aliasing.needed_nodes(graph) for name in node.reads())]
        for name in read:
            if name in changed:
                raise stateful(export.weights[name].name)
