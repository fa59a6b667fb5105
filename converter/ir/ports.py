"""A model's inputs and outputs, as its source has them and as the converted model has them."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from converter.ir.symbols import Dim


@dataclass(frozen=True)
class Port:
    """An input or output of the source model. The `outer_` fields describe it in the converted model."""

    name: str
    dtype: ir.DataType | None  # `None` if it is not a tensor
    dims: tuple[Dim, ...] | None
    outer_name: str
    outer_dtype: ir.DataType | None
    permutation: tuple[int, ...] | None = None  # from the source's axes to the converted model's


@dataclass(frozen=True)
class Interface:
    inputs: list[Port]
    outputs: list[Port]
