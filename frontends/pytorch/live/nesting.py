"""The tensors inside a model's arguments and results: in lists, dicts, dataclasses and other plain objects."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ..graph.names import Path

_DEEPEST = 8  # plain objects inside each other


def is_array(x: Any) -> bool:
    return isinstance(x, torch.Tensor | np.ndarray)


def nested_leaves(x: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    children = _children(x, len(path))
    if children is None:
        yield path, x
        return
    for key, child in children.items():
        yield from nested_leaves(child, (*path, str(key) if isinstance(x, Mapping) else key))


def _children(x: Any, depth: int) -> dict[Any, Any] | None:
    """`None` for a leaf. Of a plain object, only the attributes that hold tensors count."""
    if isinstance(x, Mapping):
        return dict(x.items())
    if isinstance(x, tuple | list):
        return dict(zip(getattr(x, "_fields", range(len(x))), x, strict=True))
    if isinstance(x, torch.Tensor | int | float | torch.SymInt | torch.SymFloat) or callable(x) or depth > _DEEPEST:
        return None
    if dataclasses.is_dataclass(x):
        return {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
    attributes = getattr(x, "__dict__", {})
    return {name: part for name, part in attributes.items() if _holds_array(part, depth + 1)} or None


def _holds_array(x: Any, depth: int) -> bool:
    return any(is_array(leaf) for _, leaf in nested_leaves(x, (0,) * depth))


def with_arrays(x: Any, supply: Iterator[Any], depth: int = 0) -> Any:
    """A copy with the next of `supply` in place of each tensor. The model may change the copy's containers."""
    children = _children(x, depth)
    if children is None:
        return next(supply) if is_array(x) else x
    children = {key: with_arrays(child, supply, depth + 1) for key, child in children.items()}
    if isinstance(x, tuple | list):
        return type(x)(*children.values()) if hasattr(x, "_fields") else type(x)(list(children.values()))
    rebuilt: Any = copy.copy(x) if hasattr(x, "__setitem__") or not isinstance(x, Mapping) else {}
    for key, child in children.items():
        if isinstance(x, Mapping):
            rebuilt[key] = child
        else:
            object.__setattr__(rebuilt, key, child)  # also for a frozen dataclass
    return rebuilt
