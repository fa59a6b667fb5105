"""The table of TensorFlow Lite's rules.

A rule takes the operator's inputs, then its options as keywords, named as in `schemas/tflite.fbs`. It sees quantized
tensors as floats. The walk applies a fused `activation` unless the rule names it, and gives each result the type that
the file declares. A rule may also name `operator`, to get the `Operator`. The option `body` arrives as a `Callee`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from converter.ir.builder import Builder, Value
from converter.ir.rule_table import RuleTable
from converter.ops.complex import Complex

from ...tensorflow.rules import rule as tensorflow_rule
from ...tensorflow.rules.complex_numbers import apply_to_complex
from ..model import Subgraph

rule = RuleTable("tflite")

# These move or measure the stored integers of a quantized tensor. Their rules see them as they are.
COPYING = frozenset({
    "BITCAST", "BROADCAST_TO", "CAST", "DENSIFY", "DYNAMIC_UPDATE_SLICE", "EXPAND_DIMS", "FILL", "GATHER", "GATHER_ND",
    "PACK", "RESHAPE", "REVERSE_V2", "SELECT", "SELECT_V2", "SHAPE", "SLICE", "SPLIT", "SPLIT_V", "SQUEEZE",
    "STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK", "ZEROS_LIKE",
})  # fmt: skip
# These can combine quantized weights with float inputs.
MIXING_PRECISION = frozenset({
    "BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", "CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED",
    "LSTM", "RNN", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN",
})  # fmt: skip


@dataclass(frozen=True)
class Callee:
    graph: Subgraph
    call: Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class WithState:
    """What the rule of a recurrent operator returns."""

    outputs: list[Value]
    state: Mapping[int, Value]  # the new values of its inputs, by position


def apply_tensorflow(b: Builder, operator: str, inputs: Sequence[Any], attributes: Mapping[str, Any] = {}) -> Any:
    if any(isinstance(x, Complex) for x in inputs):
        return apply_to_complex(operator, b, inputs, attributes)
    return tensorflow_rule.apply(operator, b, inputs, attributes)
