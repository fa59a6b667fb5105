"""The stages that sentence-transformers puts after a model: pooling, dense layers, normalisation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from converter.errors import UnsupportedModelError

from ...pytorch.live.tensors import to_tensor
from ..repository import Repository


def _token_at(tokens: Any, position: Any) -> Any:
    return tokens.gather(1, position[:, None].expand(-1, 1, tokens.shape[2]))[:, 0]


def _positions(mask: Any) -> Any:
    """Each token's position, counted from 1. Padding gets 0."""
    return mask * mask.cumsum(1)


def _mean(tokens: Any, shares: Any, power: float = 1) -> Any:
    total = shares.sum(1).clamp(min=1e-9)
    return (tokens * shares).sum(1) / (total if power == 1 else total**power)


# Each pooling takes the tokens, and a mask with a last axis of 1. The key is its name, and the flag that selects it in
# older configs.
_POOLINGS: dict[tuple[str, str], Callable[[Any, Any], Any]] = {
    ("cls", "cls_token"): lambda tokens, mask: _token_at(tokens, mask.argmax(1)),
    ("max", "max_tokens"): lambda tokens, mask: tokens.masked_fill(mask == 0, -torch.inf).amax(1),
    ("mean", "mean_tokens"): _mean,
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"): lambda tokens, mask: _mean(tokens, mask, 0.5),
    ("weightedmean", "weightedmean_tokens"): lambda tokens, mask: _mean(tokens, _positions(mask)),
    ("lasttoken", "lasttoken"): lambda tokens, mask: _token_at(tokens * mask, _positions(mask).argmax(1)),
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")


class SentenceHead(torch.nn.Module):  # type: ignore[misc]
    """Computes a sentence's embedding from the embeddings of its tokens."""

    def __init__(self, repository: Repository) -> None:
        super().__init__()
        stages = [
            (stage["type"].rpartition(".")[2], stage["path"]) for stage in repository.settings("modules.json", list)
        ]
        if [kind for kind, _ in stages[:2]] != ["Transformer", "Pooling"]:
            raise _unknown(f"the stages {', '.join(kind for kind, _ in stages)}")
        self.poolings = _poolings(repository.settings(f"{stages[1][1]}/config.json"))
        self.stages = torch.nn.Sequential(*(_stage(repository, *stage) for stage in stages[2:])).eval()

    def forward(self, tokens: Any, attention_mask: Any) -> Any:
        mask = attention_mask[..., None].to(tokens.dtype)
        return self.stages(torch.cat([pool(tokens, mask) for pool in self.poolings], 1))


class _Normalize(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return torch.nn.functional.normalize(x, dim=-1)


def _poolings(settings: Mapping[str, Any]) -> list[Callable[[Any, Any], Any]]:
    if not settings.get("include_prompt", True):
        raise _unknown("a pooling that leaves out the prompt")
    by_name = {name: pool for (name, _), pool in _POOLINGS.items()}
    names = settings.get("pooling_mode") or [name for name, flag in _POOLINGS if settings.get(f"pooling_mode_{flag}")]
    names = [names] if isinstance(names, str) else names
    if not names or not set(names) <= set(by_name):
        raise _unknown(f"the pooling {names}")
    return [by_name[name] for name in names]


def _stage(repository: Repository, kind: str, path: str) -> Any:
    if kind not in ("Normalize", "Dense"):
        raise _unknown(f"a stage {kind}")
    settings = repository.settings(f"{path}/config.json")
    for key, value in settings.items():
        if (key.startswith("module_") and value not in (None, "sentence_embedding")) or (
            key == "use_residual" and value
        ):
            raise _unknown(f"a stage {kind} with {key}={value}")
    if kind == "Normalize":
        return _Normalize()
    activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise _unknown(f"the activation {activation}")
    linear = torch.nn.Linear(settings["in_features"], settings["out_features"], settings.get("bias", True))
    saved = repository.weights(path)
    linear.load_state_dict({key.removeprefix("linear."): to_tensor(weight.numpy()) for key, weight in saved.items()})
    return torch.nn.Sequential(linear, getattr(torch.nn, activation)())


def _unknown(what: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"this sentence-transformers model has {what}, which we cannot convert",
        "convert a copy of its folder without modules.json, which gives the embeddings of tokens alone",
    )
