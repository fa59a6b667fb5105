"""New tensors from Python values that are traced, as in `torch.tensor([height, width])`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .tensors import aten, is_traced, leaves, mapped, sample_value
from .tracer import Tracer


def from_nested(tracer: Tracer, data: Any, dtype: Any = None, device: Any = None) -> Any:
    """As `torch.tensor`. `data` may hold symbolic numbers and traced tensors."""
    if isinstance(data, torch.Tensor):
        return data.to(dtype=dtype or data.dtype, device=device or data.device, copy=True).detach()
    if isinstance(data, np.ndarray) and data.dtype == object:
        data = data.tolist()
    if not holds_traced(data):
        return torch.tensor(data, dtype=dtype, device=device)
    with tracer.paused():
        example = torch.tensor(mapped(_example, data), dtype=dtype, device=device)

    def stacked(x: Any, rank: int) -> Any:
        if isinstance(x, torch.Tensor):
            x = x.to(example.dtype)
            return x if x.dim() == rank else aten.reshape.default(x, [])
        if not holds_traced(x):
            return torch.tensor(x, dtype=example.dtype, device=example.device)
        if rank == 0:
            return aten.scalar_tensor.default(x, dtype=example.dtype, device=example.device)
        return torch.stack([stacked(part, rank - 1) for part in x])

    return stacked(data, example.dim())


def holds_traced(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return bool(data.dtype == object)
    return any(is_traced(x) or isinstance(x, torch.Tensor) for x in leaves(data))


def _example(x: Any) -> Any:
    value = sample_value(x)
    return torch.zeros(value.shape, dtype=value.dtype) if isinstance(value, torch.Tensor) else value


def from_old_constructor(tracer: Tracer, dtype: Any, *args: Any) -> Any:
    """As `torch.FloatTensor` and `x.new`, which take either sizes or data."""
    if not args:
        return torch.empty(0, dtype=dtype)
    if isinstance(args[0], torch.Size) or not isinstance(args[0], list | tuple | np.ndarray | torch.Tensor) or args[1:]:
        return aten.empty.memory_format([_size(tracer, x) for x in leaves(args)], dtype=dtype)
    return args[0].to(dtype) if isinstance(args[0], torch.Tensor) else from_nested(tracer, args[0], dtype)


def _size(tracer: Tracer, x: Any) -> Any:
    return tracer.item(x) if isinstance(x, torch.Tensor) else x
