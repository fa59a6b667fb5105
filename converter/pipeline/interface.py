"""Adapts a model's inputs and outputs: `--input-type`, `--channels-first`, `--rename` and `--metadata`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import onnx_ir as ir

from converter.errors import UsageError, suggest
from converter.ir import dtypes
from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, fed_inputs, set_dims
from converter.ir.ports import Interface, Port
from converter.ir.state import rename_state, state_of
from converter.options import DEFAULT_OPSET, OutputOptions, by_input


def plan_interfaces(
    models: Mapping[str, ir.Model], input_types: Mapping[str, str], options: OutputOptions
) -> dict[str, Interface]:
    inputs = list({value.name or "": None for model in models.values() for value in fed_inputs(model.graph)})
    known = inputs + [value.name or "" for model in models.values() for value in model.graph.outputs]
    for what, names in (("--rename", options.rename), ("--channels-first", options.channels_first)):
        for name in names:
            if name not in known:
                raise UsageError(f"{what}: the model has no input or output '{name}'", suggest(name, known))
    types = {name: dtypes.named(text) for name, text in by_input(input_types, inputs, "--input-type").items()}
    interfaces = {}
    for name, model in models.items():
        fed = [_port(value, options) for value in fed_inputs(model.graph)]
        fed = [dataclasses.replace(port, outer_dtype=types.get(port.name, port.dtype)) for port in fed]
        interface = interfaces[name] = Interface(fed, [_port(value, options) for value in model.graph.outputs])
        owners: dict[str, str] = {}
        state = {name for pair in state_of(model).items() for name in pair}
        for port in (*interface.inputs, *interface.outputs):
            if port.name in state and (port.permutation or port.outer_dtype != port.dtype):
                raise UsageError(
                    f"'{port.name}' is state between calls, so its type and layout cannot be changed",
                    "leave out the flag that names it",
                )
            if not port.outer_name or owners.setdefault(port.outer_name, port.name) != port.name:
                raise UsageError(
                    f"--rename cannot call '{port.name}' '{port.outer_name}'", "choose a name that is not in use"
                )
    return interfaces


def _port(value: ir.Value, options: OutputOptions) -> Port:
    name, dims = value.name or "", dims_of(value)
    dtype = value.dtype if isinstance(value.type, ir.TensorType) else None
    permutation = None
    if name in options.channels_first:
        if dims is None or len(dims) < 3:
            raise UsageError(f"--channels-first: '{name}' has no spatial axes", "name an image-shaped input or output")
        permutation = (0, len(dims) - 1, *range(1, len(dims) - 1))
    return Port(name, dtype, dims, options.rename.get(name, name), dtype, permutation)


def apply_interface(model: ir.Model, interface: Interface, metadata: Mapping[str, str]) -> None:
    graph, opset = model.graph, model.opset_imports.get("", DEFAULT_OPSET)
    model.metadata_props.update(metadata)
    rename_state(model, {port.name: port.outer_name for port in (*interface.inputs, *interface.outputs)})
    # Two temporary nodes mark where to insert at the start and at the end, even if the graph is empty.
    start, end = (ir.Node("", "Identity", [], version=opset) for _ in range(2))
    if len(graph):
        graph.insert_before(graph[0], start)
    graph.extend([end] if len(graph) else [start, end])
    for value, port in zip(fed_inputs(graph), interface.inputs, strict=True):
        if port.permutation or port.outer_dtype != port.dtype:
            _adapt_input(Builder.before(start), graph, value, port)
        else:
            value.name = port.outer_name
    for index, port in enumerate(interface.outputs):
        if port.permutation:
            graph.outputs[index] = Builder.before(end).Transpose(graph.outputs[index], perm=port.permutation)
        graph.outputs[index].name = port.outer_name
    graph.remove([start, end])


def _adapt_input(b: Builder, graph: ir.Graph, value: ir.Value, port: Port) -> None:
    if port.dtype is None or port.outer_dtype is None or value.is_graph_output():
        raise UsageError(f"the type and layout of '{port.name}' cannot be changed", "leave out the flag that names it")
    outer = inner = ir.Value(name=port.outer_name, type=ir.TensorType(port.outer_dtype))
    if port.permutation and port.dims:
        set_dims(outer, [port.dims[axis] for axis in port.permutation])
        inner = b.Transpose(outer, perm=[port.permutation.index(axis) for axis in range(len(port.dims))])
    else:
        set_dims(outer, port.dims)
    value.replace_all_uses_with(b.cast(inner, port.dtype))
    graph.inputs[list(graph.inputs).index(value)] = outer
