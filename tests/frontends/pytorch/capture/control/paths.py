"""Converts a function on samples that take different paths, and compares each model with PyTorch on all of them."""

import onnx
import torch

from converter import convert
from tests.frontends.pytorch.modules import Function, assert_same_answers, numbers

LOW, HIGH = -numbers(3, 4).abs() / 4, numbers(2, 4).abs() + 2
INPUTS = (LOW, HIGH, numbers(1, 4), numbers(7, 4))


def converted(function, folder, sample=LOW, verify=False, **parts):
    module = function if isinstance(function, torch.nn.Module) else Function(function, **parts)
    return convert(module, folder / "m.onnx", sample=(sample,), input_shapes={"": "rows,4"}, verify=verify)


def check_paths(function, folder, samples=(LOW, HIGH), inputs=INPUTS, **parts):
    """Returns the operators of the last model's main graph."""
    for sample in samples:
        converted(function, folder, sample, **parts)
        for x in inputs:
            assert_same_answers(folder / "m.onnx", Function(function, **parts), (x,))
    return [node.op_type for node in onnx.load(folder / "m.onnx").graph.node]
