"""Keras layers as ONNX, one module for each family. Importing this package fills the table."""

import importlib
import pkgutil

from ..table import rule

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["rule"]
