"""Calls on tensors without data, which a model has where its weights are not loaded."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch

from .tensors import leaves


def on_meta(x: Any) -> Any:
    if isinstance(x, torch.Tensor) and not x.is_meta:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
    return torch.device("meta") if isinstance(x, torch.device) else x


def has_blanks(values: Any) -> bool:
    return any(isinstance(x, torch.Tensor) and x.is_meta for x in leaves(values))


class Blanks:
    """PyTorch works out such a result's layout in Python, which is slow. Layers repeat, so we remember the answers."""

    def __init__(self) -> None:
        self._layouts: dict[Hashable, tuple[Any, ...]] = {}

    def call(self, operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        key = (operator, torch.get_default_dtype(), *kwargs, _likeness([args, list(kwargs.values())]))
        if key in self._layouts:
            shape, strides, dtype = self._layouts[key]
            return torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        y = operator(*args, **kwargs)
        given = [x.untyped_storage() for x in leaves([args, kwargs]) if isinstance(x, torch.Tensor)]
        if isinstance(y, torch.Tensor) and not y.is_conj() and y.untyped_storage() not in given:
            self._layouts[key] = y.shape, y.stride(), y.dtype
        return y


def _likeness(x: Any) -> Any:
    if isinstance(x, list):
        return tuple(map(_likeness, x))
    return (x.shape, x.stride(), x.dtype, x.is_conj()) if isinstance(x, torch.Tensor) else (type(x), x)
