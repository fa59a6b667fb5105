"""Start-up alone, and each reader on 100 and on 1,000 dense layers of 256 KiB."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Row, Unavailable, copying

# Each saves a model of `n` layers; `w` makes a weight.
_PRELUDE = """
import numpy as np, sys
n, w = int(sys.argv[1]), lambda: np.random.uniform(-0.1, 0.1, (256, 256)).astype("float32")
"""
_SCRIPTS = {
    "model.pt2": """
import torch
layers = [layer for _ in range(n) for layer in (torch.nn.Linear(256, 256), torch.nn.Tanh())]
torch.export.save(torch.export.export(torch.nn.Sequential(*layers), (torch.ones(1, 256),)), "model.pt2")
""",
    "model.pb": """
import tensorflow as tf
with tf.Graph().as_default() as graph:
    x = tf.compat.v1.placeholder("float32", [1, 256])
    for _ in range(n):
        x = tf.tanh(x @ w())
open("model.pb", "wb").write(graph.as_graph_def().SerializeToString())
""",
    "model.prototxt": """
from converter.formats.wire import delimited_header, varint
field = lambda number, payload: delimited_header(number, len(payload)) + payload
with open("model.prototxt", "w") as net, open("model.caffemodel", "wb") as weights:
    net.write('input: "x0" input_shape { dim: 1 dim: 256 }')
    for i in range(n):
        net.write(f'layer {{ name: "fc{i}" type: "InnerProduct" bottom: "x{i}" top: "x{i + 1}" ')
        net.write('inner_product_param { num_output: 256 bias_term: false } }')
        net.write(f'layer {{ name: "tanh{i}" type: "TanH" bottom: "x{i + 1}" top: "x{i + 1}" }}')
        blob = field(7, field(1, varint(256) * 2)) + field(5, w().tobytes())
        weights.write(field(100, field(1, f"fc{i}".encode()) + field(7, blob)))
""",
    "model.mge": """
import functools, megengine as mge, megengine.functional as F
weights = [mge.Tensor(w()) for _ in range(n)]
network = lambda x: functools.reduce(lambda y, weight: F.tanh(F.matmul(y, weight)), weights, x)
traced = mge.jit.trace(network, symbolic=True, capture_as_const=True)
traced(F.ones((1, 256)))
traced.dump("model.mge")
""",
}


def _save(model: str, layers: int, folder: Path) -> None:
    python = os.environ.get("MEGENGINE_PYTHON") if model.endswith(".mge") else sys.executable
    if not python:
        raise Unavailable("set MEGENGINE_PYTHON; see docs/megengine.md")
    subprocess.run([python, "-c", _PRELUDE + _SCRIPTS[model], str(layers)], cwd=folder, check=True)


def _row(name: str, model: str, layers: int) -> Row:
    weights = model.replace(".prototxt", ".caffemodel")
    return Row(name, functools.partial(_save, model, layers), [model], [copying(weights)])


ROWS = [
    _row("Start-up: a .pt2 of 2 layers", "model.pt2", 2),
    *(
        _row(f"Scaling: {Path(model).suffix}, {layers:,} layers", model, layers)
        for model in _SCRIPTS
        for layers in (100, 1000)
    ),
]
