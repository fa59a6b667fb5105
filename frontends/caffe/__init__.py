"""Caffe: a `.prototxt` with its `.caffemodel`, of any generation and of the common forks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from converter.frontend import Frontend, RuleTable
from converter.options import Options
from converter.source import Source
from frontends.caffe.files import format_of

if TYPE_CHECKING:
    from converter.ir.program import Program


def _recognise(source: Source) -> str | None:
    return format_of(source.path) if source.path and source.path.is_file() else None


def _load(source: Source, options: Options) -> Program:
    from frontends.caffe.lowering import load

    return load(source, options)


def _rule_tables() -> list[RuleTable]:
    from frontends.caffe.rules import rule

    return [rule]


frontend = Frontend(
    "caffe", _recognise, _load, _rule_tables, frozenset({"weights", "input_shapes", "input_tensors", "output_tensors"})
)
