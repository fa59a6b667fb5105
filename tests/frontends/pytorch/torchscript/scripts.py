"""Saves a script, converts the file, and compares what onnxruntime gives with what the script gives."""

import tempfile
import warnings
from pathlib import Path

import onnx
import torch

from converter import convert
from tests.frontends.pytorch.modules import assert_same_answers


def scripted(model):
    with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        return torch.jit.script(model)


def traced(model, *sample):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(model, sample, strict=False, check_trace=False)


def save(script, path):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(script, str(path))
    return path


def check(model, sample, *others, opset=None, **shapes):
    """A model that is no script yet is scripted. Gives the converted graph."""
    script = scripted(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "m.onnx")
        file = save(script, Path(folder, "m.pt"))
        convert(file, path, sample=sample, input_shapes=shapes, opset=opset, trust_code=True)
        for inputs in (sample, *others):
            with torch.jit.optimized_execution(False):
                assert_same_answers(path, script, inputs)
        return onnx.load(path, load_external_data=False).graph


def kinds(graph):
    return [node.op_type for node in graph.node]
