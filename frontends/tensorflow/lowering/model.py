"""Lowers a TensorFlow graph to a model in our IR, with the given inputs and outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from converter.errors import UnsupportedModelError, UsageError
from converter.ir.builder import Builder, Skipped, Value
from converter.ir.program import Arrays
from converter.ops import fourier
from converter.ops.complex import COMPLEX_PARTS, Complex
from converter.options import SourceOptions

from ...common.inputs import Declared, add_inputs, check_fixed_sizes
from ...common.state import Memory
from ..graph.liveness import needed_tensors
from ..graph.nodes import Graph, Node, Tensor
from ..graph.preparation import prepare
from ..graph.signature import Input, Interface
from .state import bind_state, carried_over
from .walk import Lowering, can_lower


@dataclasses.dataclass
class Translation:
    model: ir.Model
    interface: Interface  # without the optional inputs that no output needs
    recorded: Mapping[str, tuple[Tensor, Value]]
    notes: list[str]
    first_state: Arrays  # by the name of its input


def translate(
    graph: Graph, interface: Interface, stored: Callable[[Builder, Node], Any], options: SourceOptions
) -> Translation:
    feeds = {name: Tensor(Node("Input", name, graph.top, linked=True), 0) for name in interface.inputs}
    for name, given in interface.inputs.items():
        given.tensor.node.fed[given.tensor.port] = feeds[name]
    outputs, assertions, changes = prepare(graph, list(interface.outputs.values()))
    read = needed_tensors([*outputs, *(change.after for change in carried_over(changes, outputs))])
    inputs = {name: given for name, given in interface.inputs.items() if given.required or feeds[name] in read}
    assertions, notes = _checkable(assertions, [feeds[name] for name in feeds if name not in inputs])

    # Accept `x:0` for the input `x`, since that is how TensorFlow's tools print it.
    shapes = {name.removesuffix(":0"): shape for name, shape in options.input_shapes.items()}
    options = dataclasses.replace(options, input_shapes=shapes)
    assumed = _assumed_scalars(inputs, options)
    notes += [f"'{name}' states no shape and is taken as a scalar; --input-shape gives it another" for name in assumed]

    while True:
        state = carried_over(changes, [*outputs, *assertions])
        wanted = [*outputs, *(change.after for change in state), *assertions]
        lowering = Lowering(b := Builder(), needed_tensors(wanted), stored)
        for name, value in _add_inputs(b, inputs, assumed, options).items():
            is_complex = inputs[name].dtype in COMPLEX_PARTS
            lowering.bind(feeds[name].node, Complex(*fourier.unpack(b, value)) if is_complex else value)
        bind_state(lowering, state, stored, memory := Memory(b, [*inputs, *interface.outputs]))
        results = _evaluated(lowering, wanted, assumed)
        # An assignment may be in a branch that is never taken. Then start again, with that variable as a constant.
        constant = [change for change in state if lowering.value(change.after) is lowering.value(change.before)]
        if not constant:
            break
        for change in constant:
            change.before.node.aliases[0] = Tensor(change.handle, 0)
    names = [*interface.outputs, *memory.outputs()]
    model = b.finish({name: output_tensor(b, name, x) for name, x in zip(names, results, strict=False)})
    return Translation(model, Interface(inputs, interface.outputs), lowering.recorded, notes, memory.first_values)


def _checkable(assertions: Sequence[Tensor], dropped_inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[str]]:
    """The assertions that the converted model can check, and a note for each one that it cannot."""

    def obstacles(tensors: Sequence[Tensor]) -> list[Node]:
        return [x.node for x in needed_tensors(tensors) if x in dropped_inputs or not can_lower(x.node)]

    if not obstacles(assertions):
        return list(assertions), []
    found = {assertion: obstacles([assertion]) for assertion in assertions}
    notes = [
        f"'{assertion.node.name}' is not checked: it needs '{nodes[0].name}', which the converted model lacks"
        for assertion, nodes in found.items()
        if nodes
    ]
    return [assertion for assertion, nodes in found.items() if not nodes], notes


def _evaluated(lowering: Lowering, wanted: Sequence[Tensor], assumed_scalars: Sequence[str]) -> list[Any]:
    try:
        return lowering.evaluate(wanted)
    except Skipped:
        if assumed_scalars:
            name = assumed_scalars[0]
            message = f"the input '{name}' states no shape, and the graph does not convert with a scalar there"
            raise UsageError(message, f"give it with --input-shape {name}=...", list(lowering.b.problems)) from None
        lowering.b.check()
        raise
    except KeyError as error:
        raise UsageError(f"an output's node has no result {error}", "check the number after the colon") from error


def _assumed_scalars(inputs: Mapping[str, Input], options: SourceOptions) -> list[str]:
    """The inputs of unknown rank that are taken to be scalars, since ONNX needs a rank for every input.

    If other inputs have shapes, one that has none is usually a setting, such as a dropout rate.
    """
    shapes = options.shapes_for(list(inputs))
    has_data = any(shapes.get(name, given.shape) for name, given in inputs.items())
    return [name for name, x in inputs.items() if name not in shapes and (x.vague or (x.shape is None and has_data))]


def _add_inputs(
    b: Builder, inputs: Mapping[str, Input], scalars: Sequence[str], options: SourceOptions
) -> dict[str, Value]:
    shapes = options.shapes_for(list(inputs))
    declared: dict[str, Declared] = {}
    for name, given in inputs.items():
        if given.dtype == ir.DataType.UNDEFINED:
            raise UnsupportedModelError(f"ONNX has no type for the input '{name}'", "start at another tensor")
        dims = () if name in scalars else None if given.vague else given.shape
        if given.dtype in COMPLEX_PARTS:
            declared[name] = COMPLEX_PARTS[given.dtype], None if dims is None else (*dims, 2)
        else:
            declared[name] = given.dtype, dims
    for name, shape in shapes.items():
        check_fixed_sizes(name, shape, declared[name][1], "keep that size, or export the model again with None there")
    return add_inputs(b, declared, options)


def output_tensor(b: Builder, name: str, value: object) -> Value:
    if isinstance(value, Complex):
        return fourier.pack(b, *value)
    if not isinstance(value, Value):
        raise UnsupportedModelError(f"the output '{name}' is a list or a table", "choose tensors with --output-tensor")
    if value.shape is None:
        hint = "give the inputs fixed shapes with --input-shape"
        raise UnsupportedModelError(
            f"the rank of the output '{name}' depends on the data, and ONNX must state it", hint
        )
    return value
