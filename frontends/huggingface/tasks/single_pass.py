"""Models that need only one forward pass: encoders, classifiers and detectors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from frontends.huggingface.tasks.inputs import Inputs, parameters_of
from frontends.huggingface.tasks.part import Part, Tensors


def single_pass(inputs: Inputs, outputs: Sequence[str]) -> Part:
    function = functools.partial(_forward, outputs)
    return Part(function, inputs.shapes, inputs.example(), lambda _, interface: inputs.samples(interface))


def _forward(outputs: Sequence[str], model: Any, **tensors: Any) -> Tensors:
    """Run the model. For feature extraction with an encoder-decoder model, run only the encoder."""
    features = "last_hidden_state" in outputs
    module = model.get_encoder() if features and model.config.is_encoder_decoder else model
    settings = {"use_cache": False} if "use_cache" in parameters_of(module) else {}
    found = module(**tensors, **settings)
    results = {name: found[name] for name in outputs}
    if features and hasattr(model, "sentence_head"):
        results["sentence_embedding"] = model.sentence_head(found["last_hidden_state"], tensors["attention_mask"])
    return results
