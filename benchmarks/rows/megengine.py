"""A full-size ResNet-50 with seeded weights, which the MegEngine in $MEGENGINE_PYTHON saves in both forms."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from benchmarks.harness import Row, Unavailable, copying

_SAVE = """
import sys
import megengine as mge, megengine.functional as F, megengine.module as M, numpy as np
from megengine.traced_module import trace_module

def normalised(taken, made, kernel, stride=1):
    norm = M.BatchNorm2d(made)
    for tensor, low in (norm.weight, 0.4), (norm.bias, -0.2), (norm.running_mean, -0.2), (norm.running_var, 0.8):
        tensor[...] = np.random.uniform(low, low + 0.4, tensor.shape).astype("float32")
    conv = M.Conv2d(taken, made, kernel, stride, kernel // 2, bias=False)
    conv.weight[...] = np.random.normal(0, (2 / taken) ** 0.5 / kernel, conv.weight.shape).astype("float32")
    return M.Sequential(conv, norm)

class Bottleneck(M.Module):
    def __init__(self, taken, width, stride):
        super().__init__()
        self.narrow, self.middle = normalised(taken, width, 1), normalised(width, width, 3, stride)
        self.widen = normalised(width, 4 * width, 1)
        self.shortcut = M.Identity() if taken == 4 * width else normalised(taken, 4 * width, 1, stride)

    def forward(self, x):
        return F.relu(self.widen(F.relu(self.middle(F.relu(self.narrow(x))))) + self.shortcut(x))

class ResNet50(M.Module):
    def __init__(self):
        super().__init__()
        layers, taken = [normalised(3, 64, 7, 2), M.ReLU(), M.MaxPool2d(3, 2, 1)], 64
        for blocks, width in (3, 64), (4, 128), (6, 256), (3, 512):
            for block in range(blocks):
                layers.append(Bottleneck(taken, width, 2 if block == 0 and width > 64 else 1))
                taken = 4 * width
        self.body, self.head = M.Sequential(*layers), M.Linear(taken, 1000)

    def forward(self, data):
        return self.head(F.flatten(F.adaptive_avg_pool2d(self.body(data), 1), 1))

np.random.seed(0)
mge.random.seed(0)
network, data = ResNet50(), mge.Tensor(np.random.randn(1, 3, 224, 224).astype("float32"))
network.eval()
if sys.argv[1].endswith(".tm"):
    mge.save(trace_module(network, data), sys.argv[1])
else:
    traced = mge.jit.trace(lambda data: network(data), symbolic=True, capture_as_const=True)
    traced(data)
    traced.dump(sys.argv[1], arg_names=["data"], output_names=["logits"])
"""


def _row(suffix: str) -> Row:
    name = f"model{suffix}"

    def prepare(folder: Path) -> None:
        python = os.environ.get("MEGENGINE_PYTHON")
        if not python:
            raise Unavailable("set MEGENGINE_PYTHON to a Python that has MegEngine; see docs/megengine.md")
        subprocess.run([python, "-c", _SAVE, str(folder / name)], check=True)

    return Row(f"MegEngine ResNet-50 {suffix}", prepare, [name], [copying(name)])


ROWS = [_row(".mge"), _row(".tm")]
