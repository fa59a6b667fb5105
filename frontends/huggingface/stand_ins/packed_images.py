"""Encoders that put all patches in one sequence, and attend within each image or window of it.

Their usual path splits the sequence into a Python list. Their path for flash attention passes the borders as a tensor,
so that is the one which is traced.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch.nn import functional
from transformers.integrations.sdpa_attention import sdpa_attention_forward

_PACKED = "flash_form_for_packed_sequences"  # transformers looks for the word `flash`


def attributes_for(layer: Any) -> dict[str, Any]:
    is_attention = type(layer).__name__.endswith("Attention") and hasattr(layer, "config")
    if not is_attention or "cu_seqlens" not in inspect.signature(layer.forward).parameters:
        return {}
    config = copy.copy(layer.config)
    config._attn_implementation_internal = _PACKED
    return {"config": config}


def _attention(layer: Any, *args: Any, cu_seq_lens_q: Any = None, **settings: Any) -> tuple[Any, None]:
    if cu_seq_lens_q is None:  # this call packs nothing
        return sdpa_attention_forward(layer, *args, **settings)[0], None
    query, key, value, *_ = args
    return _within_segments(query, key, value, cu_seq_lens_q, settings.get("scaling")), None


def _within_segments(query: Any, key: Any, value: Any, borders: Any, scaling: float | None) -> Any:
    """The tensors are [1, heads, patches, width]. Each segment becomes one row of a padded batch."""
    starts, ends = borders[:-1].long(), borders[1:].long()
    longest = (ends - starts).max().item()
    places = starts[:, None] + torch.arange(longest)
    is_real, places = places < ends[:, None], torch.minimum(places, ends[:, None] - 1)
    rows = (x[0].transpose(0, 1)[places].transpose(1, 2) for x in (query, key, value))
    mask, shares_heads = is_real[:, None, None], key.shape[1] != query.shape[1]
    attended = functional.scaled_dot_product_attention(*rows, mask, scale=scaling, enable_gqa=shares_heads)
    patches = torch.arange(query.shape[2])
    segments = (patches[:, None] >= ends).sum(1)
    return attended.transpose(1, 2)[segments, patches - starts[segments]][None]


def _window_index(grid_thw: Any, spatial_merge_size: int, window_size: int, patch_size: int, **_: Any) -> Any:
    """The order that brings the tokens of each window together, and the borders between the windows, in patches."""
    ((frames, height, width),) = grid_thw.tolist()  # images are traced one at a time
    height, width = height // spatial_merge_size, width // spatial_merge_size
    side, count = window_size // spatial_merge_size // patch_size, frames * height * width
    down, across, tokens = (height + side - 1) // side, (width + side - 1) // side, torch.arange(count)
    windows = (tokens // (height * width) * down + tokens // width % height // side) * across + tokens % width // side
    borders = (windows < torch.arange(frames * down * across + 1)[:, None]).sum(1)
    return (windows * count + tokens).argsort(), borders * spatial_merge_size**2


transformers.AttentionInterface.register(_PACKED, _attention)
FUNCTIONS: dict[str, Callable[..., Any]] = {"get_vision_window_index": _window_index}
