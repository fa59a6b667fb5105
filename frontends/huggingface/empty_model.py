"""Builds a model without loading its weights: each tensor stays a reference into the checkpoint."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import initialization

from converter.ir.weights import Weight

from .weights.naming import fitted

# Buffers that older checkpoints include.
_OBSOLETE_BUFFERS = (r"rotary_emb\.inv_freq$", "position_ids$", "num_batches_tracked$")


@dataclass
class EmptyModel:
    model: Any
    weights: dict[str, Weight]  # by the model's own names
    missing: list[str]  # model tensors that the checkpoint lacks; an error only if a graph reads one
    unused: list[str]  # checkpoint tensors that the model has no place for


def build_empty_model(
    builder: Any, config: Any, weights_for: Callable[[Any], Mapping[str, Weight]], **settings: Any
) -> EmptyModel:
    """`weights_for` takes the model, and gives the checkpoint's tensors by the model's own names."""
    with torch.device("meta"), initialization.no_tie_weights(), initialization.meta_device_safe_creation_ops():
        model = builder.from_config(copy.deepcopy(config), **settings).eval()
    own = model.state_dict(keep_vars=True)
    renamed = weights_for(model)
    weights = fitted(renamed, own)
    optional = model._keys_to_ignore_on_load_missing or ()
    missing = [key for key in own if key not in weights and not _matches(key, optional)]
    _leave_meta_device(model, {*weights, *missing})
    buffers = {name for name, _ in model.named_buffers()}
    ignored = (*(model._keys_to_ignore_on_load_unexpected or ()), *_OBSOLETE_BUFFERS)
    unused = [key for key in renamed if key not in own and key not in buffers and not _matches(key, ignored)]
    return EmptyModel(model, weights, missing, unused)


def _matches(key: str, patterns: Sequence[str]) -> bool:
    return any(re.search(pattern, key) for pattern in patterns)


def _leave_meta_device(model: Any, blank: set[str]) -> None:
    """Initialize the tensors that no checkpoint holds, and make those in `blank` CPU tensors that use no memory.

    If they stayed on the meta device, the constants that `forward` creates would be placed there too, and would lose
    their values.
    """
    named = dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])
    for key, tensor in named.items():
        if key in blank:
            tensor._is_hf_initialized = True
        else:
            _replace(model, key, tensor, torch.zeros_like(tensor, device="cpu"))
    model.initialize_weights()
    shared = torch.UntypedStorage(max((named[key].nbytes for key in blank), default=0))
    placeholders: dict[int, Any] = {}
    for key, tensor in named.items():
        if key in blank:
            placeholder = torch.empty(0, dtype=tensor.dtype).set_(shared, 0, tensor.shape)
            placeholders[id(tensor)] = _replace(model, key, tensor, placeholders.get(id(tensor), placeholder))


def _replace(model: Any, key: str, old: Any, new: Any) -> Any:
    if isinstance(old, torch.nn.Parameter) and not isinstance(new, torch.nn.Parameter):
        new = torch.nn.Parameter(new, requires_grad=False)
    path, _, name = key.rpartition(".")
    owner = model.get_submodule(path)
    (owner._parameters if name in owner._parameters else owner._buffers)[name] = new
    return new
