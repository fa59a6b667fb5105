"""Converts a function or a module, and compares what onnxruntime gives with what PyTorch gives."""

import re
import tempfile
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from converter import convert
from tests.support import assert_close, run_onnx


class Function(torch.nn.Module):
    """A function of tensors as a module. Its inputs are named `x_0`, `x_1`, ..."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        self.parts = torch.nn.ModuleDict(parts)
        self.eval()

    def forward(self, *x):
        return self.function(*x, **self.parts)


def numbers(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_same_answers(path, module, inputs, tolerance=1e-4):
    with torch.no_grad():
        expected = tree_leaves(module(*(x.clone() for x in inputs)))
    got = run_onnx(path, *(x.numpy() for x in inputs))
    for number, (y, want) in enumerate(zip(got, expected, strict=True)):
        want = torch.as_tensor(want).detach().resolve_conj()
        try:
            assert_close(y, (torch.view_as_real(want) if want.is_complex() else want).numpy(), tolerance)
        except AssertionError as error:
            raise AssertionError(f"output {number}: {error}") from error


def check(function, sample, *others, shapes=(), saved=False, opset=None, checks=True, **parts):
    """Capture on `sample`, and compare on it and on the `others`. With `saved`, go through a .pt2. Gives the report."""
    module = Function(function, **parts)
    with tempfile.TemporaryDirectory() as folder:
        model, path = module, Path(folder, "m.onnx")
        named = {f"x_{number}": shape for number, shape in enumerate(shapes)}
        if saved:
            model = save(module, sample, Path(folder, "m.pt2"), shapes)
        report = convert(model, path, sample=sample, input_shapes=named, opset=opset, checks=checks, verify=True)
        for inputs in (sample, *others):
            assert_same_answers(path, module, inputs)
    return report


def save(module, sample, path, shapes=()):
    """`shapes` are as for `--input-shape`, in the order of the inputs."""
    dynamic = torch.export.ShapesCollection()
    for x, shape in zip(sample, shapes, strict=False):
        dynamic[x] = {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(shape.split(",")) if size.isalpha()}
    torch.export.save(torch.export.export(module, sample, dynamic_shapes=dynamic, strict=False), path)
    return path


def assert_stops(path, inputs, condition):
    with pytest.raises(Exception, match=f"check: .*{re.escape(condition)}"):
        run_onnx(path, *(x.numpy() for x in inputs))
