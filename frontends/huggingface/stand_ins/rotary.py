"""Rotary embeddings with `dynamic` scaling, whose frequencies follow the length of the text."""

from __future__ import annotations

import copy
import functools
import inspect
from typing import Any

from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS


def attributes_for(layer: Any) -> dict[str, Any]:
    is_dynamic = getattr(layer, "rope_type", None) == "dynamic" and hasattr(layer, "inv_freq")
    return {"forward": functools.partial(_forward, layer)} if is_dynamic else {}


def _forward(layer: Any, x: Any, position_ids: Any) -> Any:
    """transformers keeps the frequencies of the longest text so far. These are the ones of a fresh model."""
    fresh = copy.copy(layer)
    frequencies, fresh.attention_scaling = ROPE_INIT_FUNCTIONS["dynamic"](layer.config, seq_len=position_ids.max() + 1)
    fresh._buffers = {"inv_freq": frequencies}
    return inspect.unwrap(type(layer).forward)(fresh, x, position_ids)
