"""The table of TorchScript's own instructions: those that do not compute a tensor from tensors.

An operation takes the machine and the instruction's inputs. It gives the output, or a Python list of the outputs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from converter.ir.builder import Builder
from frontends.pytorch.torchscript.attributes import Attributes
from frontends.pytorch.torchscript.code import Instruction
from frontends.pytorch.torchscript.heap import Heap

Operation = TypeVar("Operation", bound=Callable[..., Any])

DECLINED = object()  # given by an operation for an overload that is not its own
MOVES: set[str] = set()  # the instructions that only pass their inputs on, or drop them, and so take failed ones
operations: dict[str, list[Callable[..., Any]]] = {}


@dataclass
class Machine:
    b: Builder
    heap: Heap
    attributes: Attributes
    instruction: Instruction = field(init=False)
    gradients: list[bool] = field(default_factory=lambda: [True])  # whether they are on, for each open `with`
    squeezed: list[str] = field(default_factory=list)  # the dynamic sizes that a `squeeze` would drop at 1


def operation(*kinds: str, moves: bool = False) -> Callable[[Operation], Operation]:
    def register(function: Operation) -> Operation:
        for kind in kinds:
            operations.setdefault(kind, []).append(function)
        MOVES.update(kinds if moves else ())
        return function

    return register
