"""Language models that see or hear: an encoder, the embedding of tokens, and a decoder.

The caller puts the encoder's features in place of the embeddings of the placeholder tokens. Whatever else the decoder
must know of a feature travels with it, in further channels that are zero for text. So every model is used alike.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import torch

from converter.ir.program import Arrays
from converter.options import Dims

from ..empty_model import EmptyModel
from . import state
from .decoder import (
    CAPTURED_PAST,
    TOTAL,
    decoder_part,
    decoder_step,
    mask_and_positions,
    prompt_and_steps,
)
from .examples import BATCH, LENGTH, Inputs
from .grid_positions import grid_positions, has_grid_positions
from .inputs import text_example
from .item_loop import looped
from .part import Part, Run, Tensors, parameters_of, result_shapes
from .single_pass import single_pass
from .splicing import Splicing, splicing_of

_PROMPT = "prompt_length"
_TEXT_LENGTH, _MEDIA_AT = 9, 5  # of the prompt that is verified


def multimodal_parts(empty: EmptyModel, medium: str, media: Inputs) -> dict[str, Part]:
    model, splicing = empty.model, splicing_of(empty.model, medium)
    has_grid = medium == "image" and has_grid_positions(model)
    encode, embed, step = (functools.partial(x, splicing) for x in (_encode, _embed, _decode))

    def for_embedding(ids: Any, mask: Any, new: int, prompt: Arrays) -> Arrays:
        grid = {name: prompt[name] for name in ("mm_token_type_ids", "image_grid_thw") if has_grid}
        return {"input_ids": ids[:, -new:]} | ({"attention_mask": mask} | grid if has_grid else {})

    def for_decoder(embedded: Arrays, mask: Any, new: int, prompt: Arrays) -> Arrays:
        prefix = {"token_type_ids": prompt["token_type_ids"]} if splicing.has_prefix else {}
        return {"inputs_embeds": embedded["inputs_embeds"]} | mask_and_positions(model, mask, new) | embedded | prefix

    def whole_prompt(run: Run) -> tuple[Arrays, Any]:
        """One row with an image or a sound, and one with text alone. Also gives the features."""
        (features,) = run(encode, media.examples[-1]).values()
        return _prompt(model, splicing, len(features)) | media.examples[-1], features

    def embedding_samples(run: Run, _: object) -> list[Arrays]:
        prompt = whole_prompt(run)[0]
        ids, mask = prompt["input_ids"], prompt["attention_mask"]
        later = np.pad(mask, ((0, 0), (0, 2)), constant_values=1)
        return [for_embedding(ids, mask, ids.shape[1], prompt), for_embedding(ids, later, 1, prompt)]

    def decoder_samples(run: Run, past: state.Shapes) -> list[Arrays]:
        prompt, features = whole_prompt(run)

        def feed(ids: Any, mask: Any, new: int) -> Arrays:
            embedded = run(embed, for_embedding(ids, mask, new, prompt))
            if new > 1:
                embedded["inputs_embeds"][ids == splicing.token] = features
            return for_decoder(embedded, mask, new, prompt)

        return prompt_and_steps(run, step, feed, past, prompt, confirm=True)

    text = _prompt(model, splicing, 0) | {"image_grid_thw": np.full((2, 3), 4)}
    text |= dict.fromkeys(("mm_token_type_ids", "token_type_ids"), np.zeros((2, CAPTURED_PAST - 1), np.int64))
    ids, mask, new = text["input_ids"], text["attention_mask"], _TEXT_LENGTH - CAPTURED_PAST
    example = for_embedding(ids, mask, new, text)
    embedded = {name: np.zeros(shape, np.float32) for name, shape in result_shapes(empty, embed, example).items()}
    embedded |= {"position_ids": np.zeros((3, 2, new), np.int64)} if has_grid else {}
    first = for_decoder(embedded, mask, new, text)
    return {
        "vision_encoder" if medium == "image" else "audio_encoder": _encoder(single_pass(encode, media), media),
        "embed_tokens": Part(embed, _shapes(example), example, embedding_samples),
        "decoder_model_merged": decoder_part(empty, step, first, _shapes(first), decoder_samples),
    }


def _shapes(example: Arrays) -> dict[str, Dims]:
    special: dict[str, Dims] = {"attention_mask": (BATCH, TOTAL), "image_grid_thw": ("images", 3)}
    special |= dict.fromkeys(("mm_token_type_ids", "token_type_ids"), (BATCH, _PROMPT))
    if example.get("position_ids", np.zeros(())).ndim == 3:
        special["position_ids"] = (3, BATCH, LENGTH)
    return {name: special.get(name, (BATCH, LENGTH, *x.shape[2:])) for name, x in example.items()}


def _prompt(model: Any, splicing: Splicing, placeholders: int) -> Arrays:
    """As the model's processor would give it."""
    prompt = text_example(model.config, 2, _TEXT_LENGTH + placeholders, generates=True)
    prompt["input_ids"][0, _MEDIA_AT : _MEDIA_AT + placeholders] = splicing.token
    types = (prompt["input_ids"] == splicing.token).astype(np.int64)
    names = {"mm_token_type_ids", "token_type_ids"} & parameters_of(model).keys()
    return prompt | dict.fromkeys(sorted(names), types * (not splicing.has_prefix))


def _encoder(batched: Part, media: Inputs) -> Part:
    """An encoder that is told the size of each image nearly always loops over them."""
    loop = looped(batched, media)
    has_sizes = any(x.dtype.kind == "i" and "mask" not in name for name, x in batched.example.items())
    return loop if loop and has_sizes else dataclasses.replace(batched, otherwise=loop)


def _encode(splicing: Splicing, model: Any, **media: Any) -> Tensors:
    features = splicing.features(model, media)
    if "pixel_attention_mask" in media and media["pixel_values"].dim() == 5:
        # If all its images are padding, the model encodes one all the same. No placeholder stands for it.
        features = features[(media["pixel_values"] != 0).any().expand(features.shape[0])]
    return {f"{splicing.medium}_features": features}


def _embed(splicing: Splicing, model: Any, input_ids: Any, **grid: Any) -> Tensors:
    embedded = splicing.embeddings(model, input_ids)
    if grid:
        mask = grid["attention_mask"]
        positions = grid_positions(model, mask, grid["mm_token_type_ids"], grid["image_grid_thw"])
        embedded["position_ids"] = positions[
            :, :, torch.arange(input_ids.shape[1]) + mask.shape[1] - input_ids.shape[1]
        ]
    return embedded


def _decode(splicing: Splicing, model: Any, inputs_embeds: Any, **tensors: Any) -> Tensors:
    with splicing.unpacked(model, inputs_embeds, tensors["attention_mask"].shape[1]) as arguments:
        return decoder_step(model, splicing.prepare_cache, **arguments, **tensors)
