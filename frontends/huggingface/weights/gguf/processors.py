"""Runs transformers' older GGUF mapping lazily. It has a processor for each architecture, which works on arrays."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType
from transformers import modeling_gguf_pytorch_utils as mapping

from converter.ir.weights import Array, Weight, computed

from .tensor import Tensor


def processed(model: Any, architecture: str, tensors: Mapping[str, Tensor]) -> tuple[dict[str, Weight], list[str]]:
    """The weights by the model's names, and the tensors that the mapping has no place for."""
    processor = mapping.TENSOR_PROCESSORS.get(architecture, mapping.TensorProcessor)(_settings(model.config))
    names = mapping.get_gguf_hf_weights_map(model, processor)

    def process(keys: Sequence[str], *arrays: Array) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for key, array in zip(keys, arrays, strict=True):  # a processor may also put results there itself
            done = processor.process(array, key, tensor_key_mapping=names, parsed_parameters={"tensors": results})
            if done.name in names:
                results[names[done.name]] = done.weights
        return results

    def result(name: str, keys: Sequence[str], *arrays: Array) -> Any:
        return process(keys, *arrays)[name]

    weights: dict[str, Weight] = {}
    sources: dict[str, list[str]] = {}
    unused = []
    for key, tensor in tensors.items():
        # A trial on row numbers tells the results' names and shapes, and whether the processor only moves rows.
        numbers = np.arange(tensor.dims[0], dtype=np.float32).reshape(-1, *[1] * (len(tensor.dims) - 1))
        with np.errstate(all="ignore"):
            trial = process([key], blank := np.broadcast_to(numbers, tensor.dims))
        unused += [] if trial else [key]
        for name, array in trial.items():
            keys = sources[name] = [*sources.get(name, ()), key]
            if array is blank:
                weights[name] = tensor.weight()
            elif (rows := _moved_rows(np.asarray(array), blank)) is not None:
                weights[name] = tensor.weight(rows)
            else:
                operands = (tensors[source].weight() for source in keys)
                weights[name] = computed(DataType.FLOAT, array.shape, functools.partial(result, name, keys), *operands)
    return weights, unused


def _settings(config: Any) -> dict[str, Any]:
    """The processors look for settings under both their common names and the architecture's own."""
    return {name: getattr(config, name) for name in config.attribute_map} | dict(config.to_dict())


def _moved_rows(result: Array, blank: Array) -> Array | None:
    if result.ndim != 2 or result.shape != blank.shape or not np.array_equal(result[:, 0], result[:, -1]):
        return None
    return result[:, 0].astype(np.int64) if np.array_equal(np.sort(result[:, 0]), blank[:, 0]) else None
