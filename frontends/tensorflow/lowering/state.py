"""Variables that a call both reads and changes. Each becomes an input, and an output with its next value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import weight_of

from ...common.state import Memory
from ..graph.assignments import VARIABLES, Change
from ..graph.liveness import needed_tensors
from ..graph.nodes import Node, Tensor
from .walk import Lowering


def carried_over(changes: Sequence[Change], results: Sequence[Tensor]) -> list[Change]:
    """The changes that a later call's results depend on, directly or through other variables."""
    found: list[Change] = []
    while True:
        needed = needed_tensors([*results, *(change.after for change in found)]) if changes else {}
        now = [change for change in changes if change.before in needed]
        if now == found:
            return found
        found = now


def bind_state(
    lowering: Lowering, state: Sequence[Change], stored: Callable[[Builder, Node], Any], memory: Memory
) -> None:
    """Bind each variable to a new input. A table stays a constant, and the node that changes it is refused."""
    for handle, before, _ in state:
        with lowering.b.lowering(handle.op, handle.name):
            value = stored(lowering.b, handle)
            if handle.op in VARIABLES:
                weight = weight_of(value) if isinstance(value, Value) else None
                if weight is None:
                    raise Refusal("it is a complex variable that the model changes", "keep its parts in two variables")
                # A variable may leave sizes open, as a cache that grows does.
                stated = handle.attribute("shape")
                fits = isinstance(stated, tuple) and len(stated) == len(weight.dims)
                value = memory.recall(
                    handle, handle.name, weight.numpy(), stated if fits else [None] * len(weight.dims)
                )
            lowering.bind(before.node, value)
    lowering.b.check()
