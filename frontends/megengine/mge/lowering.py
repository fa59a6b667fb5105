"""Lowers the operators of a dumped graph that its outputs need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from converter.errors import Refusal, UnreadableModelError, UsageError, suggest
from converter.ir.builder import Builder, Skipped, Value
from converter.ir.origins import Origin, SourceTensor
from converter.ir.program import ScriptReference
from converter.ir.weights import FileWeight
from converter.options import SourceOptions

from ...common.inputs import Declared, add_inputs
from ..element_types import ElementType, Quantized, element_type, stored_type
from ..network import Lowered
from ..rules import rule
from ..rules.quantization import converted, dequantized, integers
from .layouts import in_plain_layout
from .reader import CONSTANTS, INPUT, Operator, Tensor, read_graph

_PRODUCTS = ("Convolution", "ConvolutionBackwardData", "ConvBiasForward", "MatrixMul", "BatchedMatrixMul", "Dot")


class DumpedGraph:
    def __init__(self, path: Path, options: SourceOptions) -> None:
        self.path = path
        self.graph = read_graph(path, rule.rules)
        self.producers = {number: operator for operator in self.graph.operators for number in operator.outputs}
        self.tensors = self._source_tensors()
        cut = {self._variable(name, "--input-tensor"): name for name in options.input_tensors}
        outputs = [(name, self._variable(name, "--output-tensor")) for name in options.output_tensors]
        self.outputs: dict[str, int] = {}
        for index, (name, number) in enumerate(outputs or self.graph.outputs):
            # A file with embedded test cases compares each output with an extra input. Skip the comparison, which also
            # drops that input.
            while self.producers[number].type == "AssertEqual" and len(self.producers[number].inputs) > 1:
                number = self.producers[number].inputs[1]
            self.outputs[name if name and name not in self.outputs else f"output_{index}"] = number
        self.operators = self._needed(cut)
        self.fed = {self.tensors[op.outputs[0]].key: op.outputs[0] for op in self.operators if op.type == INPUT}
        self.fed |= {name: number for number, name in cut.items()}
        self.inputs: Mapping[str, Declared] = {name: self._declared(number) for name, number in self.fed.items()}
        self.notes = [self._clip_note(operator) for operator in self.operators if self._is_lost_clip(operator)]

    def lower(self, options: SourceOptions) -> Lowered:
        return Lowered(_Lowering(self, options).model(), {})

    def reference(self, script: Path, options: SourceOptions) -> ScriptReference | str:
        request = {
            "path": str(self.path.absolute()),
            "format": self.graph.format,
            "flatbuffer": self.graph.flatbuffer.offset,
            "inputs": self.fed,
            "outputs": self.outputs,
            "variables": {tensor.key: number for number, tensor in self.tensors.items()},
        }
        unknown = next(
            (op.type for op in self.graph.operators if op.type not in (INPUT, *CONSTANTS, *rule.rules)), None
        )
        if unknown and not options.trust_code:  # some operators load native code from the file
            return f"MegEngine would load the operator {unknown}, which we do not know; --trust-code allows that"
        return ScriptReference(script, "megengine", request)

    def input_type(self, number: int) -> ElementType | None:
        producer = self.producers[number]
        return _type_of(producer.tensors[0].type) if producer.type == INPUT else None

    def _source_tensors(self) -> dict[int, SourceTensor]:
        writes: Counter[str] = Counter()
        tensors = {}
        for number, operator in self.producers.items():
            given = operator.tensors[0].name if operator.type == INPUT else self.graph.names.get(number)
            name = given or f"{operator.type}_{number}"
            tensors[number] = SourceTensor(name, writes[name], None, Origin(operator.type, operator.name or name))
            writes[name] += 1
        return tensors

    def _variable(self, name: str, flag: str) -> int:
        numbers = {tensor.key: number for number, tensor in self.tensors.items()} | dict(self.graph.outputs)
        if name not in numbers:
            raise UsageError(f"{flag}: the graph has no variable '{name}'", suggest(name, numbers))
        return numbers[name]

    def _needed(self, cut: Mapping[int, str]) -> list[Operator]:
        wanted, needed = set(self.outputs.values()), []
        for operator in reversed(self.graph.operators):
            if any(number in wanted and number not in cut for number in operator.outputs):
                needed.append(operator)
                wanted.update(operator.inputs)
        return needed[::-1]

    def _declared(self, number: int) -> Declared:
        if (kind := self.input_type(number)) is None:
            return None, self.graph.shapes.get(number) or None
        return stored_type(kind), self.producers[number].tensors[0].shape or None

    def _is_lost_clip(self, operator: Operator) -> bool:
        """Whether this is MIN(low, MAX(x, low)), which MegEngine 1.13 wrongly writes for `F.clip(x, low, high)`."""
        return operator.settings.get("mode") == "MIN" and any(
            self.producers[inner].settings.get("mode") == "MAX" and bound in self.producers[inner].inputs
            for inner, bound in zip(operator.inputs[:2], operator.inputs[1::-1], strict=True)
        )

    def _clip_note(self, operator: Operator) -> str:
        return (
            f"'{self.tensors[operator.outputs[0]].name}' is min(low, max(x, low)), which ignores x. MegEngine 1.13 "
            "dumps F.clip this way by mistake, and it was converted as dumped; no_change_graph=True keeps the clip"
        )


def _type_of(entry: dict[str, Any]) -> ElementType:
    return element_type(entry["kind"], **entry["grid"] or {})


class _Lowering:
    """Lowers the operators. Quantized variables are kept dequantized, so that rules can ignore quantization."""

    def __init__(self, source: DumpedGraph, options: SourceOptions) -> None:
        self.source = source
        self.b = Builder()
        self.values: dict[int, Value] = {}
        self.quantized: dict[int, Quantized] = {}
        for name, value in add_inputs(self.b, source.inputs, options).items():
            with self.b.lowering(INPUT, name):
                self._store(source.fed[name], value, source.input_type(source.fed[name]))

    def model(self) -> ir.Model:
        for operator in self.source.operators:
            with self.b.lowering(*self.source.tensors[operator.outputs[0]].layer):
                if operator.type in CONSTANTS:
                    for number, tensor in zip(operator.outputs, operator.tensors, strict=True):
                        self._store(number, self._constant(tensor), _type_of(tensor.type))
                elif operator.type != INPUT:
                    self._compute(operator)
        outputs = {}
        for name, number in self.source.outputs.items():
            with self.b.lowering("output", name):
                value, grid = self._value(number), self.quantized.get(number)
                outputs[name] = integers(self.b, value, grid) if grid else value
        return self.b.finish(outputs)

    def _constant(self, tensor: Tensor) -> Value:
        if not tensor.plain:
            raise Refusal("its tensor is stored in a device's own layout", "dump the model without layout options")
        weight = FileWeight(self.source.path, tensor.data.offset, stored_type(_type_of(tensor.type)), tensor.shape)
        if weight.nbytes != tensor.data.length:
            raise UnreadableModelError(
                f"{self.source.path} is corrupt, or its tensors are compressed: "
                f"one of shape {tensor.shape} has {tensor.data.length:,} bytes",
                "download or dump it again",
            )
        return self.b.const(weight, name=tensor.name or None)

    def _store(self, number: int, stored: Value, kind: ElementType | None) -> None:
        if isinstance(kind, Quantized):
            self.quantized[number] = kind
        self.values[number] = dequantized(self.b, stored, kind)

    def _value(self, number: int) -> Value:
        if number in self.values:
            return self.values[number]
        producer = self.source.producers[number]
        if producer.outputs[0] not in self.values or producer.type in CONSTANTS:
            raise Skipped
        raise Refusal(f"it reads an auxiliary output of {producer.type}, which is not converted")

    def _compute(self, operator: Operator) -> None:
        b, settings = self.b, dict(operator.settings)
        rule.require(operator.type)
        inputs = [self._value(number) for number in operator.inputs]
        stated = operator.output_type
        if operator.type == "TypeCvt":
            stated, settings = settings, {}
        kind = _type_of(stated) if stated else None
        if isinstance(kind, ir.DataType) and kind.is_integer() and operator.type in _PRODUCTS:
            inputs = [b.cast(x, kind) for x in inputs]
        layout = settings.pop("layout", "NCHW")
        inputs, restore = in_plain_layout(b, operator.type, layout, inputs, settings)
        if layout == "NHWC" and operator.type in ("WarpAffine", "WarpPerspective"):
            settings["channels_last"] = True
        results = rule.apply(operator.type, b, inputs, settings)
        for number, result in zip(operator.outputs, [results] if isinstance(results, Value) else results, strict=False):
            if number in self.values:  # --input-tensor feeds it
                continue
            own = self._result_type(operator, result, kind)
            if isinstance(own, Quantized):
                self.quantized[number] = own
            # A sum of products of quantized values is already a multiple of its scale, so it needs no rounding.
            exact = isinstance(own, Quantized) and own.stored == ir.DataType.INT32 and operator.type in _PRODUCTS
            result = restore(result if own is None or exact else converted(b, result, own))
            self.values[number] = result if b.rank(result) else b.Reshape(result, [1])  # a dumped graph has no scalars
            b.record(self.values[number], *self.source.tensors[number][:2])

    def _result_type(self, operator: Operator, result: Value, stated: ElementType | None) -> ElementType | None:
        """The result's type. If the file states none, the result is quantized like the first input."""
        grids = [self.quantized.get(number) for number in operator.inputs[:2]]
        if stated or not grids or not grids[0] or not self.b.dtype(result).is_floating_point():
            return stated
        if operator.type in _PRODUCTS and grids[1]:
            return Quantized(ir.DataType.INT32, grids[0].scale * grids[1].scale)
        return grids[0]
