"""The layers that `tensorflow_model_optimization` puts into a model for quantization-aware training."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import Weight

from ...common.checks import expect
from ...tensorflow.rules.fake_quantization import fake_quantize
from ..calls import activate, call_layer
from ..model import QUANTIZING_WRAPPERS, Layer, map_leaves
from ..table import Tensor, rule

_DEFAULT_CONFIGS = re.compile(r"(Default[8N]Bit(Conv|ConvTranspose|Activation|Output)?|NoOp)QuantizeConfig")
_QUANTIZERS = ("AllValuesQuantizer", "LastValueQuantizer", "MovingAverageQuantizer")
_KERNELS: tuple[list[str], ...] = ([], ["kernel"], ["depthwise_kernel"])
# The activations whose argument is quantized, and those whose result is.
_BEFORE = ("softmax", "sigmoid", "tanh", "gelu")
_AFTER = ("linear", "relu", "swish", "gelu")
_EXPORT = "convert the live model, or export a SavedModel and convert that"


@rule("QuantizeLayer")
def quantize_input(b: Builder, layer: Layer, x: Value, *, quantizer: Layer | None) -> Value:
    if quantizer is None:
        return x
    if quantizer.kind not in _QUANTIZERS:
        raise Refusal(f"its quantizer '{quantizer.kind}' is not supported", _EXPORT)
    low, high, _ = layer.variables(b, min=True, max=True, optimizer_step=True)
    bits, narrow = expect(quantizer.settings["num_bits"], int, "'num_bits'"), quantizer.settings["narrow_range"]
    return fake_quantize(b, x, low, high, num_bits=bits, narrow_range=bool(narrow))


@rule(*QUANTIZING_WRAPPERS)
def quantized(
    b: Builder, wrapper: Layer, inputs: Any, training: bool = False, *, layer: Layer, quantize_config: Layer
) -> Value:
    """The wrapper's weights are its ranges: those of the kernel, then around the activation, then of the output."""
    config = quantize_config.settings
    if not _DEFAULT_CONFIGS.fullmatch(quantize_config.kind) or config.get("weight_attrs", []) not in _KERNELS:
        raise Refusal(f"its '{quantize_config.kind}' is custom code, and the file holds only its name", _EXPORT)
    if training:
        raise Refusal("it is called with training=True, and so changes its ranges at each call")
    ranges: Iterator[tuple[Weight, Weight]] = zip(wrapper.weights[::2], wrapper.weights[1::2], strict=True)

    def rounded(x: Value, role: str, bounds: tuple[Weight, Weight] | None = None) -> Value:
        low, high = map(b.const, bounds or next(ranges, ()))
        bits = expect(config.get(f"num_bits_{role}", 8), int, "a number of bits")
        return fake_quantize(b, x, low, high, num_bits=bits, narrow_range=role == "weight")

    if config.get("weight_attrs"):
        layer = layer.with_kernel(rounded(b.const(layer.weights[0], name=f"{layer.name}/kernel"), "weight"))
    activation = layer.settings.get("activation")
    if isinstance(activation, Layer) and activation.kind == "QuantizeAwareActivation":
        activation = expect(activation.settings["activation"], Layer, "'activation'")
    if isinstance(activation, Layer) and (config.get("activation_attrs") or activation.kind == "NoOpActivation"):
        layer = replace(layer, settings=layer.settings | {"activation": Layer("activations.linear", "", layer.version)})
    else:
        activation = None
    y: Value = expect(call_layer(b, layer, [map_leaves(Tensor, inputs)]), Tensor, "a quantized layer's result").value
    if activation is not None and activation.kind != "NoOpActivation":
        y = activate(b, activation, rounded(y, "activation") if activation.name in _BEFORE else y)
        y = rounded(y, "activation") if activation.name in _AFTER else y
    of_output = next(ranges, None)
    return y if of_output is None else rounded(y, "activation", of_output)
