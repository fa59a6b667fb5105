"""A Keras model as plain records: layers, and the graph of calls that connects them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir import dtypes
from converter.ir.builder import Builder, Value
from converter.ir.weights import Weight

from ..common.state import Memory

MODELS = ("Functional", "Sequential")
QUANTIZING_WRAPPERS = ("QuantizeWrapper", "QuantizeWrapperV2")
Version = tuple[int, ...]


@dataclass(frozen=True)
class Port:
    """One result of one call of a layer."""

    layer: str
    call: int = 0
    index: int = 0


@dataclass
class Call:
    """The arguments of one call, with a `Port` for each tensor."""

    args: list[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass
class Graph:
    layers: dict[str, Layer]
    calls: dict[tuple[str, int], Call]  # by layer and call, in the order in which Keras makes them
    inputs: Any  # ports, nested as the model takes them
    outputs: Any


@dataclass(eq=False)
class Layer:
    """A layer, a nested model or a recorded operation. A layer's rule gets this as its first input."""

    kind: str  # its class; for an operation, a name such as `ops.Add` or `tf.math.add`
    name: str
    version: Version  # of the Keras that saved it
    settings: dict[str, Any] = field(default_factory=dict)  # a wrapped layer appears here as a `Layer`
    policy: str = "float32"
    trainable: bool = True
    custom: bool = False  # the file says that it is not Keras's own, whatever its class name
    shared_id: int | None = None
    graph: Graph | None = None
    weights: list[Weight] = field(default_factory=list)  # in the order in which Keras creates them
    vocabulary: list[str] | None = None
    training_flags: set[bool] = field(default_factory=set)  # those of its calls so far, if it keeps statistics
    memory: Memory | None = None  # the whole model's, while it is lowered
    _identity: object = field(default_factory=object)  # a copy with other settings keeps it
    _constants: dict[int, Value] = field(default_factory=dict)

    @property
    def dialect(self) -> int:
        return self.version[0]

    @property
    def is_operation(self) -> bool:
        return self.kind.startswith(("ops.", "tf.", "activations."))

    @property
    def dtype(self) -> DataType:
        """The float type that it computes in. Mixed precision is computed in float32, the type of its weights."""
        return {"float16": DataType.FLOAT16, "float64": DataType.DOUBLE}.get(self.policy, DataType.FLOAT)

    @property
    def identity(self) -> object:
        """Equal for all records of one layer. A layer that several models share has a record in each."""
        return self._identity if self.shared_id is None else self.shared_id

    def parts(self) -> list[Layer]:
        """The layers directly inside this one, in the order of their weights."""
        if self.graph:
            return list(self.graph.layers.values())
        held = [self.settings.get(key) for key in ("layer", "backward_layer", "cell", "cells", "layers")]
        return [part for part in leaves(held) if isinstance(part, Layer)]

    def walk(self) -> Iterator[Layer]:
        yield self
        for part in self.parts():
            yield from part.walk()

    def variables(self, b: Builder, **present: object) -> list[Any]:
        """The weights as constants: `kernel, bias = layer.variables(b, kernel=True, bias=use_bias)`.

        Each keyword says whether the layer has that weight. The result is `None` for one that it does not have.
        """
        names = [name for name, wanted in present.items() if wanted]
        if len(names) != len(self.weights):
            raise Refusal(
                f"the file holds {len(self.weights)} weights for it, and its settings call for {len(names)}",
                "build the model before saving it, or export a SavedModel and convert that",
            )
        for index, (name, weight) in enumerate(zip(names, self.weights, strict=True)):
            if index not in self._constants:
                self._constants[index] = b.const(weight, self.dtype, name=f"{self.name}/{name}")
        return [self._constants[names.index(name)] if wanted else None for name, wanted in present.items()]

    def with_kernel(self, kernel: Value) -> Layer:
        """A copy that computes with this value in place of its first weight."""
        return replace(self, _constants={0: kernel})

    def with_weights(self, weights: list[Weight]) -> Layer:
        return replace(self, weights=weights, _constants={})


def element_type(name: str) -> DataType:
    for row in dtypes.TABLE:
        if row.name == {"float": "float32", "int": "int32"}.get(name, name):
            return row.onnx
    raise Refusal(f"the element type {name} is not supported")


def leaves(nested: Any) -> Iterator[Any]:
    """The items of nested lists, slices and dictionaries. Like Keras, this visits a dictionary in sorted key order."""
    if isinstance(nested, dict):
        nested = [nested[key] for key in sorted(nested)]
    elif isinstance(nested, slice):
        nested = [nested.start, nested.stop, nested.step]
    if isinstance(nested, list):
        for item in nested:
            yield from leaves(item)
    else:
        yield nested


def map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, dict):
        return {key: map_leaves(function, item) for key, item in nested.items()}
    if isinstance(nested, slice):
        return slice(*map_leaves(function, [nested.start, nested.stop, nested.step]))
    if isinstance(nested, list):
        return [map_leaves(function, item) for item in nested]
    return function(nested)
