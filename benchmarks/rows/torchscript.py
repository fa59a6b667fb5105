"""A scripted ResNet-50 with random weights, beside the one exporter of PyTorch's that takes TorchScript."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Peer, Row

SAVE = "import torch, torchvision; torch.manual_seed(0); torch.jit.script(torchvision.models.resnet50()).save('m.pt')"
LOAD = "import torch; model = torch.jit.load('m.pt').eval()"
EXPORT = f"""{LOAD}
sample, axes = (torch.rand(2, 3, 224, 224),), {{"x": {{0: "batch"}}}}
torch.onnx.export(model, sample, "out/model.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False)
"""


def prepare(folder: Path) -> None:
    subprocess.run([sys.executable, "-c", SAVE], cwd=folder, check=True)


ROWS = [
    Row(
        "ResNet-50, TorchScript",
        prepare,
        ["m.pt", "--trust-code", "--input-shape", "x=batch,3,224,224"],
        [
            Peer("torch.onnx.export(dynamo=False)", ["python", "-c", EXPORT]),
            Peer("import and load", ["python", "-c", LOAD]),
        ],
        runs_outputs=True,
    )
]
