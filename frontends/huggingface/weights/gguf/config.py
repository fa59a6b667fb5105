"""The config of a GGUF file: what transformers reads from the metadata, and the settings that it overlooks."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from transformers.models.auto import modeling_auto

from converter.errors import UnsupportedModelError
from converter.ir.weights import Array

HINT = "convert the model that the GGUF file was made from"
_OVERLOOKED = {
    "attention.key_length": "head_dim",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
}
# The constants of Llama 3's rotary scaling. The file holds only their effect on each frequency.
_LLAMA3_CONTEXT, _LLAMA3_LOW, _LLAMA3_HIGH = 8192, 1.0, 4.0


def read_config(path: Path, stated: Mapping[str, Any], rope_divisors: Array | None) -> Any:
    """`stated` is the architecture's metadata, and `rope_divisors` the tensor `rope_freqs`."""
    settings = transformers.PreTrainedConfig.get_config_dict(path.parent, gguf_file=path.name)[0]
    settings = {key: value for key, value in settings.items() if not key.startswith("_")}
    settings = {name: stated[key] for key, name in _OVERLOOKED.items() if isinstance(stated.get(key), int)} | settings
    if scaling := _rope_scaling(path, stated) or _llama3_scaling(path, stated, rope_divisors):
        if "rope_parameters" in settings:
            settings["rope_parameters"] |= scaling
        else:
            settings["rope_scaling"] = scaling
    config = transformers.AutoConfig.for_model(**settings)
    if not config.architectures:
        task = "SEQ_TO_SEQ_CAUSAL_LM" if config.is_encoder_decoder else "CAUSAL_LM"
        config.architectures = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES")[config.model_type]]
    return config


def _rope_scaling(path: Path, stated: Mapping[str, Any]) -> dict[str, Any]:
    kind, factor = stated.get("rope.scaling.type", "linear"), stated.get("rope.scaling.factor")
    if kind == "none" or not factor:
        return {}
    if kind not in ("linear", "yarn"):
        raise UnsupportedModelError(f"{path} has rotary scaling of the type {kind}", HINT)
    context = stated.get("rope.scaling.original_context_length") if kind == "yarn" else None
    return {"rope_type": kind, "factor": factor} | ({"original_max_position_embeddings": context} if context else {})


def _llama3_scaling(path: Path, stated: Mapping[str, Any], divisors: Array | None) -> dict[str, Any]:
    if divisors is None:
        return {}
    factor, frequencies = float(divisors.max()), stated["rope.freq_base"] ** -(np.arange(len(divisors)) / len(divisors))
    kept = np.clip((_LLAMA3_CONTEXT * frequencies / (2 * np.pi) - _LLAMA3_LOW) / (_LLAMA3_HIGH - _LLAMA3_LOW), 0, 1)
    if not np.allclose(divisors, 1 / ((1 - kept) / factor + kept), rtol=1e-3):
        raise UnsupportedModelError(f"{path} scales its rotary frequencies in a way that transformers lacks", HINT)
    return {
        "rope_type": "llama3", "factor": factor, "original_max_position_embeddings": _LLAMA3_CONTEXT,
        "low_freq_factor": _LLAMA3_LOW, "high_freq_factor": _LLAMA3_HIGH,
    }  # fmt: skip
