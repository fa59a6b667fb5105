"""A StableHLO program as plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnx_ir import DataType


class Type(NamedTuple):
    dtype: DataType  # UNDEFINED for a token, a tuple, or a type that ONNX lacks
    dims: Sequence[int | None]


@dataclass(eq=False)
class Variable:
    type: Type
    producer: Operation | None = None


@dataclass(eq=False)
class Operation:
    kind: str  # without the dialect; for a custom call, its target
    name: str  # where it comes from in the JAX function
    inputs: list[Variable]
    attributes: dict[str, Any]
    regions: list[Region]
    outputs: list[Variable] = field(default_factory=list)


class Region(NamedTuple):
    """A function, or a body that may also read the variables around it."""

    parameters: list[Variable]
    operations: list[Operation]
    results: list[Variable]


@dataclass(frozen=True)
class Body:
    """What a rule gets for the function that a reduction, a sort or a scatter applies to single elements.

    It has elementwise operators only, so calling it with whole tensors applies it to each of their elements.
    """

    call: Callable[[Sequence[Any]], list[Any]]
    # If it only combines its two parameters: the kind of that operator, or "second" if it returns the second.
    operator: str | None = None
    region: Region | None = None
    # Computes other variables of `region` than its results, from the arguments.
    evaluate: Callable[[Sequence[Any], list[Variable]], list[Any]] | None = None


def sole_operator(region: Region) -> str | None:
    """See `Body.operator`."""
    if len(region.parameters) != 2 or len(region.results) != 1:
        return None
    if region.results[0] is region.parameters[1]:
        return "second"
    operation = region.results[0].producer
    return operation.kind if operation and operation.inputs == region.parameters else None


def formula(variable: Variable, names: Mapping[Variable, str], depth: int = 12) -> str:
    """How a variable is computed from the named ones, as text to compare: `or(GT(x,y),NE(x,x))`."""
    operation = variable.producer
    if variable in names or operation is None or not depth:
        return names.get(variable, f"?{id(variable)}")
    settings = dict(operation.attributes)
    settings.pop("compare_type", None)
    if operation.kind == "constant":
        return f"{variable.type.dtype}:{settings['value'].head(16).hex()}"
    operands = [formula(x, names, depth - 1) for x in operation.inputs]
    kind = settings.pop("comparison_direction", operation.kind)
    return f"{kind}({','.join([*operands, *map(repr, settings.items())])})"
