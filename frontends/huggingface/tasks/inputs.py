"""Works out a model's inputs from its signature and config, and generates examples of them."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import UnsupportedModelError
from converter.ir.program import Arrays
from converter.ir.weights import Array
from converter.options import Dims, SourceOptions
from converter.samples.generate import random_array
from converter.samples.sizes import Sizes
from frontends.common.inputs import check_rank
from frontends.pytorch.graph.input_sizes import Interface
from frontends.pytorch.samples import named_arrays

BATCH, LENGTH = "batch_size", "sequence_length"
_WHOLE_NUMBERS = ("input_ids", "attention_mask", "token_type_ids", "pixel_mask")


@dataclass
class Inputs:
    config: Any
    shapes: dict[str, Dims]
    sizes: Sizes  # a typical value for each dynamic size
    given: Arrays | None = None  # `--sample`

    def example(self, sizes: Sizes | None = None, *, pad_left: bool = False) -> Arrays:
        """Seeded random inputs. If there is a mask and more than one row, the last row is padded."""
        random, sizes = np.random.default_rng(0), sizes or self.sizes
        shapes = {name: [sizes.get(str(size), size) for size in shape] for name, shape in self.shapes.items()}
        return {name: self._array(name, shape, random, pad_left) for name, shape in shapes.items()}

    def samples(self, interface: Interface) -> list[Arrays]:
        """Two samples: the user's (or else the example), and a single row with other sizes."""
        rows = {shape[0]: 1 for shape in self.shapes.values() if isinstance(shape[0], str)}
        larger = {name: size + (32 if size > 32 else 3) for name, size in self.sizes.items()}
        other = next(filter(interface.admits, (larger | rows, self.sizes | rows)), self.sizes)
        return [self.given or self.example(), self.example(other)]

    def _array(self, name: str, shape: list[Any], random: np.random.Generator, pad_left: bool) -> Array:
        if name not in _WHOLE_NUMBERS:
            return random_array(random, DataType.FLOAT, shape)
        if name == "token_type_ids":
            return random_array(random, DataType.INT64, shape)
        if name == "input_ids":
            return self._tokens(shape, random)
        mask, padding = np.ones(shape, np.int64), shape[-1] // 3
        if shape[0] > 1 and padding:
            mask[-1, ..., slice(padding) if pad_left else slice(-padding, None)] = 0
        return mask

    def _tokens(self, shape: list[int], random: np.random.Generator) -> Array:
        text = self.config.get_text_config()
        end = getattr(text, "eos_token_id", None)
        ids = random.choice(np.setdiff1d(np.arange(text.vocab_size), [end] if end else []), shape)
        # Classifiers on such models read the state at the end token.
        if self.config.is_encoder_decoder and isinstance(end, int):
            ids[:, -1] = end
        return ids


def parameters_of(module: Any) -> Mapping[str, Any]:
    return inspect.signature(module.forward).parameters


def plan_inputs(model: Any, preprocessor: Mapping[str, Any], options: SourceOptions, *, any_image_size: bool) -> Inputs:
    config, takes, main = model.config, parameters_of(model), model.main_input_name
    shapes: dict[str, Dims] = {}
    sizes = {BATCH: 2}
    if main == "input_ids":
        typed = "token_type_ids" in takes and getattr(config, "type_vocab_size", 0) > 1
        names = [main, *["attention_mask"] * ("attention_mask" in takes), *["token_type_ids"] * typed]
        shapes, sizes[LENGTH] = dict.fromkeys(names, (BATCH, LENGTH)), 9
    elif main == "pixel_values":
        channels, height, width = _image_shape(config, preprocessor)
        shapes[main] = (BATCH, channels, *(("height", "width") if any_image_size else (height, width)))
        sizes |= {"height": height, "width": width, "mask_height": height, "mask_width": width}
        if "pixel_mask" in takes:  # transformers.js passes a mask of another size, which the models rescale
            shapes["pixel_mask"] = (BATCH, "mask_height", "mask_width")
    elif main == "input_values":
        masked = preprocessor.get("return_attention_mask") and not config.is_encoder_decoder
        shapes, sizes[LENGTH] = dict.fromkeys([main, *["attention_mask"] * bool(masked)], (BATCH, LENGTH)), 16000
    elif main == "input_features" and hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        shapes[main] = (BATCH, config.num_mel_bins, 2 * config.max_source_positions)
    elif main == "input_features" and "feature_size" in preprocessor:
        shapes[main] = (BATCH, LENGTH, preprocessor["feature_size"] * preprocessor.get("stride", 1))
        sizes[LENGTH] = 200
    else:
        raise UnsupportedModelError(
            f"{type(model).__name__} takes '{main}', and its config does not give that input's shape",
            "build it in a Python function, and convert that with --input-shape: see docs/pytorch.md",
        )
    given = named_arrays(options.sample, list(shapes))
    if given:
        given = {name: x.astype(np.int64 if name in _WHOLE_NUMBERS else np.float32) for name, x in given.items()}
    return _reshaped(Inputs(config, shapes, sizes, given), options.shapes_for(list(shapes)))


def _image_shape(config: Any, preprocessor: Mapping[str, Any]) -> tuple[int, int, int]:
    """Channels, height and width: the preprocessor's output size, or else the size that the model was trained on."""
    channels, *trained = (getattr(config, "pretrained_cfg", None) or {}).get("input_size") or (3, 224, 224)
    cropped = preprocessor.get("crop_size") if preprocessor.get("do_center_crop", True) else None
    size = cropped or preprocessor.get("size") or getattr(config, "image_size", None) or trained
    if isinstance(size, dict):
        size = (size["height"], size["width"]) if "height" in size else size.get("shortest_edge", trained)
    height, width = (size, size) if isinstance(size, int) else size
    return getattr(config, "num_channels", channels), height, width


def _reshaped(inputs: Inputs, wanted: Mapping[str, Dims]) -> Inputs:
    """Apply `--input-shape`. A change to a named size applies to every input that has that size."""
    meanings: dict[int | str, int | str] = {}
    for name, shape in wanted.items():
        usual = inputs.shapes[name]
        check_rank(name, shape, usual)
        for old, new in zip(usual, shape, strict=True):
            if isinstance(old, str):
                meanings[old] = new
            if isinstance(new, str):
                inputs.sizes.setdefault(new, inputs.sizes[old] if isinstance(old, str) else old)
    for name, shape in inputs.shapes.items():
        inputs.shapes[name] = wanted.get(name) or tuple(meanings.get(size, size) for size in shape)
    return inputs
