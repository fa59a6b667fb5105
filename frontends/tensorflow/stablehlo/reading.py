"""Turns a serialized StableHLO module into plain data."""

from __future__ import annotations

import contextlib
import re
import sys
import tempfile
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal, first_line, missing_extra
from converter.ir.weights import Array, ArrayWeight, Weight
from converter.ops.complex import COMPLEX_PARTS
from converter.system import process

from . import parsing
from .program import Operation, Region, Type, Variable

_TYPES = {
    "f16": DataType.FLOAT16, "bf16": DataType.BFLOAT16, "f32": DataType.FLOAT, "f64": DataType.DOUBLE,
    "i1": DataType.BOOL, "complex<f32>": DataType.COMPLEX64, "complex<f64>": DataType.COMPLEX128,
    **{f"i{bits}": DataType[f"INT{bits}"] for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": DataType[f"UINT{bits}"] for bits in (8, 16, 32, 64)},
}  # fmt: skip
# Attributes that change no result: requests for precision, which we meet or exceed, promises, and hints to XLA.
_INERT = re.compile(
    r"precision_config|algorithm|result_accuracy|is_stable|indices_are_sorted|known_\w+_dimensions|no_inline|"
    r"api_version|has_side_effect|operand_layouts|result_layouts|output_operand_aliases|indices_of_shape_operands|"
    r"backend_config|version|sharding|\w+\..*"
)
_GROUPS_OF_FIELDS = ("DotDimensionNumbers", "ConvDimensionNumbers", "GatherDimensionNumbers", "ScatterDimensionNumbers")
_PARSING_SECONDS = 600
_ENUMERATIONS = ("ComparisonDirectionAttr", "ComparisonTypeAttr", "FftTypeAttr")


def read_module(content: bytes) -> dict[str, Region]:
    """The module's functions, by name."""
    _refuse_if_jaxlib_crashes(content)
    with contextlib.ExitStack() as stack:
        try:
            mlir, stablehlo, module = stack.enter_context(parsing.parsed(content))
        except ImportError as error:
            raise missing_extra("jax", "reading a model that JAX exported") from error
        except ValueError as error:
            hint = "upgrade jaxlib to the version that exported the model, or export the model again"
            raise Refusal(f"jaxlib cannot read its StableHLO: {first_line(error)}", hint) from error
        reader = _Reader(mlir, stablehlo)
        functions = (view.operation for view in module.body.operations if view.operation.name == "func.func")
        return {function.attributes["sym_name"].value: reader.region(function.regions[0]) for function in functions}


def _refuse_if_jaxlib_crashes(content: bytes) -> None:
    """Some damaged modules end the process that parses them, so let a child process try first."""
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        status = process.run([sys.executable, "-P", parsing.__file__], _PARSING_SECONDS, stdin=file).status
    if status is None or status < 0:
        raise Refusal("its StableHLO is damaged: jaxlib crashes or hangs on it", "download or export the model again")


class _Reader:
    def __init__(self, mlir: Any, stablehlo: Any) -> None:
        self._mlir, self._stablehlo = mlir, stablehlo
        self._variables: dict[Any, Variable] = {}

    def region(self, region: Any) -> Region:
        (block,) = region.blocks
        parameters = [self._define(value, None) for value in block.arguments]
        *operations, last = (self._operation(view.operation) for view in block.operations)
        return Region(parameters, operations, last.inputs)

    def _define(self, value: Any, producer: Operation | None) -> Variable:
        self._variables[value] = Variable(self._type(value.type), producer)
        return self._variables[value]

    def _type(self, kind: Any) -> Type:
        if not isinstance(kind, self._mlir.RankedTensorType):
            return Type(DataType.UNDEFINED, ())
        dims = [size if size >= 0 else None for size in kind.shape]
        return Type(_TYPES.get(str(kind.element_type), DataType.UNDEFINED), dims)

    def _operation(self, source: Any) -> Operation:
        attributes: dict[str, Any] = {}
        for name in source.attributes:
            if name == "value" and source.name == "stablehlo.constant":
                attributes[name] = self._constant(source)
            elif name == "mhlo.attributes":  # the settings of a custom call
                attributes |= self._value(source.attributes[name])
            elif not _INERT.fullmatch(name):
                attributes |= self._fields(name, source.attributes[name])
        kind = attributes.pop("call_target_name", source.name.partition(".")[2])
        if not attributes.get("called_computations", True):
            del attributes["called_computations"]
        located = re.match(r'loc\("([^"]+)"', str(source.location))
        inputs = [self._variables[value] for value in source.operands]
        regions = [self.region(region) for region in source.regions]
        operation = Operation(kind, located[1] if located else kind, inputs, attributes, regions)
        operation.outputs = [self._define(value, operation) for value in source.results]
        return operation

    def _fields(self, name: str, attribute: Any) -> dict[str, Any]:
        for kind in (getattr(self._stablehlo, group) for group in _GROUPS_OF_FIELDS):
            if kind.isinstance(attribute):
                fields = (field for field, member in vars(kind).items() if isinstance(member, property))
                return {field: getattr(kind(attribute), field) for field in fields}
        return {name: self._value(attribute)}

    def _value(self, attribute: Any) -> Any:
        mlir = self._mlir
        if isinstance(attribute, mlir.DenseElementsAttr):
            return np.asarray(attribute).reshape(-1).tolist()
        if isinstance(attribute, mlir.DenseI64ArrayAttr | mlir.DenseBoolArrayAttr):
            return list(attribute)
        if isinstance(attribute, mlir.ArrayAttr):
            return [self._value(item) for item in attribute]
        if isinstance(attribute, mlir.DictAttr):
            return {entry.name: self._value(entry.attr) for entry in attribute}
        for kind in (getattr(self._stablehlo, name) for name in _ENUMERATIONS):
            if kind.isinstance(attribute):
                return kind(attribute).value
        return attribute.value if hasattr(attribute, "value") else str(attribute)

    def _constant(self, source: Any) -> Weight:
        """A constant whose elements are all equal comes back as a scalar."""
        dtype, dims = self._type(source.result.type)
        if dtype == DataType.UNDEFINED:
            raise Refusal(f"ONNX has no tensors of the type {source.result.type}")
        if dtype == DataType.BFLOAT16 or dtype in COMPLEX_PARTS:
            flat = _from_text(source.get_asm(use_local_scope=True), dtype)
            return ArrayWeight(flat.reshape(() if flat.size == 1 else [size or 0 for size in dims]))
        attribute = source.attributes["value"]
        array = np.asarray(attribute)
        return ArrayWeight(np.array(array.flat[0] if attribute.is_splat and array.size else array, dtype.numpy()))


def _from_text(text: str, dtype: DataType) -> Array:
    """For the types that jaxlib does not hand to numpy. It prints bytes, or numbers with NaN and infinity as bits."""
    inside = text.partition("dense<")[2].partition(">")[0]
    if inside.startswith('"'):
        return np.frombuffer(bytes.fromhex(inside[3:-1]), dtype.numpy())
    part = dtype.numpy() if dtype == DataType.BFLOAT16 else np.empty(0, dtype.numpy()).real.dtype
    numbers = [
        np.array(int(word, 16), f"u{part.itemsize}").view(part)
        if word.startswith("0x")
        else np.array(float(word), part)
        for word in re.findall(r"[^\s,()\[\]]+", inside)
    ]
    return np.array(numbers, part).view(dtype.numpy())
