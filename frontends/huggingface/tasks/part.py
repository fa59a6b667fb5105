"""One graph of a model, before it is captured."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses import FakeTensorMode

from converter.ir.program import Arrays
from converter.options import Dims
from frontends.pytorch.graph.input_sizes import Interface
from frontends.pytorch.graph.nodes import Export
from frontends.pytorch.live import tensors

Tensors = dict[str, Any]
Function = Callable[..., Tensors]  # takes the model, and tensors by name
Run = Callable[[Function, Arrays], Arrays]  # runs a function on the model with its weights loaded


@dataclass
class Part:
    function: Function
    shapes: dict[str, Dims]
    example: Arrays  # to capture on
    samples: Callable[[Run, Interface], list[Arrays]]  # to verify on
    finish: Callable[[Export, Interface], None] = lambda export, interface: None  # edits the graph after capture


def result_shapes(model: Any, function: Function, inputs: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The shapes of the results of `function`, found by running it on fake tensors."""
    with FakeTensorMode(allow_non_fake_inputs=True) as mode, torch.no_grad():
        results = function(model, **{name: mode.from_tensor(tensors.to_tensor(x)) for name, x in inputs.items()})
    return {name: tuple(y.shape) for name, y in results.items()}
