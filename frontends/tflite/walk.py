"""Runs through a subgraph's operators in order, and applies the rules."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Skipped, Value
from converter.ir.rule_table import keywords_of
from converter.ir.weights import ArrayWeight
from converter.system import limits

from ..tensorflow.rules.creation import stored_tensor
from .control_flow import CONTROL_FLOW, subgraphs_of
from .custom import custom_options
from .flex import is_flex, lower_flex
from .model import Model, Operator, Subgraph, Tensor
from .quantization import dequantized, dequantized_as_signed, quantized, stored_type
from .rules import rule
from .rules.activations import fused
from .rules.table import COPYING, MIXING_PRECISION, Callee, WithState
from .variables import RESOURCE_OPERATORS, RESOURCE_WRITES, Store, lower_resource

_REFUSED = object()  # in place of the results of an operator that was refused
_ONLY_PRINT = ("FlexPrintV2", "FlexNoOp")


class Walk:
    def __init__(self, b: Builder, model: Model, store: Store) -> None:
        self.b, self.store, self._model = b, store, model
        self._active: list[int] = []  # the subgraphs that are being called
        self._initialized: set[int] = set()
        self._effects: dict[int, bool] = {}
        self._steps = 0

    def subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self._model.subgraphs):
            raise ValueError(f"there is no subgraph {index}")
        return self._model.subgraphs[index]

    def has_effects(self, operator: Operator) -> bool:
        """Whether it changes a variable or a table, or checks a condition."""
        if operator.kind in RESOURCE_WRITES or any(x and x.is_variable for x in operator.inputs):
            return True
        for index in subgraphs_of(operator):
            if index not in self._effects:
                self._effects[index] = False  # a damaged subgraph may call itself
                self._effects[index] = any(map(self.has_effects, self.subgraph(index).operators))
            if self._effects[index]:
                return True
        return not operator.outputs and operator.kind not in _ONLY_PRINT

    def needed(self, graph: Subgraph, given: Collection[Tensor], wanted: Sequence[Tensor]) -> list[Operator]:
        """The operators that compute `wanted` from `given`, and those with effects."""
        tensors, operators = set(wanted), []
        for operator in reversed(graph.operators):
            if any(x in tensors and x not in given for x in operator.outputs) or self.has_effects(operator):
                operators.append(operator)
                tensors.update(filter(None, operator.inputs))
        return operators[::-1]

    def initialize(self, graph: Subgraph) -> None:
        """Run the subgraphs that give variables and tables their first values."""
        self.store.initializing = True
        for operator in graph.operators:
            if operator.kind == "CALL_ONCE":
                with self.b.lowering(operator.kind, "initialization"):
                    self._initialized.add(operator.options["body"])
                    self.call(operator.options["body"], [])
        self.store.initializing = False

    def call(self, index: int, arguments: Sequence[Any]) -> list[Any]:
        graph = self.subgraph(index)
        if index in self._active or len(arguments) != len(graph.inputs):
            raise ValueError(f"subgraph {index} calls itself, or takes other arguments")
        self._active.append(index)
        try:
            return self.run(graph, dict(zip(graph.inputs, arguments, strict=True)), graph.outputs)
        finally:
            self._active.pop()

    def run(self, graph: Subgraph, given: Mapping[Tensor, Any], wanted: Sequence[Tensor]) -> list[Any]:
        values = dict(given)
        for operator in self.needed(graph, given, wanted):
            self._steps += 1
            limits.check("the number of operators, counting each call", self._steps, limits.NODES)
            results = [_REFUSED] * len(operator.outputs)
            with self.b.lowering(operator.kind, operator.name):
                inputs = [tensor and self._value(tensor, values) for tensor in operator.inputs]
                results = self._lower(operator, inputs)
            values.update((x, result) for x, result in zip(operator.outputs, results, strict=True) if x not in given)
        return [self._value(tensor, values) for tensor in wanted]

    def _value(self, tensor: Tensor, values: dict[Tensor, Any]) -> Any:
        if tensor not in values:
            if tensor.is_variable:
                return self.store.read(self.b, tensor)
            weight = tensor.weight
            if weight is None and 0 in tensor.shape and tensor.dtype != DataType.UNDEFINED:
                weight = ArrayWeight(np.zeros([size or 0 for size in tensor.shape], tensor.dtype.numpy()))
            if weight is None:
                raise ValueError(f"nothing computes '{tensor.name}' before it is read")
            values[tensor] = stored_tensor(self.b, weight.cast(stored_type(tensor)), tensor.name)
        if values[tensor] is _REFUSED:
            raise Skipped
        return values[tensor]

    def _lower(self, operator: Operator, inputs: list[Any]) -> list[Any]:
        if is_flex(operator):
            results = _listed(lower_flex(self.b, self.store, operator, inputs))
        elif operator.kind in CONTROL_FLOW:
            results = CONTROL_FLOW[operator.kind](self, operator, inputs)
        elif operator.kind in RESOURCE_OPERATORS:
            results = lower_resource(self.b, self.store, operator, inputs)
        elif operator.kind == "CALL_ONCE":
            if operator.options["body"] not in self._initialized:
                raise Refusal("it initializes variables inside a branch or a loop")
            results = []
        else:
            results = self._apply_rule(operator, inputs)
        if len(results) < len(operator.outputs):
            raise Refusal(f"it has {len(operator.outputs)} outputs, and its rule gives {len(results)}")
        for tensor, value in zip(operator.outputs, results, strict=False):
            # Quantized tensors are left out: a value that rounds the other way is no fault.
            is_new = isinstance(value, Value) and not any(value is x for x in inputs)
            if is_new and not self._active and not tensor.quantization:
                self.b.record(value, tensor.name)
        return results[: len(operator.outputs)]

    def _apply_rule(self, operator: Operator, inputs: list[Any]) -> list[Any]:
        b, named = self.b, keywords_of(rule.require(operator.kind))
        options = dict(operator.options)
        if operator.custom is not None:
            options = {"custom": operator.custom} if "custom" in named else custom_options(operator)
        activation = "NONE" if "activation" in named else options.pop("activation", "NONE")
        if "operator" in named:
            options["operator"] = operator
        if "body" in options:
            options["body"] = Callee(self.subgraph(options["body"]), functools.partial(self.call, options["body"]))
        if operator.kind in COPYING:
            return _listed(rule.apply(operator.kind, b, inputs, options))
        mixed = operator.kind in MIXING_PRECISION and operator.outputs[0].dtype.is_floating_point()
        real = dequantized_as_signed if mixed else dequantized
        inputs = [
            real(b, x, tensor.quantization) if tensor and tensor.quantization and isinstance(x, Value) else x
            for tensor, x in zip(operator.inputs, inputs, strict=True)
        ]
        returned = rule.apply(operator.kind, b, inputs, options)
        if isinstance(returned, WithState):
            for position, state in returned.state.items():
                if (tensor := operator.inputs[position]) and tensor.is_variable:
                    self.store.write(tensor, self._stored(b.Reshape(state, b.shape(inputs[position])), tensor))
            returned = returned.outputs
        return [
            self._stored(fused(b, y, activation), tensor) if isinstance(y, Value) else y
            for tensor, y in zip(operator.outputs, _listed(returned), strict=False)
        ]

    def _stored(self, real: Value, tensor: Tensor) -> Value:
        if tensor.dtype == DataType.UNDEFINED:
            raise Refusal("ONNX lacks the type of its result")
        if tensor.quantization:
            return quantized(self.b, real, tensor.quantization, stored_type(tensor))
        return self.b.cast(real, stored_type(tensor))


def _listed(returned: Any) -> list[Any]:
    return list(returned) if type(returned) in (list, tuple) else [returned]
