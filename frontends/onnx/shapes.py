"""The shapes that an ONNX file states. Only those of its inputs are trusted, and `--input-shape` overrides them."""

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

from ..common.inputs import check_rank, unknown_shape

Stated = dict[ir.Value, list[Dim | None]]

# Exporters use these names for any dynamic size, so two sizes with such a name need not be equal.
_PLACEHOLDER = re.compile(r"[\W\d]*|none|null|unk|unknown|dyn|dynamic", re.IGNORECASE)


def distrust_shapes(graph: ir.Graph) -> Stated:
    """Remove the stated shapes from all values except inputs and constants, and return the removed shapes."""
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
    # Escape the tilde, which marks the symbols that we generate.
    return None if size.value is None or _PLACEHOLDER.fullmatch(size.value) else size.value.replace("~", "%7E")


def apply_input_shapes(model: ir.Model, options: SourceOptions) -> bool:
    """Apply `--input-shape`, and return whether any input's shape changed."""
    inputs = {value.name or "": value for value in model.graph.inputs}
    fed = [name for name, value in inputs.items() if value.const_value is None or name in options.input_shapes]
    freed: dict[str, int] = {}
    changed = False
    for name, shape in options.shapes_for(fed).items():
        before = dims_of(inputs[name])
        if not isinstance(inputs[name].type, ir.TensorType):
            raise UsageError(f"--input-shape: '{name}' is not a tensor", "leave it out")
        check_rank(name, shape, before)
        pairs = zip(before or (), shape, strict=False)
        freed.update((new, old) for old, new in pairs if isinstance(old, int) and isinstance(new, str))
        changed |= before != shape
        set_dims(inputs[name], shape)
    for name, value in inputs.items():
        if value.shape is None and isinstance(value.type, ir.TensorType):
            raise unknown_shape(name)
    if freed:
        _refuse_built_in_sizes(model, freed)
    return changed


def _refuse_built_in_sizes(model: ir.Model, freed: dict[str, int]) -> None:
    """Refuse to make a size dynamic if a Reshape has it as a constant. `freed` maps each new name to its old size."""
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
