"""Convert PyTorch, TensorFlow, Caffe, MegEngine and ONNX models to ONNX. A model converts correctly or is refused.

The names in `__all__` are the public API. Importing this package loads neither numpy nor a framework.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from converter.errors import (
    ConversionError,
    Refusal,
    SetupError,
    UnreadableModelError,
    UnsupportedModelError,
    UsageError,
    VerificationError,
)

if TYPE_CHECKING:
    from converter.api import convert, inspect, verify
    from converter.frontend.discovery import rules_for
    from converter.ir.builder import Builder
    from converter.report import Report
    from converter.runtimes.delegate import Delegate
    from converter.runtimes.session import Session

# The module of each name that is imported on first use.
_HOMES = {
    "convert": "api",
    "inspect": "api",
    "verify": "api",
    "rules_for": "frontend.discovery",
    "Builder": "ir.builder",
    "Report": "report",
    "Delegate": "runtimes.delegate",
    "Session": "runtimes.session",
}

__all__ = [
    "Builder",
    "ConversionError",
    "Delegate",
    "Refusal",
    "Report",
    "Session",
    "SetupError",
    "UnreadableModelError",
    "UnsupportedModelError",
    "UsageError",
    "VerificationError",
    "convert",
    "inspect",
    "rules_for",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'converter' has no attribute '{name}'")
    return getattr(importlib.import_module(f"converter.{_HOMES[name]}"), name)
