"""Finds a model's inputs for images or sound by running its preprocessor on a few of different sizes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from converter.ir.program import Arrays
from converter.options import Dims

from .examples import BATCH, LENGTH, Inputs, noise

# The three examples, then one more that only helps to tell the axes apart. Images are (height, width).
_IMAGES = ([(112, 168), (90, 126)], [(210, 100)], [(112, 168)], [(400, 900)] * 3)
_SECONDS = ([0.9, 0.6], [1.37], [0.9], [2.1] * 3)
_SOUND_MASKS = ("feature_attention_mask", "input_features_mask")


def preprocessed(preprocessor: Any, medium: str, takes: Collection[str], *, in_prompt: bool) -> Inputs:
    """`takes` names the model's parameters. `in_prompt` says that the images or sounds are part of a text."""
    if medium == "audio" and in_prompt:  # the text has the usual name of the mask
        found = [dict(_sounds(preprocessor, seconds, return_attention_mask=True)) for seconds in _SECONDS]
        found = [dict.fromkeys(_SOUND_MASKS, made.pop("attention_mask", None)) | made for made in found]
    elif medium == "audio":
        found = [_sounds(preprocessor, seconds) for seconds in _SECONDS]
    else:
        found = [_images(preprocessor, sizes, nested=in_prompt) for sizes in _IMAGES]
    trials = [{name: _array(x) for name, x in made.items() if name in takes and torch.is_tensor(x)} for made in found]
    return Inputs(_shapes(trials, medium), trials[:3])


def _sounds(preprocessor: Any, seconds: Sequence[float], **settings: Any) -> Any:
    rate = preprocessor.sampling_rate
    sounds = [noise(round(rate * length)) / 4 for length in seconds]
    padding = "max_length" if hasattr(preprocessor, "n_samples") else True  # Whisper always hears 30 seconds
    return preprocessor(sounds, sampling_rate=rate, padding=padding, return_tensors="pt", **settings)


def _images(preprocessor: Any, sizes: Sequence[tuple[int, int]], nested: bool) -> Any:
    random = np.random.default_rng(0)
    images = [Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)) for size in sizes]
    settings: dict[str, Any] = {"apply_ocr": False} if hasattr(preprocessor, "apply_ocr") else {}
    if hasattr(preprocessor, "affine_transform"):  # a pose is estimated within a box
        settings["boxes"] = [[[5, 5, 60, 80]] for _ in images]
    try:
        return preprocessor([[x] for x in images] if nested else images, return_tensors="pt", **settings)
    except (ValueError, RuntimeError):  # one that neither pads nor fixes the size cannot stack unequal images
        if len(set(sizes)) == 1:
            raise
        return _images(preprocessor, [sizes[0]] * len(sizes), nested)


def _array(x: Any) -> Any:
    return (x.long() if x.dtype == torch.int32 else x).numpy()


def _shapes(trials: Sequence[Arrays], medium: str) -> dict[str, Dims]:
    """An axis is dynamic if its size varies. Axes whose sizes vary alike get one name."""
    names = {tuple(map(len, _IMAGES)): BATCH}

    def dims(name: str) -> Dims:
        columns = list(zip(*(trial[name].shape for trial in trials), strict=True))
        for axis, sizes in enumerate(columns):
            usual = {3: LENGTH, 2: LENGTH} if medium == "audio" and axis else {}
            sides = {-2: "height", -1: "width"} if medium != "audio" and len(columns) > 3 else {}
            word = usual.get(len(columns)) or sides.get(axis - len(columns))
            if len(set(sizes)) > 1 and sizes not in names:
                names[sizes] = word if word and word not in names.values() else f"{name}_dim{axis}"
        return tuple(names.get(sizes, sizes[0]) for sizes in columns)

    return {name: dims(name) for name in trials[0]}
