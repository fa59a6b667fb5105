"""Loads a Keras file: chooses the inputs and outputs, lowers the layers between them, and sets up the reference."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from converter.errors import Refusal, UsageError, suggest
from converter.ir.builder import Builder
from converter.ir.program import MAIN, Program, ScriptReference
from converter.ir.state import declare_state
from converter.options import SourceOptions
from converter.system.source import Source

from ..common.inputs import Declared, add_inputs
from ..common.state import Memory
from .calls import calls_needed, is_built_in, lower_graph
from .config import names_only_keras
from .model import Graph, Layer, Port, element_type, leaves
from .reading import Saved, read_model
from .table import Tensor
from .versions import changes_affecting


def load_file(source: Source, options: SourceOptions, form: str) -> Program:
    assert source.path is not None
    saved = read_model(source, source.path, form, options.weights, options.ignore_weights)
    program, ends = lower_model(saved.model, options, form)
    program.reference = _reference(saved, source.path, options, ends)
    return program


def lower_model(model: Layer, options: SourceOptions, form: str) -> tuple[Program, dict[str, object]]:
    """The program, and what the reference must know of its inputs and outputs."""
    graph = model.graph
    assert graph is not None
    outputs = _chosen(graph, options.output_tensors) or _named_outputs(graph)
    cuts = _chosen(graph, options.input_tensors)
    inputs = {port.layer: port for port in leaves(graph.inputs)}
    if cuts or options.output_tensors:
        calls = [graph.calls[key] for key in calls_needed(graph, dict.fromkeys(cuts.values()), list(outputs.values()))]
        used = [*outputs.values(), *leaves([[call.args, call.kwargs] for call in calls])]
        used_ports = {port for port in used if isinstance(port, Port)}
        inputs = cuts | {name: port for name, port in inputs.items() if port in used_ports}
    b = Builder()
    values = add_inputs(b, {name: _declared(graph, port) for name, port in inputs.items()}, options)
    memory = Memory(b, [*inputs, *outputs])
    for layer in model.walk():
        layer.memory = memory
    results = lower_graph(b, graph, {port: Tensor(values[name]) for name, port in inputs.items()}, outputs)
    lowered = b.finish({name: b.cast(result.value, result.half) for name, result in results.items()} | memory.outputs())
    program = Program("tensorflow", form, {MAIN: lowered})
    declare_state(program, memory.first_values)
    if any(layer.policy.startswith("mixed_") for layer in model.walk()):
        program.notes.append("layers of mixed precision compute in float32; --precision fp16 narrows them")
    return program, {
        "inputs": [port.layer for port in leaves(graph.inputs)],
        "outputs": list(outputs),
        "outputs_are_inner": bool(options.output_tensors),
    }


def _declared(graph: Graph, port: Port) -> Declared:
    layer = graph.layers[port.layer]
    if layer.kind != "InputLayer":
        return None, None
    if not layer.settings["dense"]:
        hint = "convert the live model, or export a SavedModel and convert that"
        raise Refusal(f"the input '{layer.name}' is sparse or ragged", hint)
    shape = layer.settings["shape"]
    if shape is None:
        return None, None
    dtype: ir.DataType = element_type(layer.settings["dtype"])
    # All inputs of a Keras model share one batch size.
    return dtype, ["batch" if axis == 0 and size is None else size for axis, size in enumerate(shape)]


def _named_outputs(graph: Graph) -> dict[str, Port]:
    """Name the outputs by their keys if the model returns a dictionary, and otherwise after their layers."""
    if isinstance(graph.outputs, dict) and all(isinstance(port, Port) for port in graph.outputs.values()):
        return {key: graph.outputs[key] for key in sorted(graph.outputs)}
    outputs: dict[str, Port] = {}
    for port in leaves(graph.outputs):
        names = (f"{port.layer}_{number}" if number else port.layer for number in range(len(outputs) + 1))
        outputs[next(name for name in names if name not in outputs)] = port
    return outputs


def _chosen(graph: Graph, names: Sequence[str]) -> dict[str, Port]:
    """Look up tensors that the user named: `LAYER` for a layer's first result, and `LAYER:N` for another."""
    ports = {}
    for name in names:
        layer, _, index = (name, "", "0") if name in graph.layers else name.rpartition(":")
        if layer not in graph.layers or not index.isdecimal():
            raise UsageError(f"the model has no layer '{name}'", suggest(name, graph.layers))
        if (layer, 1) in graph.calls:
            raise UsageError(f"the layer '{layer}' is called more than once", "name a layer before or after it")
        ports[name] = Port(layer, 0, int(index))
    return ports


def is_all_built_in(model: Layer) -> bool:
    """Whether every layer is built in, including activations and layers that no output needs."""
    held = (part for layer in model.walk() for part in leaves([layer, layer.settings]) if isinstance(part, Layer))
    return all(map(is_built_in, held))


def _reference(saved: Saved, path: Path, options: SourceOptions, ends: dict[str, object]) -> ScriptReference | str:
    if not is_all_built_in(saved.model) or not names_only_keras(saved.config):
        return "Keras would have to run custom code to load this model"
    if options.input_tensors:
        return "Keras cannot start a model at an inner layer"
    if options.output_tensors and any(layer.kind == "TensorFlowOpLayer" for layer in saved.model.walk()):
        return "Keras would also run the operators after these outputs, which were not checked"
    package = "keras" if saved.model.dialect == 3 else "tf_keras"
    files = {"model": str(path.absolute()), "weights": options.weights and str(options.weights.absolute())}
    # For a JSON architecture the version may be a guess, so do not skip verification because of it.
    versions = {"saved_by": saved.model.version, "changes": [] if options.weights else changes_affecting(saved.model)}
    request = {"package": package, **files, **ends, **versions, "has_extra_weights": bool(options.ignore_weights)}
    return ScriptReference(Path(__file__).with_name("reference.py"), package, request)
