"""Checks whether PyTorch is usable. An installation that fails to import counts as missing."""

from __future__ import annotations

import importlib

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
