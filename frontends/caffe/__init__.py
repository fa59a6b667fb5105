"""Caffe: a `.prototxt` with its `.caffemodel`, of any generation and of the common forks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from converter.frontend.contract import Format, Frontend
from converter.ir.rule_table import RuleTable
from converter.options import SourceOptions
from converter.system.source import Source

from .files import format_of

if TYPE_CHECKING:
    from converter.ir.program import Program


def _recognise(source: Source) -> str | None:
    return format_of(source.path) if source.path and source.path.is_file() else None


def _load(source: Source, options: SourceOptions) -> Program:
    from .lowering import load

    return load(source, options)


def _rule_tables() -> list[RuleTable]:
    from .rules import rule

    return [rule]


_FORMAT = Format("a Caffe model", ("weights", "ignore_weights", "input_shapes", "input_tensors", "output_tensors"))
_FORMATS = dict.fromkeys(("prototxt", "caffemodel", "hdf5", "solver"), _FORMAT)
frontend = Frontend("caffe", "caffe", _FORMATS, _recognise, _load, _rule_tables)
