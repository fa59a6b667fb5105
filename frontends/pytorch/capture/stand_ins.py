"""Functions that capture cannot follow as they are written, in forms that it can."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch


@contextlib.contextmanager
def stand_ins(model: Any) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        aten = torch.ops.aten
        # To learn the shapes of their results, PyTorch unrolls recurrent layers and reads the length for MaxPool1d.
        for layer in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu):
            undo.enter_context(_kernel(layer.input, _empty_results))
        undo.enter_context(_kernel(aten.max_pool1d.default, _max_pool1d))
        if torch.backends.opt_einsum.enabled:  # it plans from the sizes, which fixes them
            undo.enter_context(torch.backends.opt_einsum.flags(enabled=False))
        if boxes := sys.modules.get("torchvision.ops.boxes"):
            undo.enter_context(_code(boxes.batched_nms, _batched_nms))
        if detection := sys.modules.get("torchvision.models.detection._utils"):
            undo.enter_context(_code(detection.BoxCoder.decode, _decode))
        for name in {kind.__module__ for part in model.modules() for kind in type(part).__mro__}:
            module = sys.modules.get(name)
            if module and name.partition(".")[0] != "torch" and "len" not in vars(module):
                undo.enter_context(mock.patch.object(module, "len", _length, create=True))
        yield


@contextlib.contextmanager
def _kernel(operator: Any, stand_in: Any) -> Iterator[None]:
    own = dict(operator.py_kernels)
    operator.py_kernels[torch._C.DispatchKey.CompositeImplicitAutograd] = stand_in
    operator._dispatch_cache.clear()
    try:
        yield
    finally:
        operator.py_kernels.clear()
        operator.py_kernels.update(own)
        operator._dispatch_cache.clear()


@contextlib.contextmanager
def _code(function: Any, stand_in: Any) -> Iterator[None]:
    """This also reaches those who imported the function by name. The stand-in runs among that function's globals."""
    own, function.__code__ = function.__code__, stand_in.__code__
    try:
        yield
    finally:
        function.__code__ = own


def _length(x: Any) -> Any:
    """Python's own `len` gives an `int`, and so fixes the size."""
    return x.size(0) if isinstance(x, torch.Tensor) and x.dim() else len(x)


def _empty_results(x: Any, hx: Any, params: Any, biases: bool, layers: int, *settings: Any) -> tuple[Any, ...]:
    *_, bidirectional, batch_first = settings
    states = [hx] if torch.is_tensor(hx) else hx
    by_time = x.transpose(0, 1) if batch_first else x
    y = x.new_empty(*by_time.shape[:2], states[0].shape[2] * (1 + bidirectional))
    return y.transpose(0, 1) if batch_first else y, *(state.new_empty(state.shape) for state in states)


def _max_pool1d(*inputs: Any, **settings: Any) -> Any:
    return torch.ops.aten.max_pool1d_with_indices(*inputs, **settings)[0]


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """torchvision chooses a method by the number of boxes. Classes that are moved apart serve any number."""
    corners = torch.cat([boxes.flatten(), boxes.new_zeros(1)])
    offsets = idxs.to(boxes.dtype) * (corners.max() - corners.min() + 1)
    return torch.ops.torchvision.nms(boxes + offsets[:, None], scores, iou_threshold)


def _decode(self: Any, rel_codes: Any, boxes: Any) -> Any:
    """torchvision asks whether there are any boxes, only since it reshapes them with -1."""
    anchors = torch.cat(boxes)
    count, width = anchors.size(0), rel_codes.shape[1:].numel()
    return self.decode_single(rel_codes.reshape(count, width), anchors).reshape(count, width // 4, 4)
