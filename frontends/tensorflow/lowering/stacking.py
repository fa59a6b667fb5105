"""Finds lists that a loop fills in order, such as an RNN's outputs.

They become scan outputs of ONNX's Loop, which avoids copying the list at each step.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from converter.ir.builder import Value
from converter.ir.weights import array_of

from ..graph.liveness import Users
from ..graph.nodes import Node, Tensor, origin
from ..rules.tensor_list import TensorList

# The position of the list among a write's inputs. The index is second, and the item third.
WRITES = {"TensorListSetItem": 0, "TensorArrayWriteV3": 3}
# These operators require all items to have the same shape, as a scan output does.
_STACKERS = ("TensorListStack", "TensorArrayGatherV3", "TensorArraySizeV3")


def stacked_item(loop: Node, port: int, initial: Mapping[int, Any], users: Users) -> Tensor | None:
    """The item that each iteration appends, if this variable starts as an empty list and is only appended to."""
    start, variable, write = initial[port], Tensor(loop.parameters[port], 0), origin(loop.bodies[1][port])
    if not isinstance(start, TensorList) or start.items is not None or write.node.op not in WRITES:
        return None
    inputs = write.node.inputs
    fits = (
        origin(inputs[WRITES[write.node.op]]) == variable
        and not write.node.attribute("resize_if_index_out_of_bounds")
        and counts_steps(origin(inputs[1]), loop, initial)
        and set(users[variable]) <= {write.node, loop}
        and set(users[write]) == {loop}
        and sum(origin(result) in (variable, write) for result in loop.bodies[1]) == 1
        and all(reader is not None and reader.op in _STACKERS for reader in users.get(Tensor(loop, port), ()))
    )
    return inputs[2] if fits else None


def counts_steps(index: Tensor, loop: Node, initial: Mapping[int, Any]) -> bool:
    """Whether this is a variable of the loop that takes the values 0, 1, 2 and so on."""
    counter = index.node.stands_for
    if counter is None or counter.node is not loop or not isinstance(start := initial[counter.port], Value):
        return False
    step = origin(loop.bodies[1][counter.port]).node
    if step.op not in ("Add", "AddV2") or origin(step.inputs[0]) != index:
        return False
    increment = origin(step.inputs[1]).node
    by_one = increment.op == "Const" and np.array_equal(increment.attribute("value"), 1)
    return by_one and (first := array_of(start)) is not None and np.array_equal(first, 0)
