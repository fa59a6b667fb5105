"""PyTorch: `.pt2` files, source code, and live modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from converter.frontend import Frontend, RuleTable
from converter.options import Options
from converter.source import Source
from frontends.pytorch.formats import recognise

if TYPE_CHECKING:
    from converter.ir.program import Program


def _load(source: Source, options: Options) -> Program:
    from frontends.pytorch.loading import load

    return load(source, options)


def _rule_tables() -> Sequence[RuleTable]:
    from frontends.pytorch.rules import rule

    return [rule]


_HONOURED = frozenset({"weights", "weights_prefix", "method", "args", "task", "input_shapes"})
frontend = Frontend("pytorch", recognise, _load, _rule_tables, _HONOURED)
