"""TensorFlow: SavedModels, frozen graphs, checkpoints and `tf.function`s; and Keras models, through `keras`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from converter.frontend import Frontend, RuleTable
from converter.options import Options
from converter.source import Source
from frontends.tensorflow import formats, keras

if TYPE_CHECKING:
    from converter.ir.program import Program


def _recognise(source: Source) -> str | None:
    return formats.recognise(source) or keras.recognise(source)


def _load(source: Source, options: Options) -> Program:
    if not formats.recognise(source) and keras.recognise(source):
        return keras.load(source, options)
    from frontends.tensorflow.loading import load

    return load(source, options)


def _rule_tables() -> list[RuleTable]:
    from frontends.tensorflow.rules import rule

    return [rule, *keras.rule_tables()]


frontend = Frontend(
    "tensorflow",
    _recognise,
    _load,
    _rule_tables,
    frozenset({"weights", "signature", "input_shapes", "input_tensors", "output_tensors"}),
)
