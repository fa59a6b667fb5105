"""What the rest of the frontend sees of a model's files, however its weights are stored."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from converter.errors import UnreadableModelError, UsageError
from converter.ir.program import Program
from converter.ir.weights import Weight
from converter.options import SourceOptions
from converter.system.memory import fits_for_verification

from ..detect import ADAPTER_CONFIG, HUB_CHECKPOINTS
from ..empty_model import build_empty_model
from ..repository import AmendedRepository, Repository
from .adapted_config import adapted_config
from .adapter import Adapter
from .gguf import GgufFile, find_gguf
from .integers import QuantizedMatrix
from .naming import Naming
from .on_demand import fill
from .quantized import Quantization
from .quantized.lowering import keep_integers

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class Checkpoint:
    """`repository` has the config and tokenizer of the finished model: without quantization, and with its adapters."""

    def __init__(self, named: Repository, options: SourceOptions) -> None:
        self._base, self._adapters = named, []
        if not named.named_file and named.settings(ADAPTER_CONFIG):
            self._adapters.append(Adapter(named, options.ignore_weights))
            self._base = _base_of(self._adapters[0], with_code=options.trust_code)
        if options.adapter:
            self._adapters.append(Adapter(named.other(options.adapter, with_code=False), options.ignore_weights))
        path = find_gguf(self._base)
        self._gguf = path and GgufFile(path, options.ignore_weights)
        stated = None if path else self._base.settings("config.json").get("quantization_config")
        self._quantization = Quantization(self._base.source.name, stated) if stated else None
        self._in_floats = 0  # quantized weights that were joined or merged, and so lost their integers
        self._is_plain = not (self._adapters or self._gguf or self._quantization)
        self.repository = named if self._is_plain else self._amended(with_code=options.trust_code)

    def weights_for(self, model: Any) -> dict[str, Weight]:
        """The tensors by the model's own names, and those that it has no place for. No data is loaded."""
        naming = Naming(model, self._gguf.naming_rules(model) if self._gguf else None)
        saved = self._gguf.tensors(model) if self._gguf else self._base.weights()
        if self._quantization:
            saved = self._quantization.decoded(saved, naming)
        for adapter in self._adapters:
            saved = adapter.merged_before_renaming(saved, naming)
        weights = naming.renamed(saved)
        for adapter in self._adapters:
            weights = adapter.merged(weights, naming)
        self._in_floats = max(0, _quantized(saved) - _quantized(weights))
        return weights

    def load_model(self, builder: Any, config: Any, weights: Mapping[str, Weight], **settings: Any) -> Any:
        """The model to verify against. Where it can, transformers reads the weights, independently of our reading."""
        fits = fits_for_verification(sum(weight.nbytes for weight in set(weights.values())))
        if self._is_plain and fits:
            variant = self._base.variants.get("")
            return builder.from_pretrained(self._base.folder, config=config, variant=variant, **settings)
        model = build_empty_model(builder, config, lambda _: weights, **settings).model
        return fill(model, weights, on_demand=not fits)

    def finish(self, program: Program) -> Program:
        """Put quantized weights back into the lowered graphs as integers, and say what was read."""
        in_floats = 0 if self._is_plain else self._in_floats + sum(map(keep_integers, program.models.values()))
        for adapter in self._adapters:
            program.notes.append(f"the adapter {adapter.name} is merged into {self._base.source.name}")
        if reader := self._gguf or self._quantization:
            program.notes += reader.notes
        if in_floats:
            program.notes.append(f"{in_floats:,} quantized weights are stored as floats")
        return program

    def _amended(self, *, with_code: bool) -> Repository:
        if self._gguf:
            files = self._gguf.side_files()
            config = json.loads(files["config.json"])
        else:
            files = self._base.side_files() | (self._base.code_files() if with_code else {})
            config = self._base.settings("config.json")
        for adapter in self._adapters:
            own = adapter.repository.side_files()  # a tokenizer with added tokens, or the names of new labels
            if "tokenizer_config.json" in own and any(name.endswith(("vocab.json", ".txt", ".model")) for name in own):
                files.pop("tokenizer.json", None)  # it would take precedence over the adapter's vocabulary
            files |= own
            config = config and adapted_config(adapter.repository.settings("config.json") or config, adapter)
        config.pop("quantization_config", None)
        return AmendedRepository(self._base, files | {"config.json": json.dumps(config, indent=2).encode()})


def _quantized(weights: Mapping[str, Weight]) -> int:
    return sum(weight.size for weight in set(weights.values()) if isinstance(weight, QuantizedMatrix))


def _base_of(adapter: Adapter, *, with_code: bool) -> Repository:
    repository, name = adapter.repository, adapter.settings.get("base_model_name_or_path")
    if repository.settings("config.json") and repository.file(*HUB_CHECKPOINTS):
        return repository
    hint = f"name the base model yourself: convert BASE --adapter {adapter.name}"
    if not name or not isinstance(name, str):
        raise UsageError(f"the adapter {adapter.name} does not name its base model", hint)
    # A model's file may not lead us out of its folder, so only the user can name a base model on this machine.
    if repository.source.path and os.path.isdir(name):
        raise UsageError(
            f"the adapter {adapter.name} was trained on {name}, which is outside its folder",
            f"name the base model yourself: convert {name} --adapter {adapter.name}",
        )
    if not _HUB_ID.fullmatch(name):
        raise UnreadableModelError(f"the adapter {adapter.name} was trained on {name}, which is not here", hint)
    revision = adapter.settings.get("revision")
    return repository.other(f"hf:{name}@{revision}" if revision else f"hf:{name}", with_code=with_code)
