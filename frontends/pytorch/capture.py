"""Captures a call with `torch.export`, leaving the named dimensions dynamic."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from converter.ir.program import Arrays
from converter.ir.weights import Weight
from converter.options import Dims
from frontends.pytorch import fx, objects
from frontends.pytorch.calls import Call
from frontends.pytorch.graph import Export
from frontends.pytorch.names import output_names


def capture(
    call: Call, inputs: Arrays, shapes: Mapping[str, Dims], supplied: Mapping[str, Weight] | None = None
) -> Export:
    """A named size must be 2 or more in `inputs`. `supplied` gives weights by name, for a module on the meta device."""
    dynamic = [
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(shapes.get(name, ())) if isinstance(size, str)}
        for name in call.sample
    ]
    paths: list[Any] = []
    hook = call.register_forward_hook(lambda *_: paths.extend(call.paths))  # export undoes changes to attributes
    with hook, inference(call.model), _lengths_left_free(), objects.quietly():
        program = torch.export.export(
            call, (_tensors(call, inputs),), dynamic_shapes=(dynamic,) if any(dynamic) else None, strict=False
        )
    export = fx.read_export(program, supplied, Call.PREFIX)
    export.inputs = dict(zip(export.inputs, call.sample, strict=True))
    export.output_names = output_names(paths)
    return export


def run_eagerly(call: Call, inputs: Arrays) -> list[Any]:
    """Buffers that the call changes are put back."""
    buffers = [(part, name, x, x.clone()) for part in call.modules() for name, x in part.named_buffers(recurse=False)]
    with inference(call.model), objects.quietly():
        try:
            return call.forward(_tensors(call, inputs))
        finally:
            for part, name, x, before in buffers:
                part._buffers[name] = x.copy_(before) if x._version and not x.is_meta and not x.equal(before) else x


def _tensors(call: Call, inputs: Arrays) -> list[Any]:
    device = next((tensor.device for tensor in call.model.parameters()), "cpu")
    return [objects.to_tensor(inputs[name]).to(device) for name in call.sample]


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


@contextlib.contextmanager
def _lengths_left_free() -> Iterator[None]:
    """To learn the shapes of their results, PyTorch unrolls recurrent layers and reads the length for MaxPool1d.

    Either fixes that length, so state the shapes in another way.
    """
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    aten = torch.ops.aten
    layers: dict[Any, Any] = {getattr(aten, x).input: _empty_results for x in ("lstm", "gru", "rnn_tanh", "rnn_relu")}
    layers[aten.max_pool1d.default] = lambda *inputs, **settings: aten.max_pool1d_with_indices(*inputs, **settings)[0]
    kernels = [dict(layer.py_kernels) for layer in layers]
    try:
        for layer, stand_in in layers.items():
            layer.py_kernels[key] = stand_in
            layer._dispatch_cache.clear()
        yield
    finally:
        for layer, own in zip(layers, kernels, strict=True):
            layer.py_kernels.clear()
            layer.py_kernels.update(own)
            layer._dispatch_cache.clear()


def _empty_results(x: Any, hx: Any, params: Any, biases: bool, layers: int, *settings: Any) -> tuple[Any, ...]:
    *_, bidirectional, batch_first = settings
    states = [hx] if torch.is_tensor(hx) else hx
    by_time = x.transpose(0, 1) if batch_first else x
    y = x.new_empty(*by_time.shape[:2], states[0].shape[2] * (1 + bidirectional))
    return y.transpose(0, 1) if batch_first else y, *(state.new_empty(state.shape) for state in states)
