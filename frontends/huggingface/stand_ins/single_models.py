"""Stand-ins for functions of single model types."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch


def _with_last_token_first(input_ids: Any, pad_token_id: int) -> Any:
    """The original squeezes all axes, and so cannot be traced for a batch of one."""
    ids = input_ids.masked_fill(input_ids == -100, pad_token_id)
    last = ids.gather(1, (ids != pad_token_id).sum(1, keepdim=True) - 1)
    return torch.cat([last, ids[:, :-1]], 1)


def _switch_router(router: Any, states: Any) -> tuple[Any, Any, Any]:
    """The original casts its own weights in each call, which would look like state."""
    logits = router.classifier(states)
    share, best = logits.softmax(-1).max(-1)
    chosen = torch.nn.functional.one_hot(best, router.num_experts)
    return chosen * (chosen.cumsum(-2) <= router.expert_capacity), share[..., None], logits


def _switch_experts(experts: Any, states: Any, chosen: Any, weights: Any) -> Any:
    """The original looks each chosen expert up by name. Here an expert that no token chose gets no rows."""
    total = torch.zeros_like(states)
    for at in range(chosen.shape[-1]):
        (rows,) = torch.where(chosen[:, 0, at])
        total = total.index_add(0, rows, experts[f"expert_{at}"](states[rows]) * weights[rows])
    return total


def attributes_for(layer: Any) -> dict[str, Any]:
    match type(layer).__name__:
        case "SwitchTransformersExperts":
            return {"forward": functools.partial(_switch_experts, layer)}
        case "SwitchTransformersTop1Router":
            return {"forward": functools.partial(_switch_router, layer)}
        case "LevitAttention" | "LevitAttentionSubsample":  # they keep the result, which would look like state
            return {"get_attention_biases": lambda _device: layer.attention_biases[:, layer.attention_bias_idxs]}
    return {}


# By the type's folder in transformers, and the function's name.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "mbart.shift_tokens_right": _with_last_token_first,
    "plbart.shift_tokens_right": _with_last_token_first,
}
