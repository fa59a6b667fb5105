"""The library's entry points. They raise subclasses of `ConversionError`, and never print or exit.

A model is a path, `file.py:callable`, `hf:ORG/NAME` or a live object. Options mirror the flags; `None` is the default.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from converter import pipeline
from converter.inspection import Inspection, inspect_model
from converter.options import Options
from converter.report import Report, environment_errors
from converter.source import Source
from converter.verification.existing import verify_existing


@environment_errors()
def convert(model: object, output: str | os.PathLike[str] | None = None, **options: Any) -> Report:
    """Convert a model to ONNX, or with `to="ir"` to a .cir file."""
    return pipeline.run(Source(model), output, Options.of(**options))


@environment_errors()
def inspect(model: object, *, graph: bool = False, **options: Any) -> Inspection:
    """Describe a model, and list what in it cannot be converted."""
    return inspect_model(Source(model), Options.of(**options), graph)


@environment_errors()
def verify(source: object, converted: str | os.PathLike[str], **options: Any) -> Report:
    """Compare an ONNX file with its source. Raises `VerificationError`, whose `report` says where they differ."""
    return verify_existing(Source(source), Path(converted), Options.of(**options))
