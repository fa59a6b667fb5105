"""Reads a LoRA adapter as PEFT saves it, and merges it into a model's lazy weights."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from onnx_ir import DataType
from transformers.pytorch_utils import Conv1D

from converter.errors import UnreadableModelError, UnsupportedModelError
from converter.ir.weights import Array, Weight, computed

from ...common.unused_weights import is_ignored, refuse_unused
from ...pytorch.files.checkpoints import read_weights
from ..detect import ADAPTER_CONFIG
from ..repository import Repository
from .low_rank import LowRank
from .naming import Naming

FLOAT = DataType.FLOAT
# The end of a saved key, and what that tensor is to its layer.
_ROLES = {
    "lora_A.weight": "down", "lora_embedding_A": "down", "lora_B.weight": "up", "lora_embedding_B": "up",
    "lora_B.bias": "bias", "lora_magnitude_vector": "magnitude", "lora_magnitude_vector.weight": "magnitude",
    "token_adapter.trainable_tokens_delta": "tokens",
}  # fmt: skip
_LAYER_KEY = re.compile(rf"(.+)\.({'|'.join(map(re.escape, _ROLES))})")
_WRAPPED = ".base_layer"  # PEFT's name for a layer inside its adapter
_WRAPPERS = re.compile(r"\.(base_layer|modules_to_save(\.default)?|token_adapter)(?=\.)")
# Settings that make an adapter compute something other than a fixed change to each weight.
_VARIANTS = (
    "alora_invocation_tokens", "arrow_config", "kasa_config", "layer_replication", "monteclora_config", "use_bdlora",
    "use_qalora",
)  # fmt: skip
# The other ways to start training, such as PiSSA, also change the base model's weights, and PEFT does not save those.
_PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")
_MERGE_HINT = "merge it with PEFT's merge_and_unload(), save that model, and convert it"

Parts = dict[str, Weight]  # one layer's tensors, by role


class Adapter:
    def __init__(self, repository: Repository, ignored: Sequence[str]) -> None:
        """`ignored` is the value of `--ignore-weights`."""
        self.repository, self.name = repository, repository.source.name
        self.settings: dict[str, Any] = repository.settings(ADAPTER_CONFIG)
        self._check_settings()
        path = repository.file("adapter_model.safetensors", "adapter_model.bin")
        if path is None or not (saved := read_weights(path)):
            raise UnreadableModelError(
                f"the adapter {self.name} has no weights: adapter_model.safetensors is missing or holds nothing",
                "check that all its files were copied, or save it again",
            )
        self.replacements: dict[str, Weight] = {}  # whole tensors that were trained: heads, biases, embeddings
        self._layers: dict[str, Parts] = {}
        for saved_key, weight in saved.items():
            key = saved_key.removeprefix("base_model.model.")
            if is_ignored(key, ignored) or is_ignored(saved_key, ignored):
                continue
            if found := _LAYER_KEY.fullmatch(key):
                self._layers.setdefault(found[1], {})[_ROLES[found[2]]] = weight
            elif ".original_module." not in key:
                self.replacements[_WRAPPERS.sub("", key)] = weight

    def _check_settings(self) -> None:
        settings = self.settings
        if not settings:
            raise UnreadableModelError(f"{self.name} has no {ADAPTER_CONFIG}", "name an adapter that PEFT saved")
        if (kind := settings.get("peft_type")) != "LORA":
            raise UnsupportedModelError(f"{self.name} is an adapter of the kind {kind}, and not LoRA", _MERGE_HINT)
        if variant := next(filter(settings.get, _VARIANTS), None):
            raise UnsupportedModelError(f"the adapter {self.name} uses {variant}, which we cannot merge", _MERGE_HINT)
        if (start := settings.get("init_lora_weights")) not in _PLAIN_STARTS:
            raise UnsupportedModelError(
                f"the adapter {self.name} was started with {start}, and so belongs to a changed copy of its base model",
                _MERGE_HINT,
            )

    def merged_before_renaming(self, saved: Mapping[str, Weight], naming: Naming) -> dict[str, Weight]:
        """Merge into the layers that transformers has split or joined since the adapter was trained."""
        saved, prefix = dict(saved), f"{naming.model.base_model_prefix}."
        for layer, parts in self._layers.items():
            if self._is_outdated(layer, naming):
                keys = (f"{layer}.weight", f"{layer}.weight".removeprefix(prefix), f"{prefix}{layer}.weight")
                key = next((key for key in keys if key in saved), keys[0])
                self._merge_layer(saved, key, layer, parts, inputs_first=False)
        return saved

    def merged(self, weights: Mapping[str, Weight], naming: Naming) -> dict[str, Weight]:
        """`weights` has the model's own names. A change to a tied tensor unties it, as in PEFT."""
        replacements = naming.renamed(self.replacements, tie=False)
        refuse_unused(f"the adapter {self.name}", (key for key in replacements if key not in naming.own), ())
        merged = dict(weights) | replacements
        for layer, parts in self._layers.items():
            if self._is_outdated(layer, naming):
                continue
            if parameter := self._targeted_parameter(layer, naming):
                self._merge_parameter(merged, parameter, parts, naming)
                continue
            key = naming.name_of(f"{layer}.weight")[0]
            inputs_first = key in naming.own and isinstance(naming.layer_of(key), torch.nn.Embedding | Conv1D)
            if "tokens" in parts:
                self._replace_tokens(merged, key, layer, parts["tokens"], naming)
            else:
                self._merge_layer(merged, key, layer, parts, inputs_first=inputs_first)
        if self.settings.get("ensure_weight_tying"):
            for keys in naming.tied_groups():
                if changed := [merged[key] for key in keys if merged.get(key) is not weights.get(key)]:
                    merged |= {key: changed[0] for key in keys if merged.get(key) is weights.get(key)}
        return merged

    def _is_outdated(self, layer: str, naming: Naming) -> bool:
        return naming.name_of(f"{layer}.weight")[1] is not None

    def _merge_layer(self, weights: Parts, key: str, layer: str, parts: Parts, *, inputs_first: bool) -> None:
        change = self._change(layer, parts, rank_shared_by=1)
        if key not in weights or not change.fits(weights[key], inputs_first=inputs_first):
            raise self._misfit(layer, weights.get(key))
        weights[key] = change.added_to(weights[key], inputs_first=inputs_first)
        if "bias" in parts:
            key = key.removesuffix("weight") + "bias"
            if key not in weights:
                raise UnsupportedModelError(
                    f"the adapter {self.name} adds a bias to '{layer}', which has none to merge it into",
                    "load it with PEFT in a Python function, and convert that: see docs/pytorch.md",
                )
            added = parts["bias"].cast(FLOAT).scaled(change.scale)
            weights[key] = computed(FLOAT, added.dims, np.add, weights[key].cast(FLOAT), added)

    def _targeted_parameter(self, layer: str, naming: Naming) -> str | None:
        """PEFT wraps a module once for each of its `target_parameters`, with the first one innermost."""
        module = layer.replace(_WRAPPED, "")
        targets = tuple(f".{target}" for target in self.settings.get("target_parameters") or ())
        keys = [key for key in naming.own if key.rpartition(".")[0] == module and f".{key}".endswith(targets)]
        depth = layer.count(_WRAPPED)
        return keys[-1 - depth] if depth < len(keys) else None

    def _merge_parameter(self, weights: Parts, key: str, parts: Parts, naming: Naming) -> None:
        base = weights.get(key)
        if base is None or len(base.dims) != 3:
            self._merge_layer(weights, key, key, parts, inputs_first=False)
            return
        change = self._change(key, parts, rank_shared_by=base.dims[0])
        if not change.fits_experts(base):
            raise self._misfit(key, base)
        weights[key] = change.added_to_experts(base, inputs_first=getattr(naming.layer_of(key), "is_transposed", False))

    def _replace_tokens(self, weights: Parts, key: str, layer: str, rows: Weight, naming: Naming) -> None:
        """`trainable_token_indices` trains some rows of a table. The tensors that are tied to it follow."""
        indices = self.settings.get("trainable_token_indices")
        if isinstance(indices, dict):
            indices = next((chosen for name, chosen in indices.items() if layer.endswith(name)), None)
        table = weights.get(key)
        if table is None or not indices or rows.dims != (len(indices), *table.dims[1:]):
            raise self._misfit(layer, table)

        def replace(table: Array, rows: Array) -> Array:
            table = table.astype(np.float32)
            table[indices] = rows
            return table

        tied = next((keys for keys in naming.tied_groups() if key in keys), [key])
        weights |= dict.fromkeys(tied, computed(FLOAT, table.dims, replace, table, rows))

    def _change(self, layer: str, parts: Parts, rank_shared_by: int) -> LowRank:
        if lacking := [role for role in ("down", "up") if role not in parts or not parts[role].size]:
            raise UnreadableModelError(
                f"the adapter {self.name} lacks the {lacking[0]} matrix of '{layer}'",
                "save it again; with DeepSpeed or FSDP, gather its weights first",
            )
        # The shapes tell the rank, so `rank_pattern` is not needed.
        rank, patterns = parts["down"].dims[0] / rank_shared_by, self.settings.get("alpha_pattern") or {}
        alphas = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", layer))
        alpha = next(alphas, self.settings.get("lora_alpha", 8))
        scale = alpha / (math.sqrt(rank) if self.settings.get("use_rslora") else rank)
        return LowRank(parts["down"], parts["up"], scale, parts.get("magnitude"))

    def _misfit(self, layer: str, base: Weight | None) -> UnreadableModelError:
        found = "the model has no such weight" if base is None else f"the model's weight is {list(base.dims)}"
        trained_on = self.settings.get("base_model_name_or_path") or "another model"
        return UnreadableModelError(
            f"the adapter {self.name} does not fit the model at '{layer}': {found}",
            f"it was trained on {trained_on}; convert that, with the same --task",
        )
