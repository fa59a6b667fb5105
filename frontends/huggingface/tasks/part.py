"""One graph of a model, before it is captured."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from converter.ir.program import Arrays
from converter.ir.weights import ArrayWeight
from converter.options import Dims

from ...pytorch.capture.trace import Capture, TracedInterface, capture
from ...pytorch.graph.input_sizes import Interface
from ...pytorch.graph.nodes import Export
from ...pytorch.live.calls import Call, Method
from ..empty_model import EmptyModel
from ..stand_ins import stand_ins

Tensors = dict[str, Any]
Function = Callable[..., Tensors]  # takes the model, and tensors by name
Run = Callable[[Function, Arrays], Arrays]  # runs a function on the model with its weights loaded


@dataclass
class Part:
    function: Function
    shapes: dict[str, Dims]
    example: Arrays  # to capture on
    samples: Callable[[Run, Interface], list[Arrays]]  # to verify on
    finish: Callable[[Export, TracedInterface], None] = lambda export, interface: None  # edits or refuses the graph
    sums: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the sizes that are sums of others
    traced: Function | None = None  # captured in place of `function`, if `finish` completes it
    otherwise: Part | None = None  # the same graph in a slower form, for a model that cannot be captured in this one


def parameters_of(module: Any) -> Mapping[str, Any]:
    return inspect.signature(module.forward).parameters


def taken_by(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that the function has a parameter for."""
    parameters = inspect.signature(function).parameters
    return {name: x for name, x in arguments.items() if name in parameters}


def trace(
    empty: EmptyModel,
    function: Function,
    inputs: Arrays,
    shapes: Mapping[str, Dims],
    sums: Mapping[str, tuple[str, ...]] | None = None,
) -> Capture:
    """Capture `function` on the model without loading its weights."""
    empty.model.run_part = functools.partial(function, empty.model)
    method = Method(empty.model, "run_part")
    weights = empty.weights | dict.fromkeys(empty.missing, ArrayWeight(0))
    with stand_ins(empty.model):
        return capture(Call(method, method.bind(inputs, {})), inputs, shapes, weights, sums)


def result_shapes(empty: EmptyModel, function: Function, inputs: Arrays) -> dict[str, tuple[int, ...]]:
    """The shapes of the results of `function` for these inputs."""
    export = trace(empty, function, inputs, {}).export
    layouts = (export.graph.declared[y.name].layout for y in export.graph.outputs)
    return {name: layout.sizes for name, layout in zip(export.output_names, layouts, strict=True) if layout}
