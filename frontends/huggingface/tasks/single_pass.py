"""Models that need only one forward pass: encoders, classifiers and detectors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from converter.errors import UnsupportedModelError
from converter.ir.program import MAIN

from ..empty_model import EmptyModel
from .examples import Inputs
from .inputs import is_dual_encoder
from .part import Function, Part, Tensors, taken_by
from .registry import FEATURES, Task


def single_pass_parts(empty: EmptyModel, task: Task, inputs: Inputs) -> dict[str, Part]:
    if task is not FEATURES:
        return {MAIN: single_pass(functools.partial(_forward, task.name, task.outputs.split()), inputs)}
    if {"input_ids", "pixel_values"} <= inputs.shapes.keys() and is_dual_encoder(empty.model):
        text = [name for name in inputs.shapes if name in ("input_ids", "attention_mask", "token_type_ids")]
        return {
            "text_model": single_pass(functools.partial(_embedding, "text"), inputs.only(text)),
            "vision_model": single_pass(
                functools.partial(_embedding, "image"), inputs.only(inputs.shapes.keys() - text)
            ),
        }
    pools = "pixel_values" in inputs.shapes and not empty.missing
    return {MAIN: single_pass(functools.partial(_features, pools), inputs)}


def single_pass(function: Function, inputs: Inputs) -> Part:
    return Part(function, inputs.shapes, inputs.examples[0], lambda _, interface: inputs.samples(interface))


def _tensors_from(module: Any, tensors: Tensors) -> Tensors:
    found = module(**tensors, **taken_by(module.forward, {"use_cache": False}))
    named = found.items() if isinstance(found, dict) else [("last_hidden_state", found)]
    return {name: y for name, y in named if isinstance(y, torch.Tensor)}


def _forward(task: str, outputs: Sequence[str], model: Any, **tensors: Any) -> Tensors:
    found = _tensors_from(model, tensors)
    if found.keys().isdisjoint(outputs):
        raise UnsupportedModelError(
            f"one call of {type(model).__name__} does not give the {outputs[0]} of {task}, but {', '.join(found)}",
            "build the steps that you need in a Python function, and convert that: see docs/pytorch.md",
        )
    return {name: found[name] for name in outputs if name in found}


def _features(pools: bool, model: Any, **tensors: Any) -> Tensors:
    """The last hidden state, or else all that the model gives. Of an encoder-decoder model, only the encoder runs."""
    found = _tensors_from(model.get_encoder() if model.config.is_encoder_decoder else model, tensors)
    if "last_hidden_state" not in found:
        return found
    results = {name: found[name] for name in ("last_hidden_state", *["pooler_output"] * pools) if name in found}
    if hasattr(model, "sentence_head"):
        results["sentence_embedding"] = model.sentence_head(found["last_hidden_state"], tensors["attention_mask"])
    return results


def _embedding(medium: str, model: Any, **tensors: Any) -> Tensors:
    """One half of a model such as CLIP. As in transformers, the embedding is not normalised."""
    return {f"{medium}_embeds": getattr(model, f"get_{medium}_features")(**tensors).pooler_output}
