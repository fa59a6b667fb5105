"""ONNX to ONNX: 4 GiB of external weights, and long chains of nodes."""

from __future__ import annotations

import functools
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from benchmarks.harness import Peer, Row, copying

WIDTH = 4096
LOAD_AND_SAVE = (
    "import onnx; "
    "onnx.save(onnx.load('model.onnx'), 'out/model.onnx', save_as_external_data=True, location='model.onnx.data')"
)


def _save(folder: Path, nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto], width: int) -> None:
    ends = (nodes[0].input[0], nodes[-1].output[0])
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width]) for name in ends)
    graph = helper.make_graph(nodes, "benchmark", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def external_weights(folder: Path) -> None:
    """64 layers of 64 MiB, all different."""
    matrix = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
    nodes, weights = [], []
    with (folder / "model.data").open("wb") as file:
        for layer in range(64):
            weight = onnx.TensorProto(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=matrix.shape)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", "model.data"), ("offset", file.tell()), ("length", matrix.nbytes)):
                weight.external_data.add(key=key, value=str(value))
            np.roll(matrix, layer, axis=0).tofile(file)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{layer}", weight.name], [f"product{layer}"]))
            nodes.append(helper.make_node("Tanh", [f"product{layer}"], [f"x{layer + 1}"]))
    _save(folder, nodes, weights, WIDTH)


def chain(length: int, folder: Path) -> None:
    """Operators that no pass can merge, so that the whole chain reaches the output."""
    steps = (("Add", ["bias"]), ("Tanh", []), ("Mul", ["bias"]), ("Sigmoid", []))
    nodes = []
    for index in range(length):
        op_type, constants = steps[index % len(steps)]
        nodes.append(helper.make_node(op_type, [f"x{index}", *constants], [f"x{index + 1}"], f"node{index}"))
    _save(folder, nodes, [onnx.numpy_helper.from_array(np.linspace(0.5, 2, 8, dtype=np.float32), "bias")], 8)


ROWS = [
    Row(
        "ONNX, 4 GiB of external weights",
        external_weights,
        ["model.onnx"],
        [copying("model.onnx", "model.data"), Peer("onnx.load and onnx.save", [sys.executable, "-c", LOAD_AND_SAVE])],
    ),
    *(
        Row(
            f"ONNX, a chain of {length:,} nodes",
            functools.partial(chain, length),
            ["model.onnx"],
            [copying("model.onnx")],
        )
        for length in (10_000, 100_000)
    ),
]
