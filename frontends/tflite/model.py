"""A TensorFlow Lite model as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from onnx_ir import DataType

from converter.ir.weights import Weight


@dataclass(frozen=True)
class Quantization:
    """An integer `q` stands for `(q - zero_point) * scale`. Scalars apply to the whole tensor, and have no `axis`."""

    scale: Weight
    zero_point: Weight | None
    axis: int | None = None
    block_size: int | None = None


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: DataType  # UNDEFINED for a handle or a list
    shape: tuple[int | None, ...]
    has_rank: bool  # if not, an empty shape may also mean that the shape is unknown
    is_variable: bool  # a recurrent operator keeps its state here
    weight: Weight | None = None
    quantization: Quantization | None = None


@dataclass(eq=False)
class Operator:
    kind: str  # the name of a builtin operator, such as CONV_2D, or of a custom one
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]
    custom: bytes | None = None  # the options of a custom operator, in its own format

    @property
    def name(self) -> str:
        """Operators have no names, so use that of a tensor."""
        return next((tensor.name for tensor in (*self.outputs, *self.inputs) if tensor), self.kind)


@dataclass(eq=False)
class Subgraph:
    name: str
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]  # in the order in which they run


@dataclass(frozen=True)
class Signature:
    subgraph: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass
class Model:
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature] = field(default_factory=dict)
