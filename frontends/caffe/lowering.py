"""Lowers a prototxt and its weights to the IR."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from converter.errors import Refusal, UnsupportedModelError, UsageError
from converter.ir.builder import Builder, Skipped, Value
from converter.ir.program import MAIN, Program
from converter.ir.state import declare_state
from converter.options import SourceOptions
from converter.report import Problem
from converter.system.source import Source

from ..common.inputs import Declared, add_inputs
from ..common.state import Memory
from ..common.unused_weights import refuse_unused
from . import files
from .caffemodel import skipped_layers
from .layer import Layer, Store
from .net import Net, read_net
from .request import reference_for
from .rules import rule
from .samples import samples_with_markers
from .settings import settings_for
from .wiring import Read, Step, Wiring, Write


def load(source: Source, options: SourceOptions) -> Program:
    prototxt, weights = _prototxt_and_weights(source, options)
    net = read_net(prototxt)
    wiring = Wiring(net)
    outputs = wiring.last(options.output_tensors or wiring.unread(), "--output-tensor")
    given = [read.shape for read in wiring.last(options.input_tensors, "--input-tensor").values()]
    steps, used = wiring.needed(outputs.values(), given)
    _refuse_scoring(steps if options.output_tensors else wiring.steps)
    if not outputs:
        raise UnsupportedModelError(f"{prototxt} has no outputs: every blob is read", "name one with --output-tensor")
    if idle := [write.blob for write in given if write not in used]:
        raise UsageError(f"--input-tensor: no output depends on '{idle[0]}'", "leave it out")

    is_whole = not options.input_tensors and not options.output_tensors
    own = [Write(name, 0) for name in net.inputs if Write(name, 0) in used or (is_whole and name not in net.fed)]
    starts = {write.blob: write for write in [*own, *given]}
    b, store = Builder(), Store(net.layers, weights)
    inputs = add_inputs(b, {name: _declared(net, name) for name in starts}, options)
    values = {write: inputs[name] for name, write in starts.items()}
    memory = Memory(b, [*inputs, *outputs])
    for step in steps:
        with b.lowering(step.layer.type, step.layer.name):
            _lower(b, step, Layer(step.layer, store, memory), values)
    b.check()
    model = b.finish({name: _value(b, read, values) for name, read in outputs.items()} | memory.outputs())

    results = {str(value.name): blob for value, blob in zip(model.graph.outputs, outputs, strict=False)}
    file = weights if isinstance(weights, Path) else None
    if file:
        skipped = skipped_layers(file, {layer.name for layer in net.layers}, net.inputs)
        refuse_unused(file, skipped, options.ignore_weights)
    reference = reference_for(net, steps, results, file, store.lenders, options.trust_code)
    found = prototxt if prototxt != source.path else None if options.weights else file
    notes = [f"read {found.name}, found beside {source.name}"] if found else []
    program = Program("caffe", "prototxt", {MAIN: model}, notes=notes + _notes(net, starts), reference=reference)
    declare_state(program, memory.first_values)
    markers = [step.layer.bottoms[1] for step in steps if step.layer.type in ("LSTM", "RNN")]
    if options.sample is None and inputs.keys() & markers:
        program.samples = lambda _: samples_with_markers(model.graph, list(inputs), markers)
    return program


def _prototxt_and_weights(source: Source, options: SourceOptions) -> tuple[Path, Path | UsageError]:
    path = source.named(Path(source.name))
    if files.format_of(path) in ("caffemodel", "hdf5") or path.suffix == ".caffemodel":
        if options.weights:
            raise UsageError(
                f"{path} is a weights file; with --weights, MODEL must be the prototxt",
                f"convert NET.prototxt --weights {path}",
            )
        return files.prototxt_for(source, path), path
    if options.weights:
        return path, source.named(options.weights, may_be_empty=True)
    return path, files.weights_for(source, path)


def _refuse_scoring(steps: Sequence[Step]) -> None:
    problems = [
        Problem(
            layer.name,
            layer.type,
            "it scores predictions against labels, which only training needs",
            f"end the graph before it, with --output-tensor {layer.bottoms[0]}",
        )
        for layer, _, _ in steps
        if layer.is_scoring and layer.bottoms and layer.type not in rule
    ]
    if problems:
        raise UnsupportedModelError("this is a training net", problems=problems)


def _declared(net: Net, name: str) -> Declared:
    dims = net.inputs.get(name)
    return ir.DataType.FLOAT, None if dims is None else [size if size > 0 else None for size in dims]


def _lower(b: Builder, step: Step, context: Layer, values: dict[Write, Value]) -> None:
    layer = step.layer
    function = rule.require(layer.type)
    settings = settings_for(function, layer.settings())
    if not _accepts_bottoms(function, len(step.bottoms)):
        raise Refusal(
            f"it has {len(step.bottoms)} bottoms, which this layer type does not take", "correct the prototxt"
        )
    bottoms = [_value(b, read, values) for read in step.bottoms]
    result = rule.apply(layer.type, b, [context, *bottoms], settings)
    tops = [result] if isinstance(result, Value) else result
    if len(tops) != len(step.tops):
        raise Refusal(f"it lists {len(step.tops)} tops, but produces {len(tops)}", "correct the prototxt")
    for write, top in zip(step.tops, tops, strict=True):
        b.record(top, write.blob, write.number)
        values.setdefault(write, top)  # do not overwrite a blob that --input-tensor feeds


@functools.cache
def _accepts_bottoms(function: Callable[..., Any], bottoms: int) -> bool:
    code = inspect.getfullargspec(function)
    most = len(code.args) - 2  # after the builder and the layer
    return most - len(code.defaults or ()) <= bottoms and (bottoms <= most or code.varargs is not None)


def _value(b: Builder, read: Read, values: Mapping[Write, Value]) -> Value:
    if read.numbers not in values or read.shape not in values:
        raise Skipped
    numbers, shaped = values[read.numbers], values[read.shape]
    return numbers if b.dims(numbers) == b.dims(shaped) else b.Reshape(numbers, b.shape(shaped))


def _notes(net: Net, inputs: Mapping[str, Write]) -> list[str]:
    return [
        f"'{name}' is the top of the data layer '{layer.name}': apply its transform_param (mean, scale, crop) yourself"
        for name, layer in net.fed.items()
        if name in inputs and "transform_param" in layer.message and name == layer.tops[0]
    ]
