"""Dense layers, embeddings, and the layers that do nothing at inference."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import computed
from converter.ops.indices import require_not_negative

from ..calls import activate, call_layer
from ..model import Layer, element_type
from ..table import Tensor, keeps_mask, keeps_type, rule
from .reductions import reduce_any


def biased(b: Builder, x: Value, bias: Value | None) -> Value:
    return x if bias is None else b.Add(x, bias)


@rule("Dense")
@keeps_mask
def dense(
    b: Builder,
    layer: Layer,
    x: Value,
    *,
    units: int,
    activation: Layer,
    use_bias: bool,
    quantization_config: None = None,
) -> Value:
    kernel, bias = layer.variables(b, kernel=True, bias=use_bias)
    if b.dims(kernel)[1:] != (units,):
        raise Refusal(f"its kernel has the shape {list(b.dims(kernel))}, which does not give {units} units")
    return activate(b, activation, biased(b, b.MatMul(b.cast(x, layer.dtype), kernel), bias))


@rule("TernaryDense")
@keeps_mask
def ternary_dense(
    b: Builder, layer: Layer, x: Value, *, units: int, threshold: float | None, activation: Layer, use_bias: bool
) -> Value:
    def ternary(kernel: Any) -> Any:
        mean = np.abs(kernel).mean(dtype=np.float32)
        cut, scale = (mean / 2, mean) if threshold is None else (threshold, 1)
        return np.sign(kernel) * (np.abs(kernel) > cut) * scale

    _, bias = layer.variables(b, kernel=True, bias=use_bias)
    kernel = computed(layer.dtype, layer.weights[0].dims, ternary, layer.weights[0])
    return activate(b, activation, biased(b, b.MatMul(x, kernel), bias))


@rule("EinsumDense")
def einsum_dense(
    b: Builder,
    layer: Layer,
    x: Value,
    *,
    equation: str,
    output_shape: object,
    activation: Layer,
    bias_axes: str | None,
    quantization_config: None = None,
) -> Value:
    kernel, bias = layer.variables(b, kernel=True, bias=bias_axes)
    return activate(b, activation, biased(b, b.Einsum(x, kernel, equation=equation), bias))


def _looked_up(b: Builder, layer: Layer, table: Value, ids: Value, mask_zero: bool) -> Tensor:
    indices = ids if b.dtype(ids) == DataType.INT64 else b.cast(ids, DataType.INT32)
    if layer.dialect == 2:  # Keras 3 counts a negative id from the end, as ONNX does
        require_not_negative(b, indices, f"no negative id at '{layer.name}'")
    return Tensor(b.Gather(table, indices, axis=0), b.Not(b.Equal(ids, 0)) if mask_zero else None)


@rule("Embedding")
@keeps_type
def embedding(
    b: Builder,
    layer: Layer,
    ids: Value,
    *,
    input_dim: int,
    output_dim: int,
    mask_zero: bool,
    input_length: int | None = None,
    quantization_config: None = None,
) -> Tensor:
    (table,) = layer.variables(b, embeddings=True)
    return _looked_up(b, layer, table, ids, mask_zero)


@rule("ReversibleEmbedding")
@keeps_type
def reversible_embedding(
    b: Builder,
    layer: Layer,
    x: Value,
    reverse: bool = False,
    *,
    input_dim: int,
    output_dim: int,
    mask_zero: bool,
    tie_weights: bool,
    reverse_dtype: str | None = None,
    logit_soft_cap: float | None = None,
    quantization_config: None = None,
) -> Value | Tensor:
    table, kernel = layer.variables(b, embeddings=True, reverse_embeddings=not tie_weights)
    if not reverse:
        return _looked_up(b, layer, table, x, mask_zero)
    dtype = element_type(reverse_dtype) if reverse_dtype else layer.dtype
    rows = b.Flatten(b.cast(x, dtype), axis=-1)
    logits = b.Gemm(rows, b.cast(table if tie_weights else kernel, dtype), transB=tie_weights)
    logits = b.Reshape(logits, [*b.shape(x)[:-1], input_dim])
    return b.Mul(b.Tanh(b.Div(logits, logit_soft_cap)), logit_soft_cap) if logit_soft_cap else logits


@rule("Masking")
def masking(b: Builder, layer: Layer, x: Value, *, mask_value: float) -> Tensor:
    mask = reduce_any(b, b.Not(b.Equal(x, mask_value)), -1)
    return Tensor(b.Where(b.Unsqueeze(mask, [-1]), x, 0), mask)


@rule("Identity", "AlphaDropout", "ActivityRegularization")
@keeps_mask
def inactive(b: Builder, layer: Layer, x: Value, **for_training: object) -> Value:
    return x


# The layers that models of keras.applications define for themselves.


@rule("StochasticDepth")
def stochastic_depth(b: Builder, layer: Layer, x: Value, *, drop_path_rate: float) -> Value:
    return x


@rule("LayerScale")
def layer_scale(b: Builder, layer: Layer, x: Value, *, init_values: float, projection_dim: int) -> Value:
    return b.Mul(x, *layer.variables(b, gamma=True))


@rule("CustomScaleLayer")
def scaled_residual(b: Builder, layer: Layer, inputs: list[Value], *, scale: float) -> Value:
    x, residual = inputs
    return b.Add(x, b.Mul(residual, scale))


@rule("Pipeline")
def pipeline(b: Builder, layer: Layer, x: Value, mask: Value | None, *, layers: list[Layer]) -> Any:
    return functools.reduce(lambda y, step: call_layer(b, step, [y]), layers, Tensor(x, mask))
