"""A decoder that generates text. One graph serves the prompt and each later token, with its state as tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from transformers.cache_utils import CacheLayerMixin, get_layer_types_and_kwargs

from converter.errors import UnsupportedModelError
from converter.ir.program import Arrays
from converter.options import Dims
from converter.samples.sizes import Sizes

from ...pytorch.capture.trace import TracedInterface
from ..empty_model import EmptyModel
from . import state
from .examples import BATCH, LENGTH, Inputs
from .inputs import text_example
from .part import Function, Part, Run, Tensors, parameters_of, result_shapes
from .steps import decoding_steps

TOTAL = "total_sequence_length"
CAPTURED_PAST = 4
# Gives a decoder's inputs other than its state. It takes all the tokens and their mask, and how many of them are new.
Feed = Callable[[Any, Any, int], Arrays]


def text_decoder(empty: EmptyModel, inputs: Inputs) -> Part:
    model = empty.model

    def feed(ids: Any, mask: Any, new: int) -> Arrays:
        return {"input_ids": ids[:, -new:]} | mask_and_positions(model, mask, new)

    def samples(run: Run, past: state.Shapes) -> list[Arrays]:
        batch, single = inputs.given or inputs.examples[0], text_example(model.config, 1, 1, generates=True)
        return [
            *prompt_and_steps(run, decoder_step, feed, past, batch, confirm=True),
            *prompt_and_steps(run, decoder_step, feed, past, single, confirm=False),
        ]

    text = inputs.examples[0]
    example = feed(text["input_ids"], text["attention_mask"], text["input_ids"].shape[1] - CAPTURED_PAST)
    return decoder_part(empty, decoder_step, example, dict.fromkeys(example, (BATCH, LENGTH)), samples)


def mask_and_positions(model: Any, mask: Any, new: int) -> Arrays:
    positions = {"position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, -new:]}
    return {"attention_mask": mask} | (positions if "position_ids" in parameters_of(model) else {})


def decoder_step(model: Any, prepare: Callable[[Any], Any] = lambda cache: cache, /, **tensors: Any) -> Tensors:
    """`prepare` may change the cache before the model gets it."""
    plain = {name: x for name, x in tensors.items() if not state.is_past(name)}
    seen = plain["attention_mask"].shape[1] - plain["input_ids" if "input_ids" in plain else "inputs_embeds"].shape[1]
    cache = prepare(state.filled(state.empty_cache(model), tensors, seen=seen))
    if cache.layers and not any(isinstance(layer, CacheLayerMixin) for layer in cache.layers):
        plain["attention_mask"] = plain["attention_mask"][:, seen:]  # without attention, old tokens need no mask
    if window := _window_of_cache(model):
        mask = plain["attention_mask"]
        plain["attention_mask"] = mask * (torch.arange(mask.shape[1]) > seen - window)
    logits = model(**plain, **{state.cache_parameter(model): cache}, use_cache=True).logits
    return {"logits": logits} | state.presents(model, {"": cache})


def _window_of_cache(model: Any) -> int | None:
    """The sliding window of a model that does not mask old tokens, and relies on its cache to drop them."""
    kinds, settings = get_layer_types_and_kwargs(model.config.get_text_config(decoder=True))
    has_own_mask = hasattr(sys.modules[type(model.get_decoder()).__module__], "create_sliding_window_causal_mask")
    return settings[0]["sliding_window"] if set(kinds) == {"sliding_attention"} and not has_own_mask else None


def decoder_part(
    empty: EmptyModel,
    function: Function,
    example: Arrays,
    shapes: Mapping[str, Dims],
    samples: Callable[[Run, state.Shapes], list[Arrays]],
) -> Part:
    """`example` has the inputs other than the state, for a step after `CAPTURED_PAST` tokens."""
    mask = example["attention_mask"]
    past = state.as_past(result_shapes(empty, function, example | {"attention_mask": mask[:, CAPTURED_PAST:]}))
    if not past:
        raise state.without_cache(empty.model, "leaves its cache empty")
    dims = state.past_dims(past)
    grows = any(state.PAST_LENGTH in shape for shape in dims.values())
    no_past = {state.PAST_LENGTH: 0, TOTAL: mask.shape[1] - CAPTURED_PAST}
    return Part(
        function,
        {**shapes, "attention_mask": (BATCH, TOTAL), **dims},
        example | state.blank(past, len(mask), CAPTURED_PAST),
        lambda run, _: samples(run, past),
        lambda _, interface: require_every_step(interface, {LENGTH: 1, TOTAL: CAPTURED_PAST + 1}, no_past),
        sums={TOTAL: (state.PAST_LENGTH, LENGTH)} if grows else {},
    )


def require_every_step(interface: TracedInterface, *steps: Sizes) -> None:
    """A decoder is of no use if it was traced along a path that a single token, or the first step, does not take."""
    for condition in interface.assumed:
        outcomes = [condition.value_at(interface.sampled | sizes) for sizes in steps]
        rules_out_one = condition.text.endswith((" != 1", " > 1"))
        if False in outcomes or (None in outcomes and rules_out_one):
            raise UnsupportedModelError(
                f"the model generates in a way of its own: one graph would serve only steps with {condition.text}",
                "build one step in a Python function, and convert that: see docs/pytorch.md",
            )


def prompt_and_steps(
    run: Run, function: Function, feed: Feed, past: state.Shapes, prompt: Arrays, *, confirm: bool
) -> list[Arrays]:
    """The inputs for the prompt and for a few more tokens. `prompt` is what transformers' `generate` would take."""
    ids = prompt["input_ids"]
    mask = prompt.get("attention_mask", np.ones_like(ids))

    def after(chosen: Any) -> Arrays:
        return feed(np.hstack([ids, chosen]), np.hstack([mask, np.ones_like(chosen)]), 1)

    first = feed(ids, mask, ids.shape[1]) | state.blank(past, len(ids), 0)
    return decoding_steps(run, function, first, after, prompt if confirm else None)
