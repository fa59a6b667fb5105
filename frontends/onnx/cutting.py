"""`--input-tensor` and `--output-tensor`: the part of a graph between named tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from converter.errors import UsageError, suggest
from converter.ir import dtypes, symbols
from converter.ir.editing import remove_unused
from converter.ir.nodes import all_nodes, dims_of, set_dims, use_count
from converter.ir.shapes.inference import copied, forget_shapes, infer_shapes
from converter.options import SourceOptions

from .shapes import Stated


def cut(model: ir.Model, options: SourceOptions, stated: Stated) -> None:
    """Cut the graph in place. Its inputs become the named tensors, then the original inputs that are still needed."""
    graph = model.graph
    read = [value for node in all_nodes(graph) for value in node.inputs if value and value.const_value is not None]
    made = [value for node in graph for value in node.outputs]
    tensors = {x.name: x for x in (*read, *graph.initializers.values(), *graph.inputs, *made) if x.name}
    starts = _named(options.input_tensors, tensors, "--input-tensor")
    ends = _named(options.output_tensors, tensors, "--output-tensor") or list(graph.outputs)
    infer_shapes(model)
    inputs = {old: old if old.is_graph_input() else _input_for(old, options, stated) for old in starts}
    graph.outputs[:] = [inputs.get(value, value) for value in ends]
    for old, new in inputs.items():
        if new is not old:
            old.replace_all_uses_with(new)
            graph.initializers.pop(old.name or "", None)
    remove_unused(graph)
    needed = [value for value in graph.inputs if use_count(value) and value not in inputs]
    graph.inputs[:] = [*inputs.values(), *needed]
    for name, value in list(graph.initializers.items()):
        if not use_count(value):
            del graph.initializers[name]
    for value in graph.outputs:
        if value.type is None or (
            isinstance(value.type, ir.TensorType) and value.shape is None and value not in stated
        ):
            raise UsageError(
                f"the type or rank of '{value.name}' cannot be inferred", "end the graph at another tensor"
            )
    forget_shapes(graph)


def _named(names: Sequence[str], tensors: Mapping[str, ir.Value], flag: str) -> list[ir.Value]:
    for name in names:
        if name not in tensors:
            raise UsageError(f"{flag}: the main graph has no tensor '{name}'", suggest(name, tensors))
    return [tensors[name] for name in dict.fromkeys(names)]


def _input_for(old: ir.Value, options: SourceOptions, stated: Stated) -> ir.Value:
    new = ir.Value(name=old.name, type=copied(old.type), doc_string=old.doc_string)
    if new.type is None:
        given = options.input_types.get(old.name or "", options.input_types.get(""))
        if given is None:
            raise UsageError(
                f"the type of '{old.name}' cannot be inferred", f"give it: --input-type {old.name}=float32"
            )
        new.type = ir.TensorType(dtypes.named(given))
    if (dims := dims_of(old)) is not None:
        set_dims(new, [None if symbols.is_ours(size) else size for size in dims])
    elif old in stated:
        set_dims(new, [None] * len(stated[old]))
    return new
