"""The changes that training with an adapter makes to a model's config. PEFT saves none of them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from transformers.models.auto import modeling_auto

from .adapter import Adapter

# For each of PEFT's `task_type`s, the middle of the name of transformers' table of classes.
_TASKS = {
    "CAUSAL_LM": "_FOR_CAUSAL_LM", "SEQ_2_SEQ_LM": "_FOR_SEQ_TO_SEQ_CAUSAL_LM", "FEATURE_EXTRACTION": "",
    "SEQ_CLS": "_FOR_SEQUENCE_CLASSIFICATION", "TOKEN_CLS": "_FOR_TOKEN_CLASSIFICATION",
    "QUESTION_ANS": "_FOR_QUESTION_ANSWERING",
}  # fmt: skip
_TOKEN_TABLE = re.compile(r"(.*\.)?(embed_tokens|word_embeddings|wte|embed_in|shared|lm_head)\.weight")
_CLASSIFIER = re.compile(r"(score|classifier|(classifier|classification_head)\.out_proj)\.weight")


def adapted_config(config: Mapping[str, Any], adapter: Adapter) -> dict[str, Any]:
    config = dict(config)
    if architecture := _architecture(config, adapter.settings):
        config["architectures"] = [architecture]
    for key, weight in adapter.replacements.items():
        if _TOKEN_TABLE.fullmatch(key):
            if isinstance(config.get("text_config"), dict):
                config["text_config"] = config["text_config"] | {"vocab_size": weight.dims[0]}
            else:
                config["vocab_size"] = weight.dims[0]
        elif _CLASSIFIER.fullmatch(key) and len(config.get("id2label") or ()) != weight.dims[0]:
            labels = {f"LABEL_{index}": index for index in range(weight.dims[0])}
            config |= {"id2label": {index: label for label, index in labels.items()}, "label2id": labels}
            config.pop("num_labels", None)
    return config


def _architecture(config: Mapping[str, Any], settings: Mapping[str, Any]) -> str | None:
    """The class that the adapter was trained on, unless that is the base model's own."""
    task, saved = settings.get("task_type"), config.get("architectures") or ()
    if task not in _TASKS:
        return (settings.get("auto_mapping") or {}).get("base_model_class")
    # People also give these tasks for a model that reads images or audio.
    if task in ("CAUSAL_LM", "SEQ_2_SEQ_LM") and any(name.endswith("ForConditionalGeneration") for name in saved):
        return None
    found = getattr(modeling_auto, f"MODEL{_TASKS[task]}_MAPPING_NAMES").get(config.get("model_type"))
    return found if isinstance(found, str) else None
