"""An encoder, and a decoder that attends to its states."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from converter.ir.program import Arrays
from converter.options import Dims

from ...pytorch.capture.trace import TracedInterface
from ...pytorch.graph.nodes import Export
from ..empty_model import EmptyModel
from . import state
from .decoder import CAPTURED_PAST, require_every_step
from .examples import BATCH, Inputs
from .merged_decoder import FLAG, merge_first_step
from .part import Part, Run, Tensors, result_shapes, taken_by
from .single_pass import single_pass
from .steps import decoding_steps

_ENCODER_LENGTH = "encoder_sequence_length"


def encoder_and_decoder(empty: EmptyModel, inputs: Inputs, *, with_attentions: bool) -> dict[str, Part]:
    encoder, step = single_pass(_encode, inputs), functools.partial(_step, inputs.shapes, with_attentions)
    vocabulary = empty.model.config.get_text_config(decoder=True).vocab_size

    def prompt(source: Arrays, states: Any, length: int) -> Arrays:
        mask = {"encoder_attention_mask": source["attention_mask"]} if "attention_mask" in source else {}
        ids = np.random.default_rng(0).integers(vocabulary // 2, vocabulary, (1, length)).repeat(len(states), 0)
        return mask | {"input_ids": ids, "encoder_hidden_states": states}

    def after(chosen: Any) -> Arrays:
        return {"input_ids": chosen[:, -1:], FLAG: np.array([True])}

    def samples(run: Run, _: object) -> list[Arrays]:
        steps = []
        # At the first step, some runtimes pass an empty cache and others one dummy token. Test both.
        for source, length, filler in ((inputs.given or inputs.examples[0], 3, 0), (inputs.examples[-1], 1, 1)):
            states = run(_encode, source)["last_hidden_state"]
            first = prompt(source, states, length) | state.blank(past, len(states), filler) | {FLAG: np.array([False])}
            whole = None if filler else source | {"decoder_input_ids": first["input_ids"]}
            steps += decoding_steps(run, step, first, after, whole)
        return steps

    rows, length, *width = shape = result_shapes(empty, _encode, encoder.example)["last_hidden_state"]
    example = prompt(encoder.example, np.zeros(shape, np.float32), 3)
    past = state.as_past(result_shapes(empty, step, example))
    own = {name: shape for name, shape in past.items() if ".decoder." in name}
    # The mask of a sound has its length before the encoder shortens it.
    is_shortened = example.get("encoder_attention_mask", example["encoder_hidden_states"]).shape[1] != length
    dims: dict[str, Dims] = {
        "encoder_attention_mask": (BATCH, "encoder_input_length" if is_shortened else _ENCODER_LENGTH),
        "input_ids": (BATCH, "decoder_sequence_length"),
        "encoder_hidden_states": (BATCH, _ENCODER_LENGTH, *width),
    }
    shapes = {name: dims[name] for name in example} | state.past_dims(own)
    cached = state.past_dims(past, f"past_{_ENCODER_LENGTH}") | state.past_dims(own, "past_decoder_sequence_length")

    def finish(export: Export, interface: TracedInterface) -> None:
        require_every_step(interface, {"decoder_sequence_length": 1}, {state.PAST_LENGTH: 0})
        merge_first_step(cached, export, interface)

    decoder = Part(step, shapes, example | state.blank(own, rows, CAPTURED_PAST), samples, finish)
    return {"encoder_model": encoder, "decoder_model_merged": decoder}


def _encode(model: Any, **tensors: Any) -> Tensors:
    return {"last_hidden_state": model.get_encoder()(**tensors)[0]}


def _shortened_mask(shapes: Mapping[str, Dims], model: Any, mask: Any) -> Any:
    """The mask that an encoder gives with its states. The rest of what it computes here is dropped from the graph."""
    if mask is None:
        return None
    sizes = dict(zip(shapes["attention_mask"], mask.shape, strict=True))
    blanks = {name: torch.zeros([sizes.get(size, size) for size in shape]) for name, shape in shapes.items()}
    return model.get_encoder()(**blanks | {"attention_mask": mask}).attention_mask


def _step(
    shapes: Mapping[str, Dims],
    with_attentions: bool,
    model: Any,
    input_ids: Any,
    encoder_hidden_states: Any,
    **tensors: Any,
) -> Tensors:
    """`shapes` are those of the encoder's inputs."""
    mask = tensors.get("encoder_attention_mask")

    class EncoderOutputs(BaseModelOutput):  # type: ignore[misc]
        """Some models read further fields of their encoder's own class of outputs."""

        router_logits = router_probs = global_attentions = None
        attention_mask = property(lambda _: _shortened_mask(shapes, model, mask))

    past = tensors if tensors.get(FLAG, True) else {}
    caches = {side: state.filled(DynamicCache(), past, side) for side in (".decoder", ".encoder")}
    found = model(
        decoder_input_ids=input_ids,
        encoder_outputs=EncoderOutputs(encoder_hidden_states),
        **taken_by(model.forward, {"attention_mask": mask}),
        **{state.cache_parameter(model): EncoderDecoderCache(*caches.values())},
        **{"output_attentions": True} if with_attentions else {},
        use_cache=True,
    )
    attentions = enumerate(found.cross_attentions if with_attentions else ())
    return (
        {"logits": found.logits} | state.presents(model, caches) | {f"cross_attentions.{n}": x for n, x in attentions}
    )
