"""The table of TorchScript's own instructions, meaning all but the ATen operators on tensors.

An operation takes the `Machine` and the instruction's inputs. It returns the output, or a Python list of the outputs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from converter.ir.builder import Builder

from ..graph.guards import Condition
from ..lowering.control.heap import Heap
from .attributes import Attributes
from .code import Instruction

Operation = TypeVar("Operation", bound=Callable[..., Any])

DECLINED = object()  # returned by an operation for an overload that it does not handle
MOVES: set[str] = set()  # instructions that only pass on or drop their inputs, and so accept `Failed` ones
operations: dict[str, list[Callable[..., Any]]] = {}


@dataclass
class Machine:
    b: Builder
    heap: Heap
    attributes: Attributes
    instruction: Instruction = field(init=False)
    gradients: list[bool] = field(default_factory=lambda: [True])  # whether gradients are enabled, for each open `with`
    squeezed: list[Condition] = field(default_factory=list)  # as in `Interface`


def operation(*kinds: str, moves: bool = False) -> Callable[[Operation], Operation]:
    def register(function: Operation) -> Operation:
        for kind in kinds:
            operations.setdefault(kind, []).append(function)
        MOVES.update(kinds if moves else ())
        return function

    return register
