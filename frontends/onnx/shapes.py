"""The shapes that an ONNX file states: only those of its inputs are believed, and `--input-shape` goes before them."""

from __future__ import annotations

import re

import onnx_ir as ir

from converter.errors import UnsupportedModelError, UsageError
from converter.ir.nodes import all_nodes, dims_of, is_op, set_dims, setting, static_dims
from converter.ir.origins import origins_of
from converter.ir.shapes.inference import derived_tensors, forget_shapes, infer_shapes
from converter.ir.symbols import Dim
from converter.options import SourceOptions
from converter.report import Problem

Stated = dict[ir.Value, list[Dim | None]]

# Exporters give these to every dynamic size alike, so they do not say that two sizes are equal.
_PLACEHOLDER = re.compile(r"[\W\d]*|none|null|unk|unknown|dyn|dynamic", re.IGNORECASE)


def distrust_shapes(graph: ir.Graph) -> Stated:
    """Take the stated shapes off all values but the model's inputs and constants, and return them."""
    for value in graph.inputs:
        if value.shape is not None and isinstance(value.type, ir.TensorType):
            set_dims(value, [_safe(size) for size in value.shape])
    stated = {x: [_safe(size) for size in x.shape] for x in derived_tensors(graph) if x.shape is not None}
    for value in stated:
        value.shape = None
    return stated


def _safe(size: int | ir.SymbolicDim) -> Dim | None:
    if isinstance(size, int):
        return size if size >= 0 else None
    # A tilde marks our own symbols.
    return None if size.value is None or _PLACEHOLDER.fullmatch(size.value) else size.value.replace("~", "%7E")


def apply_input_shapes(model: ir.Model, options: SourceOptions) -> bool:
    """Says whether any input's shape changed."""
    inputs = {value.name or "": value for value in model.graph.inputs}
    fed = [name for name, value in inputs.items() if value.const_value is None or name in options.input_shapes]
    freed: dict[str, int] = {}
    changed = False
    for name, shape in options.shapes_for(fed).items():
        before = dims_of(inputs[name])
        if not isinstance(inputs[name].type, ir.TensorType):
            raise UsageError(f"--input-shape: '{name}' is not a tensor", "leave it out")
        if before is not None and len(before) != len(shape):
            raise UsageError(f"--input-shape gives '{name}' {len(shape)} axes, and the model gives it {len(before)}")
        pairs = zip(before or (), shape, strict=False)
        freed.update((new, old) for old, new in pairs if isinstance(old, int) and isinstance(new, str))
        changed |= before != shape
        set_dims(inputs[name], shape)
    for name, value in inputs.items():
        if value.shape is None and isinstance(value.type, ir.TensorType):
            raise UsageError(
                f"the shape of the input '{name}' is neither stated nor can it be inferred",
                f"give it, as in --input-shape {name}=batch,3,224,224",
            )
    if freed:
        _refuse_built_in_sizes(model, freed)
    return changed


def _refuse_built_in_sizes(model: ir.Model, freed: dict[str, int]) -> None:
    """A graph that was exported for fixed sizes often has them in its Reshapes too."""
    infer_shapes(model)
    problems = []
    for node in all_nodes(model.graph):
        dims = dims_of(node.inputs[0]) if is_op(node, "Reshape") else None
        if dims is None or (target := setting(node, "shape")) is None:
            continue
        kept = any(
            isinstance(size, str) and freed.get(size) == fixed for size, fixed in zip(dims, target, strict=False)
        )
        if kept or (static_dims(node.outputs[0]) is not None and any(size in freed for size in dims)):
            message = f"it reshapes to the constant {target}, which holds a size that --input-shape makes dynamic"
            problems.append(
                Problem(origins_of(node)[0].name, "Reshape", message, "export the model with that size dynamic")
            )
    if problems:
        raise UnsupportedModelError("the model has a fixed size built in", None, problems)
    forget_shapes(model.graph)
