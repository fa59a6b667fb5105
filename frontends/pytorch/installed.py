"""Whether PyTorch can be used here. One whose import fails counts as absent."""

from __future__ import annotations

import importlib.util

from converter.errors import missing_extra


def has_torch() -> bool:
    try:
        importlib.import_module("torch")
    except Exception:  # a broken install fails in many ways
        return False
    return True


def require_torch(purpose: str) -> None:
    if not has_torch():
        raise missing_extra("torch", purpose)


def require_transformers() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers", "huggingface_hub"))):
        raise missing_extra("transformers", "converting a Hugging Face model")
