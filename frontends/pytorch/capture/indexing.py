"""`x[...]` and `x[...] = y`, as ATen calls. PyTorch's own code for these asks many questions about sizes."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .creation import from_nested
from .tensors import aten
from .tracer import Tracer

_MASKS = (torch.bool, torch.uint8)
_LONGEST_TUPLE = 32


def get_item(tracer: Tracer, x: Any, index: Any) -> Any:
    parts = _parts(tracer, index)
    if parts is None:
        return NotImplemented
    view, indices = _sliced(x, parts)
    if indices:
        return aten.index.Tensor(view, indices)
    return aten.alias.default(x) if view is x else view


def set_item(tracer: Tracer, x: Any, index: Any, value: Any) -> Any:
    parts = _parts(tracer, index)
    value = value.item() if isinstance(value, np.generic) else value
    if parts is None or not isinstance(value, torch.Tensor | int | float | complex):
        return NotImplemented
    view, indices = _sliced(x, parts)
    if not isinstance(value, torch.Tensor):
        value = aten.scalar_tensor.default(value, dtype=x.dtype, device=x.device)
    while value.dim() > _rank_of_selection(view, indices):
        value = aten.view.default(value, list(value.shape[1:]))
    if indices:
        aten.index_put_.default(view, indices, value)
    else:
        aten.copy_.default(view, value)
    return None


def _parts(tracer: Tracer, index: Any) -> list[Any] | None:
    """One part for each comma, or `None` for what is left to PyTorch: `True`, `False`, and what it rejects."""
    nested = (torch.Tensor, list, tuple, np.ndarray, slice, type(None), type(...))
    acts_as_tuple = (
        isinstance(index, list) and len(index) < _LONGEST_TUPLE and any(isinstance(x, nested) for x in index)
    )
    parts = []
    for part in index if acts_as_tuple or isinstance(index, tuple) else [index]:
        if isinstance(part, list | tuple | range | np.ndarray):
            part = from_nested(tracer, list(part) if isinstance(part, range) else part)
            part = part if part.dtype in _MASKS or part.dtype == torch.int64 else part.long()
        if isinstance(part, slice):
            part = slice(*(_number(tracer, x) for x in (part.start, part.stop, part.step)))
        elif not isinstance(part, torch.Tensor) or (part.dim() == 0 and part.dtype not in _MASKS):
            part = _number(tracer, part)
        if isinstance(part, bool) or not isinstance(part, (int, *nested)):
            return None
        parts.append(part)
    return parts


def _number(tracer: Tracer, x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return x if torch._C._functorch.is_batchedtensor(x) else tracer.item(x)  # under `vmap` it is many numbers
    return int(x) if isinstance(x, np.integer) else x


def _axes_taken(part: Any) -> int:
    if isinstance(part, torch.Tensor):
        return int(part.dim()) if part.dtype in _MASKS else 1
    return int(part is not None and part is not ...)


def _sliced(x: Any, parts: list[Any]) -> tuple[Any, list[Any]]:
    """Apply the numbers and slices. Returns the view, and the index tensors that remain, by axis."""
    spare = x.dim() - sum(map(_axes_taken, parts))
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {x.dim()}")
    indices: list[Any] = []
    axis = 0
    for part in parts:
        if isinstance(part, torch.Tensor):
            if not _axes_taken(part):  # a single flag keeps or drops a new axis
                x, part = aten.unsqueeze.default(x, axis), aten.unsqueeze.default(part, 0)
            indices.append(part)
            axis += _axes_taken(part)
            continue
        if part is None:
            x = aten.unsqueeze.default(x, axis)
        elif isinstance(part, slice) and any(bound is not None for bound in (part.start, part.stop, part.step)):
            x = aten.slice.Tensor(x, axis, part.start, part.stop, 1 if part.step is None else part.step)
        elif isinstance(part, int):
            x = aten.select.int(x, axis, part)
            continue
        kept, spare = (spare, 0) if part is ... else (1, spare)
        indices += [None] * kept
        axis += kept
    while indices and indices[-1] is None:
        indices.pop()
    return x, indices


def _rank_of_selection(view: Any, indices: list[Any]) -> int:
    tensors = [index for index in indices if index is not None]
    made = max((1 if index.dtype in _MASKS else index.dim() for index in tensors), default=0)
    return int(view.dim() - sum(map(_axes_taken, tensors)) + made)
