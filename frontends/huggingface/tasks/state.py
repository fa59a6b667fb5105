"""What a decoder keeps between tokens, as tensors with the names that Optimum and transformers.js use."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from transformers import cache_utils

from converter.errors import UnsupportedModelError
from converter.ir.program import Arrays
from converter.options import Dims

from .examples import BATCH
from .part import Tensors, parameters_of

PAST_LENGTH = "past_sequence_length"
Shapes = Mapping[str, tuple[int, ...]]

# A layer with a sliding window keeps all its tokens here, and the mask hides the old ones.
_LAYERS = {
    **dict.fromkeys(("full_attention", "sliding_attention", "chunked_attention"), cache_utils.DynamicLayer),
    **dict.fromkeys(("conv", "linear_attention"), cache_utils.LinearAttentionLayer),
    **dict.fromkeys(("hybrid", "hybrid_sliding"), cache_utils.LinearAttentionAndFullAttentionLayer),
    "indexed_attention": cache_utils.DynamicCompressedLayer,
    "dummy": cache_utils.DummyLayer,
}
_NAME = re.compile(r"past_(?P<kind>[a-z_]+)\.(?P<layer>\d+)(?P<side>\.decoder|\.encoder|)\.?(?P<part>\w*)")
_TOKEN_AXES = {"past_key_values": 2, "past_index": 1}  # the other states do not grow


def is_past(name: str) -> bool:
    return name.startswith("past_")


def present_name(past: str) -> str:
    return re.sub("^past(_key_values)?", "present", past)


def as_past(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """The states among one step's outputs, under the names by which the next step takes them."""
    states = {name: x for name, x in outputs.items() if name.startswith("present")}
    return {name.replace("present.", "past_key_values.").replace("present", "past"): x for name, x in states.items()}


def past_dims(past: Shapes, length: int | str = PAST_LENGTH, rows: int | str = BATCH) -> dict[str, Dims]:
    def dims(name: str) -> Dims:
        kind = name.partition(".")[0]
        tokens = _TOKEN_AXES.get(kind)
        # An index may have one entry for several tokens.
        own = "past_index_length" if kind == "past_index" and isinstance(length, str) else length
        return tuple(rows if axis == 0 else own if axis == tokens else size for axis, size in enumerate(past[name]))

    return {name: dims(name) for name in past}


def blank(past: Shapes, rows: int, length: int) -> Arrays:
    shapes = past_dims(past, length, rows)
    return {name: np.zeros([int(size) for size in shape], np.float32) for name, shape in shapes.items()}


def cache_parameter(model: Any) -> str:
    """Custom model code may use `past_key_values` in place of `cache`."""
    for name in ("cache", "past_key_values"):
        if name in parameters_of(model):
            return name
    raise without_cache(model, "has no cache that transformers' other models share")


def without_cache(model: Any, why: str) -> UnsupportedModelError:
    return UnsupportedModelError(f"{type(model).__name__} {why}", "--task feature-extraction converts it without one")


def empty_cache(model: Any) -> Any:
    kinds, settings = cache_utils.get_layer_types_and_kwargs(model.config.get_text_config(decoder=True))
    if unknown := sorted(set(kinds) - _LAYERS.keys()):
        raise without_cache(model, f"has a cache of a kind that we cannot convert ({', '.join(unknown)})")
    cache = cache_utils.DynamicCache()
    if any(_LAYERS[kind] is not cache_utils.DynamicLayer for kind in kinds):  # otherwise it adds layers as needed
        cache.layers = [_LAYERS[kind](**own) for kind, own in zip(kinds, settings, strict=True)]
    return cache


def filled(cache: Any, tensors: Mapping[str, Any], side: str = "", seen: Any = 0) -> Any:
    """Put the graph's inputs into an empty cache. `seen` is the number of tokens that they stand for."""
    for name, x in tensors.items():
        if (found := _NAME.fullmatch(name)) and found["side"] == side:
            cache.layers += [cache_utils.DynamicLayer() for _ in range(len(cache.layers), int(found["layer"]) + 1)]
            _put(cache.layers[int(found["layer"])], found["kind"], found["part"], x)
    for layer in cache.layers:
        if isinstance(layer, cache_utils.LinearAttentionLayer):
            layer.cumulative_length_linear = torch.tensor(seen)
    return cache


def _put(layer: Any, kind: str, part: str, x: Any) -> None:
    layer.device = x.device
    if kind == "key_values":
        setattr(layer, f"{part}s", x)
        layer.is_initialized = True
    elif kind == "index":
        layer.compressed_states[part] = x
    elif kind == "index_tail":
        layer.compression_tails[part] = x
    elif kind == "conv":  # this and the next are updated in place
        at = int(part or 0)
        layer.conv_states[at], layer.conv_kernel_size[at] = x.clone(), x.shape[-1]
        layer.is_conv_states_initialized[at] = layer.has_previous_state[at] = True
    else:
        at = int(part or 0)
        layer.recurrent_states[at] = x.clone()
        layer.is_recurrent_states_initialized[at] = layer.has_previous_state[at] = True


def presents(model: Any, caches: Mapping[str, Any]) -> Tensors:
    """The graph's outputs for the state. `caches` has the cache of each side."""
    is_mamba = any(hasattr(layer, "A_log") and hasattr(layer, "D") for layer in model.modules())
    recurrent = "ssm" if is_mamba else "recurrent"
    return {
        f"present{kind}.{number}{side}{part}": x
        for number, layers in enumerate(zip(*(cache.layers for cache in caches.values()), strict=True))
        for side, layer in zip(caches, layers, strict=True)
        for kind, part, x in _tensors_of(layer, recurrent)
        if x is not None
    }


def _tensors_of(layer: Any, recurrent: str) -> Iterator[tuple[str, str, Any]]:
    yield from (("", f".{part}", getattr(layer, f"{part}s", None)) for part in ("key", "value"))
    for kind, attribute in (
        ("conv", "conv_states"),
        (recurrent, "recurrent_states"),
        ("index", "compressed_states"),
        ("index_tail", "compression_tails"),
    ):
        yield from ((f"_{kind}", f".{part}" if part else "", x) for part, x in getattr(layer, attribute, {}).items())
