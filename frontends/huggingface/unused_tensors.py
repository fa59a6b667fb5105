"""Judges the tensors of a checkpoint that the model does not use. They are normal only in another task's head."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from ..common.unused_weights import first_few, is_ignored, refuse_unused
from ..pytorch.live import tensors

# Constants that older versions of transformers saved: causal masks, sinusoid tables and version numbers.
_CONSTANTS = re.compile(r"(attn|attention)\.(bias|masked_bias|causal_mask)$|\._float_tensor$|\.version$")


def judge_unused(name: str, model: Any, unused: Sequence[str], ignored: Sequence[str]) -> list[str]:
    """Refuse tensors that mean that the config describes another architecture. Returns notes about the others.

    `name` names the repository, and `ignored` is the value of `--ignore-weights`.
    """
    prefix = f"{model.base_model_prefix}."
    doubtful = [
        key for key in unused if not (is_ignored(key, ignored) or _CONSTANTS.search(key) or _is_outside(model, key))
    ]
    relatives = _keys_of_other_tasks(model)
    while doubtful and (keys := next(relatives, None)) is not None:
        known = {key.removeprefix(prefix) for key in keys}
        doubtful = [key for key in doubtful if key.removeprefix(prefix) not in known]
    refuse_unused(name, doubtful, ())
    note = f"the checkpoint has {len(unused)} tensors that this model does not use: {first_few(unused)}"
    return [note] if unused else []


def _is_outside(model: Any, key: str) -> bool:
    """Whether the key belongs to a head beside the model's own parts."""
    if model.base_model is model and type(model).__name__ in (model.config.architectures or ()):
        return False  # the checkpoint was saved without any head
    part = key.partition(".")[0]
    return part != model.base_model_prefix and not hasattr(model, part) and not hasattr(model.base_model, part)


def _keys_of_other_tasks(model: Any) -> Iterator[list[str]]:
    """The keys of each class that transformers has for this config. Checkpoints often come from pretraining."""
    tables = [name for name in vars(modeling_auto) if re.fullmatch(r"MODEL\w*_MAPPING_NAMES", name)]
    names = list(model.config.architectures or ())
    for table in sorted(tables, key=lambda name: "PRETRAINING" not in name):
        found = getattr(modeling_auto, table).get(model.config.model_type, ())
        names += [found] if isinstance(found, str) else found
    for name in dict.fromkeys(names):
        try:
            with torch.device("meta"), tensors.quietly():
                kind = getattr(transformers, name)
                keys = list(kind(copy.deepcopy(model.config)).state_dict()) if _is_model(kind) else []
        except Exception:  # the class may be custom code, or need settings that this config lacks
            continue
        yield keys


def _is_model(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
