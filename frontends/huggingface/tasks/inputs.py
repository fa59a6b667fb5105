"""Works out a model's inputs from its task, its preprocessor, its signature and its config."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from converter.errors import UnsupportedModelError
from converter.ir.program import Arrays
from converter.options import Dims, SourceOptions

from ...pytorch.samples import named_arrays
from .examples import BATCH, LENGTH, Inputs, noise
from .part import parameters_of
from .preprocessed import preprocessed
from .registry import Task

_TEXT_SIZES = ((2, 9), (1, 12), (1, 9))  # the rows and the length of each example
_SOUND_SIZES = ((2, 16000), (1, 24100), (1, 16000))
_MEDIA = {"input_ids": "text", "pixel_values": "image", "flattened_patches": "image", "pixel_values_videos": "video"}


def plan_inputs(
    model: Any, task: Task, preprocessor: Callable[[str], Any], tokenizer: Mapping[str, Any], options: SourceOptions
) -> Inputs:
    """`preprocessor` gives the one for `image` or `audio`, if there is one. `tokenizer` is the tokenizer's config."""
    reads = (task.reads or _made_for(model)).split()
    if reads == ["text"] and {"bbox", "pixel_values"} <= parameters_of(model).keys() and preprocessor("image"):
        reads.append("image")  # a picture of the page
    inputs = _text(model, task, tokenizer) if "text" in reads else Inputs({}, [{}, {}, {}])
    for medium in set(reads) - {"text"}:
        media = _media(model, task, medium, None if medium == "video" else preprocessor(medium))
        if inputs.shapes and (is_dual_encoder(model) or hasattr(model, "image_guided_detection")):
            inputs, media = inputs.renamed(BATCH, "text_batch_size"), media.renamed(BATCH, "image_batch_size")
        inputs |= media
    if given := named_arrays(options.sample, list(inputs.shapes)):
        inputs = replace(inputs, given={name: x.astype(inputs.examples[0][name].dtype) for name, x in given.items()})
    wanted = options.shapes_for(list(inputs.shapes))
    return inputs.reshaped(wanted) if wanted else inputs


def is_dual_encoder(model: Any) -> bool:
    """Whether it embeds texts and images apart, to compare each with each."""
    return all(hasattr(model, name) for name in ("get_text_features", "get_image_features", "logit_scale"))


def _made_for(model: Any) -> str:
    if is_dual_encoder(model):
        return "text image"
    main = model.main_input_name
    return _MEDIA.get(main if isinstance(main, str) else main[0], "audio")


def text_example(config: Any, rows: int, length: int, *, generates: bool) -> Arrays:
    """Seeded ordinary tokens. The last of several rows is padded: on the left for a prompt, otherwise on the right."""
    text = config.encoder if hasattr(getattr(config, "encoder", None), "vocab_size") else config.get_text_config()
    settings = vars(config) | vars(text)
    special = [x for name, x in settings.items() if name.endswith(("token_id", "token_index")) and isinstance(x, int)]
    count = getattr(text, "src_vocab_size", None) or getattr(text, "vocab_size", None) or 256
    ids = np.random.default_rng(0).choice(np.setdiff1d(np.arange(count), special), (rows, length))
    mask, padding = np.ones_like(ids), length // 3 if rows > 1 else 0
    end, pad = (getattr(text, name, None) for name in ("eos_token_id", "pad_token_id"))
    if not generates and isinstance(end, int) and end < count:  # some models read the state at the end token
        ids[:, -1] = end
    mask[-1, :padding] = 0
    if isinstance(pad, int) and 0 <= pad < count and not generates and pad != end:
        ids[-1, :padding] = pad
    if not generates:
        ids[-1], mask[-1] = np.roll(ids[-1], -padding), np.roll(mask[-1], -padding)
    return {"input_ids": ids, "attention_mask": mask}


def _text(model: Any, task: Task, tokenizer: Mapping[str, Any]) -> Inputs:
    config, takes = model.config, parameters_of(model)
    is_prompt = task.generates and not config.is_encoder_decoder
    examples = [text_example(config, rows, length, generates=is_prompt) for rows, length in _TEXT_SIZES]
    types = getattr(config.get_text_config(), "type_vocab_size", None) if not task.generates else None
    for example in examples:
        random, shape = np.random.default_rng(1), example["input_ids"].shape
        if isinstance(types, int) and types > 1:
            example["token_type_ids"] = random.integers(0, 2, shape)
        example["bbox"] = np.sort(random.integers(0, 500, (*shape, 4)))
    # A model such as SigLIP was trained without a mask, and its tokenizer gives none.
    is_masked = "attention_mask" in tokenizer.get("model_input_names", ["attention_mask"]) or not is_dual_encoder(model)
    shapes: dict[str, Dims] = {name: (BATCH, LENGTH, *x.shape[2:]) for name, x in examples[0].items()}
    names = takes.keys() - (() if is_masked else ["attention_mask"])
    return Inputs(shapes, examples).only({"input_ids", *names, *["attention_mask"] * is_prompt})


def _media(model: Any, task: Task, medium: str, preprocessor: Any) -> Inputs:
    takes, in_prompt = parameters_of(model), task.generates and not model.config.is_encoder_decoder
    inputs = preprocessed(preprocessor, medium, takes, in_prompt=in_prompt) if preprocessor else None
    if not (inputs and inputs.shapes):
        inputs = _from_config(model, medium)
    if "pixel_mask" in inputs.shapes and "pred_boxes" in task.outputs:
        # transformers.js passes a mask of another size, which these models rescale.
        inputs.shapes["pixel_mask"] = (BATCH, "mask_height", "mask_width")
    if "input_points" in takes:
        points = [np.abs(noise(rows, *counts, 2)) * 30 for rows, *counts in ((2, 2, 3), (1, 1, 1), (1, 2, 3))]
        inputs |= Inputs({"input_points": (BATCH, "masks", "points", 2)}, [{"input_points": x} for x in points])
    return inputs


def _from_config(model: Any, medium: str) -> Inputs:
    """For a model without a preprocessor."""
    config, takes = model.config, parameters_of(model)
    name = model.main_input_name if medium != "image" else "pixel_values"
    shape: Dims
    if medium == "image" and name in takes:
        shape = (BATCH, *_image_shape(config))
    elif medium == "video":
        shape = (BATCH, getattr(config, "num_frames", "frames"), *_image_shape(config))
    elif name == "input_values":
        shape = (BATCH, LENGTH)
    elif name == "input_features" and hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        shape = (BATCH, config.num_mel_bins, 2 * config.max_source_positions)
    else:
        raise UnsupportedModelError(
            f"{type(model).__name__} has no preprocessor that gives its {medium}, and its config does not give a shape",
            "add its preprocessor_config.json; or build it in a Python function, and convert that: see docs/pytorch.md",
        )
    sizes = [{BATCH: rows, LENGTH: length, "frames": length // 4000} for rows, length in _SOUND_SIZES]
    return Inputs({name: shape}, [{name: noise(*(int(x.get(str(n), n)) for n in shape))} for x in sizes])


def _image_shape(config: Any) -> tuple[int, int, int]:
    """The channels, height and width that the model was trained on."""
    config = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    channels, *trained = (getattr(config, "pretrained_cfg", None) or {}).get("input_size") or (3, 224, 224)
    size = getattr(config, "image_size", None) or trained
    height, width = (size, size) if isinstance(size, int) else size
    return getattr(config, "num_channels", channels), height, width
