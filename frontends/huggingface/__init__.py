"""Hugging Face repositories, on the Hub or in a folder, converted by running transformers' own code."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

from converter.errors import missing_extra
from converter.frontend.contract import Format, Frontend
from converter.options import SourceOptions
from converter.system.source import Source

from .detect import PIPELINE_INDEX, recognise

if TYPE_CHECKING:
    from converter.ir.program import Program


def _load(source: Source, options: SourceOptions) -> Program:
    if not all(map(importlib.util.find_spec, ("torch", "transformers", "huggingface_hub"))):
        raise missing_extra("transformers", "converting a Hugging Face model")
    from .repository import Repository

    # Importing transformers is slow, so report a wrong repository id first.
    repository = Repository(source, with_code=options.trust_code)
    if not repository.named_file and repository.settings(PIPELINE_INDEX):
        if not importlib.util.find_spec("diffusers"):
            raise missing_extra("diffusers", "converting a diffusion pipeline")
        from . import diffusion

        return diffusion.load(repository, options)
    from .loading import load
    from .weights.checkpoint import Checkpoint

    checkpoint = Checkpoint(repository, options)
    return checkpoint.finish(load(checkpoint, options))


_FORMAT = Format(
    "a Hugging Face model",
    ("task", "adapter", "input_shapes", "ignore_weights"),
    "leave it out, or convert the model's source",
)
frontend = Frontend("huggingface", "pytorch", {"huggingface": _FORMAT}, recognise, _load)
