"""TensorFlow writes a dilated convolution as SpaceToBatchND, a plain one, and BatchToSpaceND. This undoes that."""

from __future__ import annotations

import copy

import numpy as np

from converter._schemas import tensorflow_pb2 as pb
from frontends.tensorflow.graph import Node, Scope, Tensor, origin

_CONVOLUTIONS = {"Conv2D": 4, "DepthwiseConv2dNative": 4, "Conv3D": 5}  # with their inputs' ranks
_NO_BATCH_OR_CHANNEL_PADDING = pb.Tensor(dtype=pb.DT_INT32, tensor_shape={"dim": [{"size": 2}] * 2}, int_val=[1, 1, 0])


def restore_dilation(last: Node) -> None:
    """Where this BatchToSpaceND ends the pattern, make it the dilated convolution. Other nodes stay as they are."""
    chain = [last]
    while len(chain) < 5 and chain[-1].inputs and chain[-1].op != "SpaceToBatchND":
        chain.append(origin(chain[-1].inputs[0]).node)
    first, between = chain[-1], chain[-2:0:-1]
    if first.op != "SpaceToBatchND" or not between or len(first.inputs) != 3 or len(last.inputs) != 3:
        return
    convolution, blocks = between[len(between) // 2], _constant(first.inputs[1])
    dilations = [1, *blocks, 1]
    if _is_one_dimensional(between):
        dilations.insert(1, 1)
    elif len(between) != 1:
        return
    if _CONVOLUTIONS.get(convolution.op) != len(dilations) or not _is_plain(convolution):
        return
    if blocks != _constant(last.inputs[1]):
        return

    unrecorded = Scope(last.scope.graph, (), calls=None)

    def add(op: str, definition: pb.Node, *inputs: Tensor) -> Tensor:
        return Tensor(Node(op, last.name, unrecorded, definition, list(inputs), linked=True), 0)

    # Part of the padding only made the sizes divisible, and is cropped again.
    rows = add("Const", pb.Node(attr={"value": pb.Attribute(tensor=_NO_BATCH_OR_CHANNEL_PADDING)}))
    amounts = add("Pad", pb.Node(), add("Sub", pb.Node(), first.inputs[2], last.inputs[2]), rows)
    x = add("Pad", pb.Node(), first.inputs[0], amounts)
    for node in between:
        definition = copy.deepcopy(node.definition)
        if node is convolution:
            definition.attr["dilations"].list.i[:] = dilations
        x = add(node.op, definition, x, *node.inputs[1:])
    last.op, last.definition, last.inputs = x.node.op, x.node.definition, x.node.inputs


def _constant(tensor: Tensor) -> list[int]:
    """Empty unless the tensor is a few constant integers."""
    node = origin(tensor).node
    value = node.definition.attr["value"].tensor if node.op == "Const" else pb.Tensor()
    if value.dtype not in (pb.DT_INT32, pb.DT_INT64) or (weight := node.attribute("value")).size > 3:
        return []
    return [int(number) for number in np.ravel(weight)]


def _is_one_dimensional(nodes: list[Node]) -> bool:
    """A 1-D convolution is a 2-D one of height 1."""
    if [node.op for node in nodes] != ["ExpandDims", "Conv2D", "Squeeze"]:
        return False
    return _constant(nodes[0].inputs[-1]) in ([1], [-3]) and nodes[2].attribute("squeeze_dims") in ([1], [-3])


def _is_plain(node: Node) -> bool:
    steps = node.attribute("strides"), node.attribute("dilations", [1])
    unit_steps = all(isinstance(step, list) and all(size == 1 for size in step) for step in steps)
    return (
        unit_steps and node.attribute("padding") == "VALID" and node.attribute("data_format") in (None, "NHWC", "NDHWC")
    )
