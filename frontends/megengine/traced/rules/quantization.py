"""Fake quantization in QAT modules, and quantized modules that have no weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.arithmetic import round_away_from_zero

from ...rules import elementwise, quantization
from ...rules.quantization import converted
from ..reader import Layer
from . import layers
from .table import rule

_ASYMMETRIC = 2  # a value of MegEngine's QuantMode
_RANGE_OBSERVERS = ("MinMaxObserver", "ExponentialMovingAverageObserver")


def _is_asymmetric(owner: Layer) -> bool:
    return bool(owner.mode.record.args[0] == _ASYMMETRIC)


def _observed(b: Builder, observer: Layer) -> tuple[Value, Value]:
    """The scale and the zero point that an observer gives."""
    if observer.get("qparams"):  # it stores the scale and zero point directly
        given = observer.qparams
        return given.scale, given.zero_point if _is_asymmetric(given) else b.const(0.0)
    if observer.kind.name.removeprefix("Sync") not in _RANGE_OBSERVERS:
        raise Refusal(
            f"its scale comes from a {observer.kind.name}, which is not supported",
            "fix the scales with reset_qconfig(model, passive_qconfig) before tracing",
        )
    if observer.enabled:
        raise Refusal("its observer is enabled, so its scale changes with each input", "call eval() before tracing")
    low = np.minimum(b.array(observer.min_val, "min_val"), 0)
    high = np.maximum(b.array(observer.max_val, "max_val"), 0)
    span = high - low if _is_asymmetric(observer) else 2 * np.maximum(-low, high)
    scale = b.const(np.maximum(span / (observer.qmax - observer.qmin), observer.scale_limit), DataType.FLOAT)
    if not _is_asymmetric(observer):
        return scale, b.const(0.0)
    return scale, b.Sub(observer.qmin, round_away_from_zero(b, b.Div(low, scale)))


@rule("M.qat.QATModule._apply_fakequant_with_observer")
def fake_quantized(b: Builder, owner: Any, target: Value, fake_quant: Layer | None, observer: Layer | None) -> Value:
    if fake_quant is None or not fake_quant.enabled:
        return target
    bounds = {"lowest": fake_quant.qmin, "highest": fake_quant.qmax}
    if fake_quant.kind.name == "TQT":
        return quantization.trained_threshold(b, target, fake_quant.scale, **bounds)
    if fake_quant.kind.name == "LSQ":
        step = b.Add(b.Abs(fake_quant.step_size), fake_quant.eps)
        return quantization.learned_step(b, target, step, fake_quant.zero_point, fake_quant.grad_scale, **bounds)
    return quantization.fake_quantize(b, target, *_observed(b, observer or fake_quant), **bounds)


@rule("Q.FakeQuantize", "Q.TQT", "Q.LSQ")
def fake_quantize_layer(b: Builder, layer: Layer, inp: Value, qparams: None = None) -> Value:
    return fake_quantized(b, None, inp, layer, None)


@rule("builtin.FakeQuant")
def fake_quantize(b: Builder, x: Value, scale: Value, zero_point: Value, *, qmin: int, qmax: int) -> Value:
    return quantization.fake_quantize(b, x, scale, zero_point, lowest=qmin, highest=qmax)


@rule("M.qat.QuantStub")
def fake_quantized_result(b: Builder, layer: Layer, y: Value) -> Value:
    return fake_quantized(b, layer, y, layer.act_fake_quant, layer.act_observer)


@rule("M.qat.Elemwise")
def qat_elemwise(b: Builder, layer: Layer, *operands: Value) -> Value:
    return fake_quantized_result(b, layer, layers.elemwise(b, layer, *operands))


@rule("M.qat.Concat")
def qat_concat(b: Builder, layer: Layer, inps: Sequence[Value], axis: int = 0) -> Value:
    return fake_quantized_result(b, layer, layers.concat(b, layer, inps, axis))


@rule("M.quantized.QuantStub")
def quantized_result(b: Builder, layer: Layer, y: Value) -> Value:
    return y if layer.output_dtype is None else converted(b, y, layer.output_dtype)


@rule("M.quantized.Elemwise")
def quantized_elemwise(b: Builder, layer: Layer, *operands: Value) -> Value:
    return quantized_result(b, layer, elementwise.elemwise_multi_type(b, *operands, mode=layer.method.upper()))


@rule("M.quantized.Concat")
def quantized_concat(b: Builder, layer: Layer, inps: Sequence[Value], axis: int = 0) -> Value:
    return quantized_result(b, layer, layers.concat(b, layer, inps, axis))
