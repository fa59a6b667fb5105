"""Stand-ins for functions of single model types. Each key is the type's folder in transformers, and the function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def _with_last_token_first(input_ids: Any, pad_token_id: int) -> Any:
    """The original squeezes all axes, and so cannot be traced for a batch of one."""
    ids = input_ids.masked_fill(input_ids == -100, pad_token_id)
    last = ids.gather(1, (ids != pad_token_id).sum(1, keepdim=True) - 1)
    return torch.cat([last, ids[:, :-1]], 1)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "mbart.shift_tokens_right": _with_last_token_first,
    "plbart.shift_tokens_right": _with_last_token_first,
}
