"""Converts one function that holds many operators, and compares each of its results with eager PyTorch's."""

import tempfile
from pathlib import Path

import torch

from converter import convert
from converter.ir.builder import Builder
from converter.targets.onnxruntime.kernels import cast_around_missing_kernels
from converter_frontends.pytorch.graph.nodes import flatten
from converter_frontends.pytorch.live.tensors import element_type
from converter_frontends.pytorch.rules import rule
from tests.frontends.pytorch.modules import assert_same_answers


def real(*shape, spread=2.0):
    return (torch.rand(shape, generator=torch.Generator().manual_seed(len(shape) + sum(shape))) * 2 - 1) * spread


def integers(low, high, *shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(high + sum(shape)))


def check(function, *runs, tolerance=1e-5, **dynamic):
    """Each run is a tuple of the function's arguments, and the first is the sample.

    A keyword gives that argument's shape, with a word for each size that the runs vary.
    """
    module = type("Model", (torch.nn.Module,), {"forward": staticmethod(function)})().eval()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        convert(module, path, sample=runs[0], input_shapes=dynamic, verify=False)
        for run in runs:
            assert_same_answers(path, module, run, tolerance)


def check_rule(operator, *args, **kwargs):
    """Apply an operator's rule directly, with each tensor as an input."""
    b, tensors = Builder(), [x for x in args if torch.is_tensor(x)]
    given = [
        b.input(f"x{at}", element_type(x.dtype), x.shape) if torch.is_tensor(x) else x for at, x in enumerate(args)
    ]
    results = flatten(rule.apply(str(operator), b, given, kwargs))
    model = b.finish({f"y{at}": y for at, y in enumerate(results)})
    cast_around_missing_kernels(model)
    assert_same_answers(model, lambda *_: operator(*args, **kwargs), tensors)
