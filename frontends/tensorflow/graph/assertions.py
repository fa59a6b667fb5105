"""Makes assertions part of the data flow. They have no results, so the walk from the outputs would not reach them."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType

from converter._schemas import tensorflow_pb2 as pb
from converter.ir.weights import Weight

from .nodes import Node, Tensor, add_loop_variable, new_node, origin
from .schedule import Step

ASSERTIONS = ("Assert", "CheckNumerics", "CheckNumericsV2")
_LONGEST_MESSAGE = 120


def assertions(steps: Sequence[Step]) -> list[Tensor]:
    """A new Assert for each one that these steps may run. Its result says whether the condition held."""
    found: list[Tensor] = []
    for node, bodies in steps:
        if node.op == "Assert" and node.inputs:
            found.append(_assert(node, node.inputs[0], _wording(node)))
        elif node.op in ASSERTIONS and node.inputs:
            finite = new_node(node, "IsFinite", node.inputs[0])
            found.append(_assert(node, finite, f"no NaN or infinity at '{node.name}'"))
        for index, body in enumerate(bodies):
            found += [_lifted(inner, node, index) for inner in assertions(body)]
    return found


def _assert(like: Node, condition: Tensor, text: str) -> Tensor:
    return new_node(like, "Assert", condition, definition=pb.Node(attr={"text": pb.Attribute(s=text.encode())}))


def _wording(node: Node) -> str:
    """The assertion's name, and the first of the texts that TensorFlow would print."""
    constants = [origin(x).node.attribute("value") for x in node.inputs[1:] if origin(x).node.op == "Const"]
    texts = [
        x.numpy().item() for x in constants if isinstance(x, Weight) and x.dtype == DataType.STRING and x.size == 1
    ]
    message = " ".join(next(filter(None, texts), b"").decode(errors="replace").split()).rstrip(":")
    return f"the assertion '{node.name}' to hold" + f" ({message[:_LONGEST_MESSAGE]})" * bool(message)


def _lifted(inner: Tensor, owner: Node, index: int) -> Tensor:
    """Assert outside a branch or a loop that an assertion in it held. Otherwise nothing might need that If or While."""
    if owner.op == "If" and index == 1 and origin(inner.node.inputs[0]) == origin(owner.inputs[0]):
        return inner  # TensorFlow wraps most assertions in `if not condition`, so that it copies no data if they hold
    true = pb.Attribute(tensor=pb.Tensor(dtype=pb.DT_BOOL, bool_val=[True]))
    held = new_node(owner, "Const", definition=pb.Node(attr={"value": true}))
    if owner.op == "While":
        if index == 0:
            owner.bodies[0] = [new_node(owner, "LogicalAnd", new_node(owner, "ToBool", *owner.bodies[0]), inner)]
        so_far = add_loop_variable(owner, held)
        owner.bodies[1][-1] = new_node(owner, "LogicalAnd", so_far, inner)
    else:
        for position, results in enumerate(owner.bodies):
            results.append(inner if position == index else held)
    return new_node(inner.node, "Assert", Tensor(owner, len(owner.bodies[-1]) - 1), definition=inner.node.definition)
