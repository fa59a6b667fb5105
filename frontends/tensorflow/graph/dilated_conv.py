"""Restores dilated convolutions, which TensorFlow writes as SpaceToBatchND, a convolution and BatchToSpaceND."""

from __future__ import annotations

import copy

import numpy as np
from onnx_ir import DataType

from converter._schemas import tensorflow_pb2 as pb

from .nodes import Node, Tensor, new_node, origin

_CONVOLUTIONS = {"Conv2D": 4, "DepthwiseConv2dNative": 4, "Conv3D": 5}  # operator: the rank of its input


def restore_dilation(last: Node) -> None:
    """If this BatchToSpaceND ends the pattern, turn it into the dilated convolution. Other nodes are not changed."""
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
    amount_types = {first.attribute("Tpaddings", DataType.INT32), last.attribute("Tcrops", DataType.INT32)}
    if blocks != _constant(last.inputs[1]) or amount_types != {DataType.INT32}:
        return

    # Some of the padding only makes the sizes divisible by the block, and is cropped afterwards. The difference is the
    # convolution's real padding, which is usually constant.
    spatial = new_node(last, "Sub", first.inputs[2], last.inputs[2])
    none, axis = (new_node(last, "Const", definition=zeros) for zeros in (_zeros(1, 2), _zeros()))
    x = new_node(last, "Pad", first.inputs[0], new_node(last, "ConcatV2", none, spatial, none, axis))
    for node in between:
        definition = copy.deepcopy(node.definition)
        if node is convolution:
            definition.attr["dilations"].list.i[:] = dilations
        x = new_node(last, node.op, x, *node.inputs[1:], definition=definition)
    last.op, last.definition, last.inputs = x.node.op, x.node.definition, x.node.inputs


def _zeros(*dims: int) -> pb.Node:
    value = pb.Tensor(dtype=pb.DT_INT32, tensor_shape={"dim": [{"size": size} for size in dims]})
    return pb.Node(attr={"value": pb.Attribute(tensor=value)})


def _constant(tensor: Tensor) -> list[int]:
    """The values of a constant tensor of at most three integers, or an empty list for any other tensor."""
    node = origin(tensor).node
    value = node.definition.attr["value"].tensor if node.op == "Const" else pb.Tensor()
    if value.dtype not in (pb.DT_INT32, pb.DT_INT64) or (weight := node.attribute("value")).size > 3:
        return []
    return [int(number) for number in np.ravel(weight)]


def _is_one_dimensional(nodes: list[Node]) -> bool:
    """Whether these nodes are a 1-D convolution, which TensorFlow writes as a 2-D one of height 1."""
    if [node.op for node in nodes] != ["ExpandDims", "Conv2D", "Squeeze"]:
        return False
    return _constant(nodes[0].inputs[-1]) in ([1], [-3]) and nodes[2].attribute("squeeze_dims") in ([1], [-3])


def _is_plain(node: Node) -> bool:
    steps = node.attribute("strides"), node.attribute("dilations", [1])
    unit_steps = all(isinstance(step, list) and all(size == 1 for size in step) for step in steps)
    return (
        unit_steps and node.attribute("padding") == "VALID" and node.attribute("data_format") in (None, "NHWC", "NDHWC")
    )
