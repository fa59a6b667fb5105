"""MegEngine's element types, in which a quantized type carries its own scale."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_ir import DataType

from converter.ir import dtypes

_QUANTIZED = {
    "QuantizedS8": DataType.INT8,
    "Quantized8Asymm": DataType.UINT8,
    "QuantizedS16": DataType.INT16,
    "QuantizedS32": DataType.INT32,
}


@dataclass(frozen=True)
class Quantized:
    """A stored integer stands for `(integer - zero_point) * scale`."""

    stored: DataType
    scale: float
    zero_point: int = 0


ElementType = DataType | Quantized


def element_type(kind: str, scale: float = 1.0, zero_point: int = 0) -> ElementType:
    if kind in _QUANTIZED:
        return Quantized(_QUANTIZED[kind], scale, zero_point)
    return dtypes.from_framework("megengine", kind)


def stored_type(kind: ElementType) -> DataType:
    return kind.stored if isinstance(kind, Quantized) else kind
