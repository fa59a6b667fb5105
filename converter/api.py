"""The library's entry points. They raise subclasses of `ConversionError`, and never print or exit.

A model is a path, `file.py:callable`, `hf:ORG/NAME` or a live object. Options mirror the flags; `None` is the default.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from converter.options import Options
from converter.pipeline.convert import convert_model
from converter.pipeline.inspect import Inspection, inspect_model
from converter.pipeline.verify import verify_existing
from converter.report import Report
from converter.system.guest import library_call
from converter.system.source import Source


@library_call()
def convert(model: object, output: str | os.PathLike[str] | None = None, **options: Any) -> Report:
    """Convert a model to ONNX, or with `to="ir"` to a .cir file."""
    return convert_model(Source(model), output, Options.of(**options))


@library_call()
def inspect(model: object, *, graph: bool = False, **options: Any) -> Inspection:
    """Describe a model, and list what in it cannot be converted."""
    return inspect_model(Source(model), Options.of(**options), graph)


@library_call()
def verify(source: object, converted: str | os.PathLike[str], **options: Any) -> Report:
    """Compare an ONNX file with its source. Raises `VerificationError`, whose `report` says where they differ."""
    return verify_existing(Source(source), Path(converted), Options.of(**options))
