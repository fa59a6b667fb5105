"""BERT-base, ResNet-50 and Swin with dynamic sizes, beside both of PyTorch's own exporters."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import CONVERT, Peer, Row, Unavailable, copying

BERT = """
import torch

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
AXES = {name: {0: "batch", 1: "length"} for name in INPUTS}

def sample():
    return {name: torch.ones(2, 64, dtype=torch.int64) for name in INPUTS}

def build(name="weights"):
    from transformers import BertModel
    return BertModel.from_pretrained(name).eval()

class Traceable(torch.nn.Module):
    # The legacy exporter passes every default by position, which transformers does not take.
    def __init__(self):
        super().__init__()
        self.bert = build()

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.bert(input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids).to_tuple()

def traceable():
    return Traceable().eval()

def download():
    build("google-bert/bert-base-uncased").save_pretrained("weights")
"""
RESNET = """
import torch

AXES = {"x": {0: "batch"}}

def sample():
    return {"x": torch.rand(2, 3, 224, 224)}

def build():
    from safetensors.torch import load_file
    from torchvision.models import resnet50
    model = resnet50()
    model.load_state_dict(load_file("model.safetensors"))
    return model.eval()

traceable = build

def download():
    from huggingface_hub import hf_hub_download
    hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors", local_dir=".")
"""
SWIN = """
import torch

AXES = {"x": {0: "batch", 2: "height", 3: "width"}}

def sample():
    return {"x": torch.rand(2, 3, 256, 288)}

def build():
    from torchvision.models import swin_t
    torch.manual_seed(0)
    return swin_t().eval()

def download():
    import numpy as np
    np.savez("sample.npz", x=sample()["x"].numpy())
"""
GUARDED = """
import torch
from torch import nn

AXES = {"x": {0: "batch"}}

class Block(nn.Linear):
    def forward(self, x):
        return x + 0.5 * super().forward(x).tanh()

class Guarded(Block):
    def forward(self, x):
        x = super().forward(x)
        if x.abs().max() > 3:
            x = x / x.abs().max()
        return x

def sample():
    return {"input": torch.rand(2, 4)}

def build(block=Guarded):
    torch.manual_seed(0)
    return nn.Sequential(*(block(4, 4) for _ in range(32))).eval()

def unguarded():
    return build(Block)

def download():
    pass
"""
PRELUDE = """
import torch
from model import *
dynamic = {name: dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for name, axes in AXES.items()}
"""
CALL = """
from model import *
with torch.no_grad():
    build()(**sample())
"""
SAVE_PT2 = "torch.export.save(torch.export.export(build(), (), sample(), dynamic_shapes=dynamic), 'model.pt2')"


def preparing(model: str, then: str = "") -> Callable[[Path], None]:
    def prepare(folder: Path) -> None:
        (folder / "model.py").write_text(model)
        if subprocess.run([sys.executable, "-c", f"{PRELUDE}download()\n{then}"], cwd=folder).returncode:
            raise Unavailable("its weights could not be downloaded")

    return prepare


def exporter(name: str, arguments: str, imports: str = "") -> Peer:
    code = f"{PRELUDE}{imports}\ntorch.onnx.export({arguments}, f='out/model.onnx', verbose=False)"
    return Peer(name, ["python", "-c", code], ["onnxscript==0.7.2"])


FROM_SOURCE = [
    exporter("torch.onnx.export", "build(), (), kwargs=sample(), dynamic_shapes=dynamic, dynamo=True"),
    exporter(
        "torch.onnx.export(dynamo=False)",
        "traceable(), (), kwargs=sample(), input_names=list(AXES), dynamic_axes=AXES, dynamo=False",
    ),
]
FROM_PT2 = exporter(
    "torch.onnx.export of the .pt2",
    "torch.export.load('model.pt2'), dynamo=True",
    "import transformers.modeling_outputs",
)
ONE_CALL = Peer("import, build and call once", ["python", "-c", CALL])
UNGUARDED = ["model.py:unguarded", "--input-shape", "batch,4", "-o", "out/model.onnx", "--no-verify"]
BERT_INPUTS = [
    word
    for name in ("input_ids", "attention_mask", "token_type_ids")
    for word in ("--input-shape", f"{name}=batch,length", "--input-type", f"{name}=int64")
]

ROWS = [
    Row("BERT-base, .pt2", preparing(BERT, SAVE_PT2), ["model.pt2"], [FROM_SOURCE[0], FROM_PT2, copying("model.pt2")]),
    Row(
        "BERT-base, source",
        preparing(BERT),
        ["model.py:build", *BERT_INPUTS],
        [*FROM_SOURCE, ONE_CALL],
        runs_outputs=True,
    ),
    Row(
        "ResNet-50, source",
        preparing(RESNET),
        ["model.py:build", "--input-shape", "x=batch,3,224,224"],
        [*FROM_SOURCE, ONE_CALL],
        runs_outputs=True,
    ),
    Row(
        "Swin-T, source, any image size",
        preparing(SWIN),
        ["model.py:build", "--sample", "sample.npz", "--input-shape", "x=batch,3,height,width"],
        [ONE_CALL],
        runs_outputs=True,
    ),
    Row(
        "A Python branch in each of 32 layers",
        preparing(GUARDED),
        ["model.py:build", "--input-shape", "batch,4"],
        [Peer("convert, without the branches", [CONVERT, *UNGUARDED])],
    ),
]
