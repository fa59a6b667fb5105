"""Builds a model without loading its weights: each tensor stays a reference into the checkpoint."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import core_model_loading, initialization
from transformers.conversion_mapping import get_model_conversion_mapping

from converter.errors import UnreadableModelError
from converter.ir.weights import Array, Weight, computed
from frontends.pytorch.live import tensors

# The tensors that one of transformers' weight converters takes: each one's key, the pattern it matched, and its data.
Operands = list[tuple[str, str, Weight]]
# Buffers that older checkpoints include.
_OBSOLETE_BUFFERS = (r"rotary_emb\.inv_freq$", "position_ids$", "num_batches_tracked$")


@dataclass
class EmptyModel:
    model: Any
    weights: dict[str, Weight]  # by the model's own names
    missing: list[str]  # model tensors that the checkpoint lacks; an error only if a graph reads one
    unused: list[str]  # checkpoint tensors that the model has no place for


def build_empty_model(builder: Any, config: Any, saved: Mapping[str, Weight], **settings: Any) -> EmptyModel:
    with torch.device("meta"), initialization.no_tie_weights(), initialization.meta_device_safe_creation_ops():
        model = builder.from_config(copy.deepcopy(config), **settings).eval()
    own = model.state_dict(keep_vars=True)
    renamed = _renamed(model, own, saved)
    weights = {key: _fitted(key, weight, own[key]) for key, weight in renamed.items() if key in own}
    _tie(model, own, weights)
    optional = model._keys_to_ignore_on_load_missing or ()
    missing = [key for key in own if key not in weights and not _matches(key, optional)]
    _leave_meta_device(model, {*weights, *missing})
    buffers = {name for name, _ in model.named_buffers()}
    ignored = (*(model._keys_to_ignore_on_load_unexpected or ()), *_OBSOLETE_BUFFERS)
    unused = [key for key in renamed if key not in own and key not in buffers and not _matches(key, ignored)]
    return EmptyModel(model, weights, missing, unused)


def _matches(key: str, patterns: Sequence[str]) -> bool:
    return any(re.search(pattern, key) for pattern in patterns)


def _renamed(model: Any, own: Mapping[str, Any], saved: Mapping[str, Weight]) -> dict[str, Weight]:
    """The checkpoint as transformers would load it: with current names, and with tensors split or joined."""
    mapping = get_model_conversion_mapping(model)
    renamings = [entry for entry in mapping if isinstance(entry, core_model_loading.WeightRenaming)]
    converters = [entry for entry in mapping if isinstance(entry, core_model_loading.WeightConverter)]
    weights: dict[str, Weight] = {}
    groups: dict[str, Operands] = {}
    for key in sorted(saved, key=core_model_loading.dot_natural_key):
        name, pattern = core_model_loading.rename_source_key(key, renamings, converters, model.base_model_prefix, own)
        if name not in own and key in own:
            name, pattern = key, None
        if pattern is None or name not in own:
            weights[name] = saved[key]
        else:
            groups.setdefault(name, []).append((key, pattern, saved[key]))
    by_pattern = {pattern: converter for converter in converters for pattern in converter.source_patterns}
    for name, operands in groups.items():
        weights |= _converted_lazily(model, by_pattern[operands[0][1]], name, operands)
    return weights


def _converted_lazily(model: Any, converter: Any, name: str, operands: Operands) -> dict[str, Weight]:
    """Weights that a converter computes lazily. It runs now without data, to get names and shapes."""

    def convert(sources: Sequence[Any]) -> dict[str, Any]:
        fresh = copy.deepcopy(converter)
        for (key, pattern, _), tensor in zip(operands, sources, strict=True):
            fresh.add_tensor(name, key, pattern, tensor)
        results = fresh.convert(name, model=model, config=model.config)
        return {key: x[0] if isinstance(x, list) else x for key, x in results.items()}

    def result(key: str, *arrays: Array) -> Array:
        return tensors.to_array(convert([tensors.to_tensor(array) for array in arrays])[key])

    weights = [weight for *_, weight in operands]
    blanks = [torch.empty(weight.dims, dtype=tensors.argument(weight.dtype), device="meta") for weight in weights]
    return {
        key: computed(tensors.element_type(x.dtype), x.shape, functools.partial(result, key), *weights)
        for key, x in convert(blanks).items()
    }


def _fitted(key: str, weight: Weight, tensor: Any) -> Weight:
    if weight.dims != tuple(tensor.shape):
        raise UnreadableModelError(
            f"the weights do not fit the config: '{key}' is {list(weight.dims)}, and should be {list(tensor.shape)}",
            "check that config.json and the weights come from the same model",
        )
    return weight.cast(tensors.element_type(tensor.dtype))


def _tie(model: Any, own: Mapping[str, Any], weights: dict[str, Weight]) -> None:
    """Fill in the other names of each tied tensor, which a checkpoint stores under only one of them."""
    groups: dict[int, list[str]] = {}
    for key in own:
        groups.setdefault(id(own[model.all_tied_weights_keys.get(key, key)]), []).append(key)
    for keys in groups.values():
        if held := [weights[key] for key in keys if key in weights]:
            weights.update({key: held[0] for key in keys if key not in weights})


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
