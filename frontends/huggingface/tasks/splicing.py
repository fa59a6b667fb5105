"""How a language model takes in the features of images or sounds, and the further channels that this needs."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.nn import functional
from transformers import DynamicCache

from converter.errors import UnsupportedModelError

from .part import Tensors, parameters_of


@dataclass(frozen=True)
class Splicing:
    medium: str  # `image` or `audio`
    token: int  # the placeholder
    levels: int  # how many of the decoder's first layers each add features of their own, as in Qwen3-VL
    marks: str | None  # if an image's tokens all see each other, as in Gemma 3: the parameter that says which they are
    has_prefix: bool  # whether the prompt's tokens all see each other, as in PaliGemma

    def features(self, model: Any, media: Tensors) -> Any:
        """One row for each placeholder."""
        if self.levels:
            found = model.base_model.get_image_features(**media, return_dict=True)
            features = torch.cat([torch.cat(parts) for parts in (found.pooler_output, *found.deepstack_features)], 1)
        else:
            features = self._spliced(model, media)
        return functional.pad(features, (0, 1), value=1) if self.marks else features

    def _spliced(self, model: Any, media: Tensors) -> Any:
        """Run the model up to where it puts the features in, since many still change them after their encoder."""
        try:
            # The model would check that there are as many placeholders as features. It may take one token for a step.
            with mock.patch.dict(os.environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1"), _StopAtSplice():
                model(input_ids=torch.tensor([[self.token] * 2]), **media)
        except _Reached as reached:
            embeddings, _, features = reached.args
            return features.reshape(-1, embeddings.shape[-1])
        raise _without_placeholders(model, self.medium)

    def embeddings(self, model: Any, ids: Any) -> Tensors:
        if "per_layer_inputs" in parameters_of(model.get_decoder()):
            embedded = _given_to_decoder(model, ids)
        else:
            table = model.get_input_embeddings()
            is_outside = self.token >= table.weight.shape[0]
            embedded = {"inputs_embeds": table(ids.masked_fill(ids == self.token, 0) if is_outside else ids)}
        if further := self.levels * embedded["inputs_embeds"].shape[-1] + bool(self.marks):
            embedded["inputs_embeds"] = functional.pad(embedded["inputs_embeds"], (0, further))
        return embedded

    @contextlib.contextmanager
    def unpacked(self, model: Any, embeddings: Any, total: Any) -> Iterator[Tensors]:
        """The model's arguments for these embeddings, which are the last of `total` tokens."""
        arguments = {}
        if self.marks:
            embeddings, marks = embeddings[..., :-1], embeddings[..., -1].long()
            arguments[self.marks] = functional.pad(marks, (total - marks.shape[1], 0))
        embeddings, *levels = embeddings.chunk(self.levels + 1, -1) if self.levels else [embeddings]
        with contextlib.ExitStack() as stack:
            for at, level in enumerate(levels):
                for layer in model.get_decoder().layers[at : at + 1]:
                    stack.enter_context(layer.register_forward_hook(functools.partial(_added, level)))
            yield arguments | {"inputs_embeds": embeddings}

    def prepare_cache(self, cache: Any) -> Any:
        if self.has_prefix:
            cache.__class__ = _FirstStepCache
        return cache


def splicing_of(model: Any, medium: str) -> Splicing:
    config, takes = model.config, parameters_of(model)
    token = getattr(config, f"{medium}_token_id", None)
    if not isinstance(token, int) or "inputs_embeds" not in takes:
        raise _without_placeholders(model, medium)
    vision, levels = getattr(config, "vision_config", None), 0
    if medium == "image" and "deepstack_visual_embeds" in parameters_of(model.get_decoder()):
        depth = getattr(vision, "depth", None) or getattr(vision, "num_hidden_layers", 0)
        levels = sum(at < depth for at in getattr(vision, "deepstack_visual_indexes", ()))
    types = next((name for name in ("token_type_ids", "mm_token_type_ids") if name in takes), None)
    has_blocks = hasattr(sys.modules[type(model).__module__], "get_block_sequence_ids_for_mask")
    is_marked = has_blocks and (types == "token_type_ids" or _attends_both_ways(config))
    return Splicing(medium, token, levels, types if is_marked else None, types == "token_type_ids" and not has_blocks)


def _attends_both_ways(config: Any) -> bool:
    return bool(getattr(config.get_text_config(), "use_bidirectional_attention", True))


def _added(features: Any, _layer: Any, _arguments: Any, states: Any) -> Any:
    return states + features


def _given_to_decoder(model: Any, ids: Any) -> Tensors:
    """For a model that has a further embedding for each layer."""

    def stop(_decoder: Any, _args: Any, kwargs: Tensors) -> None:
        raise _Reached(kwargs)

    given: Tensors = {}
    try:
        with model.get_decoder().register_forward_pre_hook(stop, with_kwargs=True):
            model(input_ids=ids, attention_mask={})  # an empty table of masks, so that it makes none
    except _Reached as reached:
        (given,) = reached.args
    return {name: given[name] for name in ("inputs_embeds", "per_layer_inputs") if given[name] is not None}


class _FirstStepCache(DynamicCache):  # type: ignore[misc]
    """The model reads the prompt's token types only while it takes its cache for new. They are right at every step."""

    is_initialized = False


class _Reached(Exception):
    """Ends a call of the model early. Its arguments are what was found."""


class _StopAtSplice(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.Tensor.masked_scatter, torch.Tensor.masked_scatter_) and args[0].dim() == 3:
            raise _Reached(*args)
        return function(*args, **kwargs or {})


def _without_placeholders(model: Any, medium: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{type(model).__name__} does not take its {medium} in place of tokens of the prompt",
        "--task text-generation converts some such models for text alone; otherwise see docs/pytorch.md",
    )
