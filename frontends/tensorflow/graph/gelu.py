"""Rewrites GELU to use Erf. TensorFlow writes it as `0.5 * x * erfc(-x * c)`, and Erfc is slow to emulate in ONNX."""

from __future__ import annotations

from converter._schemas import tensorflow_pb2 as pb

from .nodes import Node, Tensor, new_node, origin


def use_erf(product: Node) -> None:
    """If this Mul ends the pattern, make it read `erf(x * c) + 1`.

    Other readers keep the Erfc, which is more precise for small results.
    """
    halved = _operands(Tensor(product, 0), "Mul", 2)
    if not halved or not (argument := _operands(halved[1], "Erfc", 1)):
        return
    scaled = _operands(argument[0], "Mul", 2)
    negated = scaled and _operands(scaled[0], "Neg", 1)
    erfc = halved[1].node
    # onnxruntime has no Erf for float64.
    if negated and negated[0] in _operands(halved[0], "Mul", 2) and erfc.definition.attr["T"].type != pb.DT_DOUBLE:
        erf = new_node(erfc, "Erf", new_node(erfc, "Mul", negated[0], scaled[1]))
        product.inputs[1] = new_node(erfc, "AddV2", erf, new_node(erfc, "OnesLike", scaled[1]))


def _operands(tensor: Tensor, op: str, count: int) -> list[Tensor]:
    node = tensor.node
    return [origin(operand) for operand in node.inputs] if node.op == op and len(node.inputs) == count else []
