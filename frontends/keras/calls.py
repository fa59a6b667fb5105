"""Lowers the calls of a model's layers, and carries masks from one to the next as Keras does."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal, UnreadableModelError, is_ours
from converter.ir.builder import Builder, Skipped, Value

from ..common.checks import expect
from ..common.order import needed_in_order
from . import versions
from .arguments import check_arguments
from .model import MODELS, Call, Graph, Layer, Port, element_type, leaves, map_leaves
from .table import KEEP_MASK, KEEP_TYPE, Tensor, rule

_HALVES = {"mixed_float16": DataType.FLOAT16, "mixed_bfloat16": DataType.BFLOAT16, "bfloat16": DataType.BFLOAT16}
_TRAINED_DIFFERENTLY = re.compile(
    r"Rand.*|.*(Dropout|Noise|BatchNorm).*|.*Mix.*|Mosaic|Equalization|Solarization|MaxNumBoundingBoxes|StochasticDepth"
    r"|SpectralNormalization|Quantize.*"
)
_DROP_MASK_IN_KERAS_2 = ("Identity", "Normalization", "Rescaling")


def lower_graph(b: Builder, graph: Graph, given: Mapping[Port, Tensor], wanted: Any, scope: str | None = "") -> Any:
    """Lower the calls that the `wanted` ports need, and return their tensors in the same nested structure.

    Results are recorded for verification under `scope`, unless it is `None`.
    """
    tensors = dict(given)

    def tensor_at(port: Any) -> Any:
        if isinstance(port, Port) and port not in tensors:
            if b.problems:
                raise Skipped
            raise UnreadableModelError(f"the model reads a missing result of '{port.layer}'", "save the model again")
        return tensors[port] if isinstance(port, Port) else port

    for name, number in calls_needed(graph, given, wanted):
        layer, call = graph.layers[name], graph.calls[name, number]
        # The reference identifies results by layer name, so a layer that is called more than once is not recorded.
        path = None if scope is None or (name, 1) in graph.calls else scope + name
        with b.lowering(layer.kind, (scope or "") + name):
            require_rule(layer)
            args, kwargs = map_leaves(tensor_at, [call.args, call.kwargs])
            for index, result in enumerate(leaves(call_layer(b, layer, args, kwargs, path))):
                tensors.setdefault(Port(name, number, index), result)
                if path and not result.half:
                    b.record(result.value, f"{path}:{index}" if index else path)
    if not b.origins:  # in the outermost model, report all problems found so far
        b.check()
    return map_leaves(tensor_at, wanted)


def calls_needed(graph: Graph, given: Mapping[Port, object], wanted: Any) -> list[tuple[str, int]]:
    """The calls that `wanted` needs, in Keras's own order.

    The order matters, since a call can remove a mask that a later call would read.
    """

    def producers(nested: Any) -> list[tuple[str, int]]:
        ports = (port for port in leaves(nested) if isinstance(port, Port) and port not in given)
        return [key for port in ports if (key := (port.layer, port.call)) in graph.calls]

    def needs(key: tuple[str, int]) -> list[tuple[str, int]]:
        return producers([graph.calls[key].args, graph.calls[key].kwargs])

    needed = set(needed_in_order(producers(wanted), needs))
    return needed_in_order((key for key in graph.calls if key in needed), needs)


def is_built_in(layer: Layer) -> bool:
    """Whether this is one of Keras's own layers, and we convert it without a plugin."""
    known = layer.kind in (*MODELS, "InputLayer") or (layer.kind in rule and not _has_plugin(layer))
    return known and not layer.custom


def _has_plugin(layer: Layer) -> bool:
    return layer.kind in rule and not is_ours(rule.rules[layer.kind].__module__)


def require_rule(layer: Layer) -> None:
    if layer.graph or is_built_in(layer) or _has_plugin(layer):
        return
    export = "export a SavedModel with model.export() and convert that"
    if layer.kind == "Lambda":
        raise Refusal("a Lambda layer is Python code, which is never run", f"{export}, or use built-in layers")
    if layer.custom:
        raise Refusal(
            f"'{layer.kind.rpartition('.')[2]}' is custom code, and the file holds only its name",
            f"{export}, or add a rule with --plugin FILE.py",
        )
    raise Refusal(f"no rule for '{layer.kind}'", f"{export}, or add a rule with --plugin FILE.py")


def call_layer(
    b: Builder, layer: Layer, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None, path: str | None = None
) -> Any:
    """Call a layer on arguments that hold `Tensor`s. Returns a `Tensor`, or several in a list or a dictionary."""
    require_rule(layer)
    kwargs = {name: value for name, value in (kwargs or {}).items() if not _is_empty_argument(name, value)}
    training = bool(kwargs.pop("training", None)) and not (3,) < layer.version < versions.SAVED_TRAINING_COUNTS
    if "_from_" in layer.policy:
        raise Refusal(f"it is quantized ({layer.policy})", "convert the float model, with --quantize")
    if not args:
        args = [kwargs.pop(name) for name in ("inputs", "sequences") if name in kwargs]
    if layer.graph:
        (nested,) = args
        graph = _in_training(layer.graph) if training else layer.graph
        return _call_model(b, graph, nested, kwargs.get("mask"), path and f"{path}/")
    if is_built_in(layer):
        check_arguments(layer, args, kwargs)
    function = rule.rules[layer.kind]
    if training and "training" in _parameters(function):
        kwargs["training"] = True
    elif training and any(map(_differs_in_training, layer.walk())):
        raise Refusal("it is called with training=True", "rebuild the model without that argument, and save it again")
    inputs = [x for x in leaves([list(args), kwargs]) if isinstance(x, Tensor)]
    arguments = dict(zip(_parameters(function)[1 if layer.is_operation else 2 :], args, strict=False)) | kwargs
    kwargs = _implicit_masks(function, arguments, layer.dialect) | kwargs
    casts = not layer.is_operation and function not in KEEP_TYPE

    def value_of(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        return b.cast(x.value, layer.dtype) if casts and b.dtype(x.value).is_floating_point() else x.value

    values, settings = map_leaves(value_of, [list(args), kwargs])
    results = rule.apply(layer.kind, b, values if layer.is_operation else [layer, *values], layer.settings | settings)
    masked = _masked_count(layer) if function in KEEP_MASK else 0
    if masked and results is inputs[0].value and _half_type(layer, inputs, results) == inputs[0].half:
        return inputs[0]  # return the same object, so that removing the input's mask also removes the result's
    results = map_leaves(lambda result: result if isinstance(result, Tensor) else Tensor(b.const(result)), results)
    for position, result in enumerate(leaves(results)):
        result.half = _half_type(layer, inputs, result.value)
        if position < masked:
            result.mask = next(leaves(settings.get("mask"))) or inputs[0].mask
        if (3,) < layer.version < versions.LISTS_KEEP_MASKS and any(isinstance(x, list) for x in args[:1]):
            result.mask = None
    # Later layers lose these masks too.
    if layer.kind == "MultiHeadAttention" and layer.version >= versions.HEADS_STRIP_MASKS:
        for x in inputs:
            x.mask = None
    return results


def _in_training(graph: Graph) -> Graph:
    """A nested model passes `training=True` on to each call that does not say otherwise."""
    calls = {
        key: call if call.kwargs.get("training") is False else Call(call.args, call.kwargs | {"training": True})
        for key, call in graph.calls.items()
    }
    return dataclasses.replace(graph, calls=calls)


def _differs_in_training(layer: Layer) -> bool:
    drops = any(value for name, value in layer.settings.items() if name.endswith("dropout"))
    return drops or layer.custom or _has_plugin(layer) or bool(_TRAINED_DIFFERENTLY.fullmatch(layer.kind))


def _masked_count(layer: Layer) -> int:
    """For a rule marked `keeps_mask`: how many of the layer's results get the input's mask."""
    recurrent = layer.settings["layer"] if layer.kind == "Bidirectional" else layer
    if "return_sequences" not in recurrent.settings:
        return int(layer.dialect == 3 or layer.kind not in _DROP_MASK_IN_KERAS_2)
    if layer.version >= versions.TIME_DROPS_MASKS or not recurrent.settings["return_sequences"]:
        return 0
    return 2 if layer.settings.get("merge_mode", "") is None else 1


def _call_model(b: Builder, graph: Graph, inputs: Any, masks: Any, scope: str | None) -> Any:
    ports = list(leaves(graph.inputs))
    keys = sorted(graph.inputs) if isinstance(graph.inputs, dict) else [port.layer for port in ports]
    if isinstance(inputs, dict) and inputs.keys() >= set(keys):
        inputs = [inputs[key] for key in keys]
    given = {}
    for port, x, mask in zip(ports, leaves(inputs), leaves(masks or [None] * len(ports)), strict=True):
        x = x if isinstance(x, Tensor) else Tensor(b.const(expect(x, np.ndarray | int | float, "a model's input")))
        value = _adapt_to_input_layer(b, x.value, graph.layers[port.layer].settings)
        given[port] = x if value is x.value and mask is None else Tensor(value, mask.value if mask else x.mask)
    return lower_graph(b, graph, given, graph.outputs, scope)


def _adapt_to_input_layer(b: Builder, x: Value, stated: Mapping[str, Any]) -> Value:
    """Adapt an input as a Keras model does: cast it, and add or drop a last axis of size 1 to match the InputLayer."""
    shape = stated["shape"]
    if shape is None:
        return x
    if b.rank(x) == len(shape) + 1 and b.dims(x)[-1] == 1:
        x = b.Squeeze(x, [-1])
    elif b.rank(x) == len(shape) - 1 and shape[-1] == 1:
        x = b.Unsqueeze(x, [-1])
    return b.cast(x, element_type(stated["dtype"]))


def _is_empty_argument(name: str, value: Any) -> bool:
    return name.endswith(("mask", "constants")) and all(item is None for item in leaves(value))


@functools.cache
def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def _implicit_masks(function: Callable[..., Any], arguments: Mapping[str, Any], dialect: int) -> dict[str, Any]:
    masks = {f"{name}_mask": value for name, value in arguments.items()}
    tensors = [value for value in arguments.values() if any(isinstance(x, Tensor) for x in leaves(value))]
    # Keras 3 passes `mask` only if there is exactly one tensor argument, so a recurrent layer with initial states gets
    # no mask.
    masks["mask"] = tensors[0] if len(tensors) == 1 or (tensors and dialect == 2) else None
    return {
        name: map_leaves(lambda x: x.mask if isinstance(x, Tensor) else None, value)
        for name, value in masks.items()
        if name in _parameters(function) and name not in arguments
    }


def _half_type(layer: Layer, inputs: Sequence[Tensor], result: Value) -> DataType | None:
    if result.dtype != DataType.FLOAT or layer.kind in ("ops.Cast", "tf.cast"):
        return None
    return next((x.half for x in inputs if x.half), None) if layer.is_operation else _HALVES.get(layer.policy)


def activate(b: Builder, activation: Layer | None, x: Value) -> Value:
    """Apply a layer's `activation` setting."""
    result: Tensor = Tensor(x) if activation is None else call_layer(b, activation, [Tensor(x)])
    return result.value
