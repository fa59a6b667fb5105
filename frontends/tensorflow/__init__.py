"""TensorFlow: SavedModels, frozen graphs, checkpoints and `tf.function`s."""

from __future__ import annotations

from typing import TYPE_CHECKING

from converter.frontend.contract import Format, Frontend
from converter.ir.rule_table import RuleTable
from converter.options import SourceOptions
from converter.system.source import Source

from .files import detect

if TYPE_CHECKING:
    from converter.ir.program import Program


def _load(source: Source, options: SourceOptions) -> Program:
    from .loading import load

    return load(source, options)


def _rule_tables() -> list[RuleTable]:
    from .rules import rule
    from .stablehlo.rules import rule as stablehlo_rule

    return [rule, stablehlo_rule]


_GRAPH_OPTIONS = ("input_shapes", "input_tensors", "output_tensors")
_FILE_OPTIONS = (*_GRAPH_OPTIONS, "weights", "ignore_weights")
_FORMATS = {
    detect.SAVED_MODEL: Format("a SavedModel", (*_FILE_OPTIONS, "signature")),
    detect.GRAPH: Format("a frozen graph", _FILE_OPTIONS),
    detect.META_GRAPH: Format("a .meta file", _FILE_OPTIONS),
    detect.FUNCTION: Format("a tf.function", _GRAPH_OPTIONS),
}
frontend = Frontend("tensorflow", "tensorflow", _FORMATS, detect.recognise, _load, _rule_tables)
