"""Captures a call with `torch.export`, leaving the named dimensions dynamic."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from converter.ir.program import Arrays
from converter.ir.weights import Weight
from converter.options import Dims
from frontends.pytorch.capture.shortcuts import shortcuts
from frontends.pytorch.capture.stand_ins import stand_ins
from frontends.pytorch.capture.watching import branches_recorded, lines_recorded
from frontends.pytorch.graph.names import output_names
from frontends.pytorch.graph.nodes import Export
from frontends.pytorch.live import read_fx, tensors
from frontends.pytorch.live.calls import Call


def capture(
    call: Call, inputs: Arrays, shapes: Mapping[str, Dims], supplied: Mapping[str, Weight] | None = None
) -> Export:
    """A named size must be 2 or more in `inputs`. `supplied` gives weights by name, for a module on the meta device."""
    dims = [shapes.get(name, ()) for name in call.sample]
    dynamic = [
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(shape) if isinstance(size, str)} for shape in dims
    ]
    paths: list[Any] = []
    with (
        call.register_forward_pre_hook(functools.partial(_equate, dims)),
        call.register_forward_hook(lambda *_: paths.extend(call.paths)),  # export undoes changes to attributes
        inference(call.model),
        stand_ins(call.model),
        tensors.quietly(),
        shortcuts(dims),
        lines_recorded(),
        branches_recorded() as branches,
    ):
        program = torch.export.export(
            call, (_tensors(call, inputs),), dynamic_shapes=(dynamic,) if any(dynamic) else None, strict=False
        )
    export = read_fx.read_export(program, supplied, Call.PREFIX)
    export.inputs = dict(zip(export.inputs, call.sample, strict=True))
    export.output_names = output_names(paths)
    for condition, outcome, location in branches:
        export.branches.setdefault(read_fx.as_text(condition.node.expr if outcome else ~condition.node.expr), location)
    return export


def _equate(shapes: Sequence[Dims], _: Call, arguments: tuple[Sequence[Any]]) -> None:
    """Capture gives each dynamic axis a symbol of its own. Those of one name are one size."""
    named: dict[str, Any] = {}
    for shape, x in zip(shapes, arguments[0], strict=True):
        for name, size in zip(shape, x.shape, strict=False):
            if isinstance(name, str) and str(named.setdefault(name, size)) != str(size):
                torch._check(size == named[name])


def run_eagerly(call: Call, inputs: Arrays) -> list[Any]:
    """Buffers that the call changes are put back."""
    buffers = [(part, name, x, x.clone()) for part in call.modules() for name, x in part.named_buffers(recurse=False)]
    with inference(call.model), tensors.quietly():
        try:
            return call.forward(_tensors(call, inputs))
        finally:
            for part, name, x, before in buffers:
                part._buffers[name] = x.copy_(before) if x._version and not x.is_meta and not x.equal(before) else x


def _tensors(call: Call, inputs: Arrays) -> list[Any]:
    device = next((tensor.device for tensor in call.model.parameters()), "cpu")
    return [tensors.to_tensor(inputs[name]).to(device) for name in call.sample]


@contextlib.contextmanager
def inference(module: Any) -> Iterator[None]:
    """Eval mode, for a while. The fused path of transformer layers is off: it puts zeros where the padding is."""
    modes = {part: part.training for part in module.modules()}
    fused = torch.backends.mha.get_fastpath_enabled()
    try:
        if any(modes.values()):
            module.eval()
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        if modes[module]:
            module.train()  # which a module may override, to undo what its eval() did
        for part, training in modes.items():
            part.training = training
