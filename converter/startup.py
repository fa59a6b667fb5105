"""Keeps the start of our own processes short."""

from __future__ import annotations

import gc
import importlib
import sys
import types
from typing import Any


def relax_collector() -> None:
    """A graph is many long-lived objects, which the collector would walk again and again for nothing."""
    gc.set_threshold(200_000, 30, 30)


def import_onnx_ir_lightly() -> None:
    """Import onnx_ir, with sympy put off until it is used: it is two thirds of that import, and we never use it."""
    if "sympy" in sys.modules or "onnx_ir" in sys.modules:
        return

    def real(name: str) -> Any:
        return getattr(importlib.import_module("sympy"), name)

    def deferred(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *arguments, **settings: real(name)(*arguments, **settings)

    stand_in = sys.modules["sympy"] = types.ModuleType("sympy")
    vars(stand_in)["__getattr__"] = deferred
    try:
        importlib.import_module("onnx_ir")
    finally:
        del sys.modules["sympy"]
        vars(stand_in)["__getattr__"] = real
