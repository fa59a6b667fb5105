"""PyTorch: `.pt2` files, source code, and live modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from converter.frontend.contract import Frontend
from converter.ir.rule_table import RuleTable
from converter.options import SourceOptions
from converter.system.source import Source

from .files.detect import FORMATS, recognise

if TYPE_CHECKING:
    from converter.ir.program import Program


def _load(source: Source, options: SourceOptions) -> Program:
    from .loading import load

    return load(source, options)


def _rule_tables() -> Sequence[RuleTable]:
    from .rules import rule

    return [rule]


frontend = Frontend("pytorch", "pytorch", FORMATS, recognise, _load, _rule_tables)
