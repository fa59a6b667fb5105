"""The library's entry points. They raise subclasses of `ConversionError`, and never print or exit."""

from __future__ import annotations

import os
from typing import Any

from converter import pipeline
from converter.options import Options
from converter.report import Report, environment_errors
from converter.source import Source


def convert(model: object, output: str | os.PathLike[str] | None = None, **options: Any) -> Report:
    """Convert a model file, `file.py:callable`, `hf:ORG/NAME` or live object. Options mirror the flags."""
    with environment_errors():
        return pipeline.run(Source(model), output, Options.of(**options))
