"""The inputs and outputs of each kind of network in a pipeline, named as Optimum names them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from converter.ir.program import Arrays
from converter.options import Dims
from converter.samples.sizes import Sizes

from ...pytorch.live import tensors

BATCH, LENGTH, HEIGHT, WIDTH = "batch_size", "sequence_length", "height", "width"
_PATCHES = "image_sequence_length"
_WHOLE_NUMBERS = ("input_ids", "attention_mask")
Tensors = dict[str, Any]
Settings = Mapping[str, Any]  # of the whole pipeline


@dataclass
class Graph:
    function: Callable[..., Tensors]  # takes the network, and tensors by name
    shapes: dict[str, Dims]
    step: int = 1  # pipelines use heights and widths that are multiples of this
    limits: dict[str, float] = field(default_factory=dict)  # inputs that lie between 0 and this; others are normal

    def example(self, sizes: Sizes | None = None) -> Arrays:
        """Seeded random inputs. Images are small, since the weights are the same for every size."""
        usual = {BATCH: 2, LENGTH: 9, _PATCHES: 12, HEIGHT: 2 * self.step, WIDTH: 3 * self.step}
        random, sizes, arrays = np.random.default_rng(0), usual | dict(sizes or {}), {}
        for name, dims in self.shapes.items():
            shape = [sizes[size] if isinstance(size, str) else size for size in dims]
            values = random.uniform(0, self.limits[name], shape) if name in self.limits else random.normal(size=shape)
            arrays[name] = np.asarray(values, np.int64 if name in _WHOLE_NUMBERS else np.float32)
        return arrays

    def samples(self, admits: Callable[[Sizes], bool]) -> list[Arrays]:
        """The example, a single row of other sizes, and an image of odd sizes if the graph takes one."""
        single = {BATCH: 1, LENGTH: 14, _PATCHES: 35, HEIGHT: 3 * self.step, WIDTH: 2 * self.step}
        odd = [{BATCH: 3, HEIGHT: 2 * self.step + 1, WIDTH: 2 * self.step + 3}] * (HEIGHT in self._named_sizes())
        return [self.example(), *map(self.example, filter(admits, [single, *odd]))]

    def run(self, network: Any, inputs: Arrays) -> Arrays:
        with tensors.quietly(), torch.no_grad():
            results = self.function(network, **{name: tensors.to_tensor(x) for name, x in inputs.items()})
        return {name: tensors.to_array(y) for name, y in results.items()}

    def _named_sizes(self) -> set[int | str]:
        return set(itertools.chain.from_iterable(self.shapes.values()))


def _text_encoder(outputs: tuple[str, ...], config: Any, _: Settings, *, every_layer: bool) -> dict[str, Graph]:
    def encode(network: Any, **inputs: Any) -> Tensors:
        found = network(**inputs, output_hidden_states=every_layer, return_dict=True)
        layers = {f"hidden_states.{index}": x for index, x in enumerate(found.hidden_states or ())}
        return {name: found[name] for name in outputs} | layers

    names = _WHOLE_NUMBERS if getattr(config, "use_attention_mask", False) else ["input_ids"]
    limits = {"input_ids": config.vocab_size, "attention_mask": 2}
    return {"": Graph(encode, dict.fromkeys(names, (BATCH, LENGTH)), limits=limits)}


def _unet(config: Any, pipeline: Settings) -> dict[str, Graph]:
    def denoise(network: Any, **inputs: Any) -> Tensors:
        added = {name: inputs.pop(name) for name in ("text_embeds", "time_ids") if name in inputs}
        return {"out_sample": network(**inputs, added_cond_kwargs=added).sample}

    shapes: dict[str, Dims] = {
        "sample": (BATCH, config.in_channels, HEIGHT, WIDTH),
        "timestep": (),
        "encoder_hidden_states": (BATCH, LENGTH, config.encoder_hid_dim or config.cross_attention_dim),
    }
    if config.addition_embed_type == "text_time":
        # Two sizes and a crop, each as a pair. SDXL's refiner has a score in place of the last pair.
        count = 5 if pipeline.get("requires_aesthetics_score") else 6
        width = config.projection_class_embeddings_input_dim - count * config.addition_time_embed_dim
        shapes |= {"text_embeds": (BATCH, width), "time_ids": (BATCH, count)}
    if config.time_cond_proj_dim:
        shapes["timestep_cond"] = (BATCH, config.time_cond_proj_dim)
    return {"": Graph(denoise, shapes, _reduction(config), {"timestep": 1000, "time_ids": 1024})}


def _transform(network: Any, **inputs: Any) -> Tensors:
    return {"out_hidden_states": network(**inputs).sample}


def _conditions(config: Any) -> dict[str, Dims]:
    return {
        "encoder_hidden_states": (BATCH, LENGTH, config.joint_attention_dim),
        "pooled_projections": (BATCH, config.pooled_projection_dim),
        "timestep": (BATCH,),
    }


def _sd3_transformer(config: Any, _: Settings) -> dict[str, Graph]:
    shapes: dict[str, Dims] = {"hidden_states": (BATCH, config.in_channels, HEIGHT, WIDTH), **_conditions(config)}
    return {"": Graph(_transform, shapes, 2 * config.patch_size, {"timestep": 1000})}


def _flux_transformer(config: Any, _: Settings) -> dict[str, Graph]:
    axes = len(config.axes_dims_rope)
    shapes: dict[str, Dims] = {"hidden_states": (BATCH, _PATCHES, config.in_channels), **_conditions(config)}
    shapes |= {"txt_ids": (LENGTH, axes), "img_ids": (_PATCHES, axes)}
    if config.guidance_embeds:
        shapes["guidance"] = (BATCH,)
    return {"": Graph(_transform, shapes, limits={"timestep": 1, "guidance": 5, "txt_ids": 64, "img_ids": 64})}


def _autoencoder(config: Any, _: Settings) -> dict[str, Graph]:
    def encode(network: Any, **inputs: Any) -> Tensors:
        return {"latent_parameters": network.encode(inputs["sample"]).latent_dist.parameters}

    def decode(network: Any, **inputs: Any) -> Tensors:
        return {"sample": network.decode(inputs["latent_sample"]).sample}

    return {
        "_encoder": Graph(encode, {"sample": (BATCH, config.in_channels, HEIGHT, WIDTH)}, _reduction(config)),
        "_decoder": Graph(decode, {"latent_sample": (BATCH, config.latent_channels, HEIGHT, WIDTH)}, 2),
    }


def _reduction(config: Any) -> int:
    """Each block but the last halves the image."""
    return 1 << (len(config.block_out_channels) - 1)


# By a network's library and class. Each takes its config, and gives its graphs by what their folder's name ends with.
GRAPHS: Mapping[tuple[str, str], Callable[[Any, Settings], dict[str, Graph]]] = {
    ("transformers", "CLIPTextModel"): functools.partial(
        _text_encoder, ("last_hidden_state", "pooler_output"), every_layer=True
    ),
    ("transformers", "CLIPTextModelWithProjection"): functools.partial(
        _text_encoder, ("text_embeds", "last_hidden_state"), every_layer=True
    ),
    ("transformers", "T5EncoderModel"): functools.partial(_text_encoder, ("last_hidden_state",), every_layer=False),
    ("diffusers", "UNet2DConditionModel"): _unet,
    ("diffusers", "SD3Transformer2DModel"): _sd3_transformer,
    ("diffusers", "FluxTransformer2DModel"): _flux_transformer,
    ("diffusers", "AutoencoderKL"): _autoencoder,
}
