"""Rotary embeddings with `dynamic` scaling, whose frequencies follow the length of the text."""

from __future__ import annotations

import copy
import functools
import inspect
from typing import Any

from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS


def _is_dynamic(layer: Any) -> bool:
    return getattr(layer, "rope_type", None) == "dynamic" and hasattr(layer, "original_inv_freq")


def attributes_for(layer: Any) -> dict[str, Any]:
    return {"forward": functools.partial(_forward, layer)} if _is_dynamic(layer) else {}


def forget_earlier_texts(model: Any) -> None:
    """Make the model that is the reference answer as a fresh one does."""
    for layer in filter(_is_dynamic, model.modules()):
        layer.inv_freq, layer.max_seq_len_cached = layer.original_inv_freq, layer.original_max_seq_len


def _forward(layer: Any, x: Any, position_ids: Any) -> Any:
    """transformers keeps the frequencies of the longest text so far. These are the ones of a fresh model."""
    fresh = copy.copy(layer)
    frequencies, fresh.attention_scaling = ROPE_INIT_FUNCTIONS["dynamic"](layer.config, seq_len=position_ids.max() + 1)
    fresh._buffers = {"inv_freq": frequencies}
    return inspect.unwrap(type(layer).forward)(fresh, x, position_ids)
