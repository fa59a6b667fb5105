"""TensorFlow Lite (LiteRT) files, read without TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from converter.frontend.contract import Format, Frontend
from converter.system.source import Source

if TYPE_CHECKING:
    from converter.ir.program import Program
    from converter.ir.rule_table import RuleTable
    from converter.options import SourceOptions


def _recognise(source: Source) -> str | None:
    return "tflite" if source.head(8)[4:] == b"TFL3" else None


def _load(source: Source, options: SourceOptions) -> Program:
    from .loading import load

    return load(source, options)


def _rule_tables() -> list[RuleTable]:
    from .rules import rule

    return [rule]


_FORMAT = Format("a TensorFlow Lite file", ("input_shapes", "input_tensors", "output_tensors", "signature"))
frontend = Frontend("tflite", "tensorflow", {"tflite": _FORMAT}, _recognise, _load, _rule_tables)
