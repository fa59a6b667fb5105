"""Whether PyTorch and transformers can be used here. One whose import fails counts as absent."""

from __future__ import annotations

import importlib.util
from pathlib import Path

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


def import_transformers() -> None:
    """It reads the source of all its models twice, since its cache knows their folder by another spelling."""
    from unittest import mock

    from transformers import __version__
    from transformers.utils import import_utils

    if not __version__.startswith("5.27."):  # whose private function this is
        return
    scan = import_utils.define_import_structure
    with mock.patch.object(import_utils, "define_import_structure", lambda file: scan(Path(file).parent)):
        importlib.import_module("transformers.models")
