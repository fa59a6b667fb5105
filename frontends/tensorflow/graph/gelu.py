"""TensorFlow writes GELU as `0.5 * x * erfc(-x * c)`. Erfc is costly in ONNX, and this product needs only Erf."""

from __future__ import annotations

from converter._schemas import tensorflow_pb2 as pb
from frontends.tensorflow.graph.nodes import Node, Tensor, helper, origin


def use_erf(product: Node) -> None:
    """Where this Mul ends the pattern, give it `erf(x * c) + 1`. Other readers of the Erfc keep its tail's digits."""
    halved = _operands(Tensor(product, 0), "Mul", 2)
    if not halved or not (argument := _operands(halved[1], "Erfc", 1)):
        return
    scaled = _operands(argument[0], "Mul", 2)
    negated = scaled and _operands(scaled[0], "Neg", 1)
    erfc = halved[1].node
    # onnxruntime has no Erf for float64.
    if negated and negated[0] in _operands(halved[0], "Mul", 2) and erfc.definition.attr["T"].type != pb.DT_DOUBLE:
        erf = helper(erfc, "Erf", helper(erfc, "Mul", negated[0], scaled[1]))
        product.inputs[1] = helper(erfc, "AddV2", erf, helper(erfc, "OnesLike", scaled[1]))


def _operands(tensor: Tensor, op: str, count: int) -> list[Tensor]:
    node = tensor.node
    return [origin(operand) for operand in node.inputs] if node.op == op and len(node.inputs) == count else []
