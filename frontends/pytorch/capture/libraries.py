"""Library functions that run differently while a model is traced."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch

from . import frames, subgraphs
from .tracer import Tracer

# These have a path for exporters that gives the same answers, and asks fewer questions about values.
_KNOW_EXPORTERS = ("transformers", "diffusers", "timm", "torch_geometric", "kornia")


def replacements(*, tell_everyone: bool) -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Each function that is replaced, and its replacement, which takes the tracer first.

    A model's own code may compute something else for an exporter. So it is told only if it cannot be traced otherwise.
    """
    for flag in (torch.compiler.is_exporting, torch.compiler.is_compiling):
        yield flag, functools.partial(_is_exporting, tell_everyone)
    for module, name, replacement in _REPLACED:
        found: Any = sys.modules.get(module)
        for part in name.split("."):
            found = getattr(found, part, None)
        if isinstance(found, FunctionType):
            yield found, replacement


def _is_exporting(tell_everyone: bool, _: Tracer) -> bool:
    frame = frames.asking_frame()
    package = frame.f_globals.get("__name__", "").partition(".")[0] if frame else ""
    return package in _KNOW_EXPORTERS or (tell_everyone and package != "torch")


def _batched_nms(_: Tracer, boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """torchvision chooses a method by the number of boxes. Classes that are moved apart serve any number."""
    corners = torch.cat([boxes.flatten(), boxes.new_zeros(1)])
    offsets = idxs.to(boxes.dtype) * (corners.max() - corners.min() + 1)
    return torch.ops.torchvision.nms(boxes + offsets[:, None], scores, iou_threshold)


def _decode_boxes(_: Tracer, coder: Any, rel_codes: Any, boxes: Any) -> Any:
    """torchvision asks whether there are any boxes, only since it reshapes them with -1."""
    anchors = torch.cat(boxes)
    count, width = anchors.size(0), rel_codes.shape[1:].numel()
    return coder.decode_single(rel_codes.reshape(count, width), anchors).reshape(count, width // 4, 4)


_REPLACED: list[tuple[str, str, Callable[..., Any]]] = [
    ("torch._higher_order_ops.cond", "cond", subgraphs.cond),
    ("torch._higher_order_ops.while_loop", "while_loop", subgraphs.while_loop),
    ("torch._higher_order_ops.scan", "scan", subgraphs.scan),
    ("torch._higher_order_ops.map", "map", subgraphs.map_rows),
    ("torch._higher_order_ops.map", "map_wrapper", subgraphs.map_rows),  # what `map` calls in PyTorch 2.7
    ("torchvision.ops.boxes", "batched_nms", _batched_nms),
    ("torchvision.models.detection._utils", "BoxCoder.decode", _decode_boxes),
]
