"""Gives a model the inputs and outputs that carry its state from one call to the next."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.program import Arrays
from converter.ir.state import next_name
from converter.ir.weights import Array


class Memory:
    """The pieces of a model's state, each under a key of the frontend's choice.

    `taken` holds the names of the model's own inputs and outputs. Pass `first_values` to `declare_state`.
    """

    def __init__(self, b: Builder, taken: Iterable[str]) -> None:
        self.first_values: Arrays = {}
        self._b, self._taken = b, set(taken)
        self._keys: dict[str, object] = {}  # by the name of the input
        self._values: dict[object, Value] = {}

    def recall(self, key: object, name: str, first: Array, dims: Sequence[int | None] | None = None) -> Value:
        """The present value. If nothing was kept during this call, that is a new input, with `None` for open sizes."""
        if key not in self._values:
            numbered = (f"{name}_{number}" if number else name for number in itertools.count())
            name = next(each for each in numbered if self._taken.isdisjoint([each, next_name(each)]))
            self._taken.update([name, next_name(name)])
            self._keys[name], self.first_values[name] = key, first
            shape = [f"{name}_dim{axis}" if size is None else size for axis, size in enumerate(dims or first.shape)]
            self._values[key] = self._b.input(name, DataType.from_numpy(first.dtype), shape)
        return self._values[key]

    def keep(self, key: object, value: Value) -> None:
        self._values[key] = value

    def outputs(self) -> dict[str, Value]:
        """The values for the next call, to follow the model's own outputs."""
        return {next_name(name): self._values[key] for name, key in self._keys.items()}
