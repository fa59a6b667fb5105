"""State-space and linear-attention layers, each as one scan over the tokens.

transformers has one path for a single token and another for a prompt, with Python loops over tokens or chunks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._higher_order_ops.scan import scan
from torch.nn import functional

Step = Callable[..., tuple[Any, Any]]  # takes the state and one token's tensors; gives the next state and an output


def _over_tokens(step: Step, state: Any, *sequences: Any) -> tuple[Any, Any]:
    """The last state, and the outputs. The sequences and outputs start with the axes batch and token."""
    last, outputs = scan(lambda state, token: step(state, *token), state, sequences, dim=1)
    return last, outputs


def _with_cached_state(step: Step, layer: Any, cache: Any, shape: tuple[Any, ...], *sequences: Any) -> Any:
    state = None if cache is None else cache.get_recurrent_state(layer.layer_idx)
    state, outputs = _over_tokens(step, torch.zeros(shape) if state is None else state, *sequences)
    if cache is not None:
        cache.update_recurrent_state(state, layer.layer_idx)
    return outputs


def _mamba(layer: Any, x: Any, time_step: Any, into: Any, out_of: Any, gate: Any, cache: Any, **_: Any) -> Any:
    """`x`, `time_step` and `gate` are [batch, channels, tokens]. `into` and `out_of` are the paper's B and C."""
    rates, bias = -layer.A_log.exp(), layer.dt_proj.bias

    def step(state: Any, x: Any, time: Any, into: Any, out_of: Any) -> tuple[Any, Any]:
        state = state * (time[..., None] * rates).exp() + (time * x)[..., None] * into[:, None]
        return state, (state @ out_of[..., None])[..., 0]

    x, time_step = x.transpose(1, 2), time_step.transpose(1, 2)
    times = functional.softplus(time_step if bias is None else time_step + bias)
    y = _with_cached_state(step, layer, cache, (x.shape[0], *rates.shape), x, times, into, out_of)
    return (y + x * layer.D).transpose(1, 2) * functional.silu(gate)


def _mamba2(layer: Any, x: Any, into: Any, out_of: Any, time_step: Any, cache: Any, **_: Any) -> Any:
    """All are [batch, tokens, channels]. A head has one rate of decay, and several heads share their B and C."""

    def for_each_head(shared: Any) -> Any:
        return shared.unflatten(2, (layer.n_groups, -1)).repeat_interleave(layer.num_heads // layer.n_groups, 2)

    def step(state: Any, x: Any, decay: Any, into: Any, out_of: Any) -> tuple[Any, Any]:
        state = state * decay[..., None, None] + x[..., None] * into[:, :, None]
        return state, (state @ out_of[..., None])[..., 0]

    times = functional.softplus(time_step + layer.dt_bias)
    # transformers limits the time steps of a prompt, but not that of a single token.
    times = torch.where(torch.tensor(x.shape[1]) == 1, times, times.clamp(*layer.time_step_limit))
    x = x.unflatten(2, (layer.num_heads, layer.head_dim))
    sequences = x * times[..., None], (-layer.A_log.exp() * times).exp(), for_each_head(into), for_each_head(out_of)
    y = _with_cached_state(step, layer, cache, (x.shape[0], *x.shape[2:], layer.ssm_state_size), *sequences)
    return (y + x * layer.D[:, None]).flatten(2)


def _delta_rule(
    query: Any,
    key: Any,
    value: Any,
    g: Any,
    beta: Any,
    initial_state: Any = None,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> tuple[Any, Any]:
    """The gated delta rule. `g` is the logarithm of the decay, for each head or for each channel of its keys."""

    def step(state: Any, query: Any, key: Any, value: Any, decay: Any, beta: Any) -> tuple[Any, Any]:
        state = state * decay[..., None]
        surprise = (value[:, :, None] - key[:, :, None] @ state) * beta[..., None, None]
        state = state + key[..., None] * surprise
        return state, (query[:, :, None] @ state)[:, :, 0]

    if use_qk_l2norm_in_kernel:
        query, key = (x * ((x * x).sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (query, key))
    rows, _tokens, heads, width = value.shape
    if heads != key.shape[2]:
        query, key = (x.repeat_interleave(heads // x.shape[2], 2) for x in (query, key))
    state = torch.zeros(rows, heads, key.shape[3], width) if initial_state is None else initial_state
    decay = g.exp() if g.dim() == 4 else g.exp()[..., None]
    state, outputs = _over_tokens(step, state, query * key.shape[3] ** -0.5, key, value, decay, beta)
    return outputs, state


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "mamba_scan_forward": _mamba,
    "mamba2_scan_forward": _mamba2,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "torch_recurrent_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _delta_rule,
    "recurrent_kimi_delta_attention": _delta_rule,
}
