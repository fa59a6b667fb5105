"""Builds a model with transformers twice: without weights for capture, and with weights for verification."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from converter.errors import (
    ConversionError,
    SetupError,
    UnreadableModelError,
    UsageError,
    first_line,
)
from converter.ir.program import Arrays
from converter.options import SourceOptions

from ..pytorch.live import tensors
from .empty_model import build_empty_model
from .repository import Repository
from .stand_ins import EXPERTS, rotary
from .tasks.part import Function
from .tasks.registry import FEATURES, WITH_ATTENTIONS, choose_task
from .tasks.sentences import SentenceHead
from .weights.checkpoint import Checkpoint

_PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


class Pretrained:
    def __init__(self, checkpoint: Checkpoint, options: SourceOptions) -> None:
        self._checkpoint = checkpoint
        self._repository = repository = checkpoint.repository
        self._settings = {"dtype": torch.float32, "trust_remote_code": options.trust_code}
        with self._building():
            self._config = _read_config(repository, options.trust_code)
            embeds = bool(repository.settings("modules.json", list))
            self._has_preprocessor = any(map(repository.settings, _PREPROCESSOR_FILES))
            self.task = choose_task(
                self._config, options.task, embeds_sentences=embeds, has_preprocessor=self._has_preprocessor
            )
            self._builder = self.task.builder(self._config)
            self._head = SentenceHead(repository) if embeds and self.task is FEATURES else None
            if self.task is WITH_ATTENTIONS:
                self._settings["attn_implementation"] = "eager"  # the only one that gives its weights
            self.empty = build_empty_model(
                self._builder,
                self._config,
                checkpoint.weights_for,
                experts_implementation=EXPERTS,
                **self._settings,
            )
        self._add_head(self.empty.model)

    def preprocessor(self, medium: str) -> Any:
        """What prepares the model's images or sounds. `None` if it has none, or that needs an absent package."""
        kind = transformers.AutoFeatureExtractor if medium == "audio" else transformers.AutoImageProcessor
        if self._has_preprocessor:
            with self._building(), contextlib.suppress(ImportError):
                trusted = self._settings["trust_remote_code"]
                return kind.from_pretrained(self._repository.folder, trust_remote_code=trusted)
        return None

    def run(self, function: Function, inputs: Arrays) -> Arrays:
        """Run the model with its weights."""
        rotary.forget_earlier_texts(self._loaded)
        with tensors.quietly(), torch.no_grad():
            results = function(self._loaded, **{name: tensors.to_tensor(x) for name, x in inputs.items()})
        return {name: tensors.to_array(y) for name, y in results.items()}

    @functools.cached_property
    def _loaded(self) -> Any:
        with self._building():
            model = self._checkpoint.load_model(self._builder, self._config, self.empty.weights, **self._settings)
        return self._add_head(model)

    def _add_head(self, model: Any) -> Any:
        if self._head is not None:
            model.sentence_head = self._head
        return model

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        name = self._repository.source.name
        try:
            with tensors.quietly():
                yield
        except (ConversionError, MemoryError):
            raise
        except ImportError as error:
            raise SetupError(f"{name} needs another package: {first_line(error)}", "install it") from error
        except Exception as error:  # a bad config can raise any exception
            raise UnreadableModelError(
                f"transformers cannot build {name}: {type(error).__name__}: {first_line(error)}",
                "check its config.json, and that from_pretrained loads it; a new model may need a newer transformers",
            ) from error


def _read_config(repository: Repository, trust_code: bool) -> Any:
    name, settings = repository.source.name, repository.settings("config.json")
    if not settings:
        raise UnreadableModelError(f"{name} has no config.json", "choose a model of transformers or timm")
    if settings.get("auto_map") and settings.get("model_type") not in transformers.CONFIG_MAPPING and not trust_code:
        raise UsageError(
            f"{name} has custom model code, and converting it would run that code",
            "read its .py files, and pass --trust-code if you trust them",
        )
    config = transformers.AutoConfig.from_pretrained(repository.folder, trust_remote_code=trust_code)
    config.return_dict = True
    if config.model_type == "timm_wrapper" and config.model_args:
        config.model_args.pop("num_classes", None)  # timm saves it twice, and transformers would pass both
    return config
