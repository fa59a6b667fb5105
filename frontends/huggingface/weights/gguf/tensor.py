"""One tensor of a GGUF file."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import gguf
from onnx_ir import DataType

from converter.ir.weights import Array, FileWeight, Weight, computed

from ..integers import QuantizedMatrix
from .blocks import integers_in

_FLOATS = {"F32": DataType.FLOAT, "F16": DataType.FLOAT16, "BF16": DataType.BFLOAT16}


class Tensor(NamedTuple):
    path: Path
    offset: int
    kind: Any  # a `GGMLQuantizationType`
    dims: tuple[int, ...]

    def weight(self, rows: Array | None = None) -> Weight:
        """`rows` puts the rows of a matrix in another order."""
        dtype = _FLOATS.get(self.kind.name)
        stored_dims = self.dims if dtype else gguf.quant_shape_to_byte_shape(self.dims, self.kind)
        data: Weight = FileWeight(self.path, self.offset, dtype or DataType.UINT8, stored_dims)
        if rows is not None:
            data = computed(data.dtype, data.dims, lambda array: array[rows], data)
        if dtype:
            return data.cast(DataType.FLOAT)
        floats = computed(DataType.FLOAT, self.dims, lambda array: gguf.dequantize(array, self.kind), data)
        integers = integers_in(data, self.kind.name, gguf.GGML_QUANT_SIZES[self.kind][1], self.dims)
        return QuantizedMatrix(floats, integers) if integers else floats
