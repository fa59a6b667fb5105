"""Models that generate text. The graph is one decoder step, with its cache as tensors named as Optimum names them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx_ir import DataType
from transformers import DynamicCache, EncoderDecoderCache
from transformers.cache_utils import DynamicLayer, get_layer_types_and_kwargs
from transformers.modeling_outputs import BaseModelOutput

from converter.errors import UnsupportedModelError
from converter.ir.program import MAIN, Arrays
from converter.options import Dims
from converter.samples.generate import random_array
from frontends.huggingface.empty_model import EmptyModel
from frontends.huggingface.tasks.inputs import BATCH, LENGTH, Inputs, parameters_of
from frontends.huggingface.tasks.merged_decoder import FLAG, PAST, PRESENT, merge_first_step
from frontends.huggingface.tasks.part import Function, Part, Run, Tensors, result_shapes
from frontends.huggingface.tasks.single_pass import single_pass

_CACHED_STEPS = 3
_PAST_LENGTH, _CAPTURED_PAST = "past_sequence_length", 4
_TOTAL = "total_sequence_length"
_KEYS_AND_VALUES = {"full_attention", "sliding_attention", "chunked_attention"}


def generation_parts(empty: EmptyModel, inputs: Inputs) -> dict[str, Part]:
    model = empty.model
    kinds = set(get_layer_types_and_kwargs(model.config.get_text_config(decoder=True))[0]) - _KEYS_AND_VALUES
    if kinds or _cache_parameter(model) not in parameters_of(model):
        raise UnsupportedModelError(
            f"{type(model).__name__} keeps state other than keys and values between tokens"
            + (f" ({', '.join(sorted(kinds))})" if kinds else ""),
            "--task feature-extraction converts it without a cache",
        )
    return _encoder_and_decoder(empty, inputs) if model.config.is_encoder_decoder else {MAIN: _decoder(empty, inputs)}


def _cache_parameter(model: Any) -> str:
    """The name of the model's cache parameter. Custom model code may use `past_key_values` in place of `cache`."""
    return "cache" if "cache" in parameters_of(model) else PAST


def _cache(tensors: Mapping[str, Any], side: str = "") -> Any:
    """Build a cache from the input tensors. Every layer keeps all its tokens; the mask applies any sliding window."""
    cache = DynamicCache()
    while (stem := f"{PAST}.{len(cache.layers)}{side}") + ".key" in tensors:
        layer = DynamicLayer()
        layer.keys, layer.values = tensors[f"{stem}.key"], tensors[f"{stem}.value"]
        layer.device, layer.is_initialized = layer.keys.device, True
        cache.layers.append(layer)
    return cache


def _presents(caches: Mapping[str, Any]) -> Tensors:
    return {
        f"{PRESENT}.{number}{side}.{name}": x
        for number, layers in enumerate(zip(*(cache.layers for cache in caches.values()), strict=True))
        for side, layer in zip(caches, layers, strict=True)
        for name, x in (("key", layer.keys), ("value", layer.values))
    }


def _as_past(presents: Mapping[str, Any]) -> dict[str, Any]:
    return {PAST + name.removeprefix(PRESENT): x for name, x in presents.items() if name.startswith(PRESENT)}


def _blank(past: Mapping[str, tuple[int, ...]], rows: int, length: int) -> Arrays:
    return {name: np.zeros((rows, heads, length, size), np.float32) for name, (_, heads, _, size) in past.items()}


def _past_dims(past: Mapping[str, tuple[int, ...]], length: str) -> dict[str, Dims]:
    return {name: (BATCH, heads, length, size) for name, (_, heads, _, size) in past.items()}


def _steps(run: Run, function: Function, first: Arrays, advance: Callable[[Arrays], Arrays]) -> list[Arrays]:
    """The inputs of a few steps of greedy decoding. `advance` updates the inputs other than the token and cache."""
    steps = [first]
    for _ in range(_CACHED_STEPS):
        answers = run(function, steps[-1])
        token = answers["logits"][:, -1:].argmax(-1)
        steps.append(steps[-1] | _as_past(answers) | {"input_ids": token} | advance(steps[-1]))
    return steps


def _decoder_step(model: Any, **tensors: Any) -> Tensors:
    cache = _cache(tensors)
    plain = {name: x for name, x in tensors.items() if not name.startswith(PAST)}
    logits = model(**plain, **{_cache_parameter(model): cache}, use_cache=True).logits
    return {"logits": logits} | _presents({"": cache})


def _decoder(empty: EmptyModel, inputs: Inputs) -> Part:
    takes_positions = "position_ids" in parameters_of(empty.model)

    def context(mask: Any, new: int) -> Arrays:
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -new:]
        return {"attention_mask": mask} | ({"position_ids": positions} if takes_positions else {})

    def prompt(text: Arrays, cached: int = 0) -> Arrays:
        ids = text["input_ids"]
        mask = np.pad(text.get("attention_mask", np.ones_like(ids)), ((0, 0), (cached, 0)), constant_values=1)
        return {"input_ids": ids} | context(mask, ids.shape[1])

    def advance(step: Arrays) -> Arrays:
        return context(np.pad(step["attention_mask"], ((0, 0), (0, 1)), constant_values=1), 1)

    def samples(run: Run, _: object) -> list[Arrays]:
        batch, single_row = inputs.given or inputs.example(pad_left=True), inputs.example({BATCH: 1, LENGTH: 1})
        firsts = [prompt(text) | _blank(past, len(text["input_ids"]), 0) for text in (batch, single_row)]
        return [step for first in firsts for step in _steps(run, _decoder_step, first, advance)]

    text = inputs.example()
    past = _as_past(result_shapes(empty, _decoder_step, prompt(text)))
    example = prompt(text, _CAPTURED_PAST)
    shapes: dict[str, Dims] = dict.fromkeys(example, (BATCH, LENGTH))
    shapes |= {"attention_mask": (BATCH, _TOTAL)} | _past_dims(past, _PAST_LENGTH)
    return Part(
        _decoder_step,
        shapes,
        example | _blank(past, inputs.sizes[BATCH], _CAPTURED_PAST),
        samples,
        sums={_TOTAL: (_PAST_LENGTH, LENGTH)},
    )


def _cross_attention_step(model: Any, input_ids: Any, encoder_hidden_states: Any, **tensors: Any) -> Tensors:
    """A step of a decoder that attends to an encoder."""
    past = tensors if tensors.get(FLAG, True) else {}
    caches = {side: _cache(past, side) for side in (".decoder", ".encoder")}
    logits = model(
        decoder_input_ids=input_ids,
        encoder_outputs=BaseModelOutput(encoder_hidden_states),
        attention_mask=tensors.get("encoder_attention_mask"),
        **{_cache_parameter(model): EncoderDecoderCache(*caches.values())},
        use_cache=True,
    ).logits
    return {"logits": logits} | _presents(caches)


def _encoder_and_decoder(empty: EmptyModel, inputs: Inputs) -> dict[str, Part]:
    encoder = single_pass(inputs, ["last_hidden_state"])
    vocabulary = empty.model.config.get_text_config(decoder=True).vocab_size

    def prompt(source: Arrays, states: Any, length: int) -> Arrays:
        mask = {"encoder_attention_mask": source["attention_mask"]} if "attention_mask" in source else {}
        ids = random_array(np.random.default_rng(0), DataType.INT64, (len(states), length), (0, vocabulary - 1))
        return mask | {"input_ids": ids, "encoder_hidden_states": states}

    def samples(run: Run, _: object) -> list[Arrays]:
        steps = []
        # At the first step, some runtimes pass an empty cache and others one dummy token. Test both.
        single_row = inputs.example(inputs.sizes | {BATCH: 1})
        for source, length, filler in ((inputs.given or inputs.example(), 3, 0), (single_row, 1, 1)):
            states = run(encoder.function, source)["last_hidden_state"]
            first = prompt(source, states, length) | _blank(past, len(states), filler) | {FLAG: np.array([False])}
            steps += _steps(run, _cross_attention_step, first, lambda _: {FLAG: np.array([True])})
        return steps

    rows, _, width = shape = result_shapes(empty, encoder.function, encoder.example)["last_hidden_state"]
    example = prompt(encoder.example, np.zeros(shape, np.float32), 3)
    past = _as_past(result_shapes(empty, _cross_attention_step, example))
    own = {name: shape for name, shape in past.items() if ".decoder." in name}
    dims: dict[str, Dims] = {
        "encoder_attention_mask": (BATCH, "encoder_sequence_length"),
        "input_ids": (BATCH, "decoder_sequence_length"),
        "encoder_hidden_states": (BATCH, "encoder_sequence_length", width),
    }
    shapes = {name: dims[name] for name in example} | _past_dims(own, _PAST_LENGTH)
    cached = _past_dims(past, "past_encoder_sequence_length") | _past_dims(own, "past_decoder_sequence_length")
    finish = functools.partial(merge_first_step, cached)
    decoder = Part(_cross_attention_step, shapes, example | _blank(own, rows, _CAPTURED_PAST), samples, finish)
    return {"encoder_model": encoder, "decoder_model_merged": decoder}
