"""All that a module holds at one moment, to find out what a call changes and to undo it."""

from __future__ import annotations

import collections
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from .sym_numbers import SYMBOLIC
from .tensors import Traced, sample_value

_DEEPEST = 4  # containers and plain objects inside each other, within one module
_LONGEST = 4096  # items of a container that are looked into
_PARTS_OF_MODULE = ("_parameters", "_buffers", "_modules")
_SEQUENCES = (list, collections.deque)
_PLAIN = (bool, int, float, str, type(None))
_ROUNDING = 1e-5


class Snapshot:
    def __init__(self, model: Any, largest_copy: int = 1 << 20) -> None:
        """Copies the buffers and arrays of up to `largest_copy` elements. Parameters are never copied."""
        self.leaves: dict[str, Any] = {}  # by path, as in `layers.0.weight`
        self._holders: dict[str, tuple[Any, Any, Any]] = {}  # by path: a mutable container, a key, and its item
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._largest_copy = largest_copy
        self._visit(model, "", 0, (None, None, None))

    def _visit(self, x: Any, path: str, depth: int, holder: tuple[Any, Any, Any]) -> None:
        if type(x) not in _PLAIN:
            depth = 0 if isinstance(x, torch.nn.Module) else depth + 1
            inside = x if isinstance(x, (dict, set, tuple, *_SEQUENCES)) else _attributes(x)
            if inside is not None and depth <= _DEEPEST:
                self._enter(inside, path, depth, holder)
                return
            self._copy(x)
        self.leaves[path], self._holders[path] = x, holder

    def _enter(self, container: Any, path: str, depth: int, holder: tuple[Any, Any, Any]) -> None:
        if not isinstance(container, tuple):
            if id(container) in self._containers:
                return
            self._containers[id(container)] = container, _content(container)
        if not container or len(container) > _LONGEST or isinstance(container, set):
            return
        for key, item in container.items() if isinstance(container, dict) else enumerate(container):
            if depth == 0 and key in _PARTS_OF_MODULE and isinstance(item, dict):
                self._enter(item, path, depth, holder)
            else:
                own = holder if isinstance(container, tuple) else (container, key, item)
                self._visit(item, f"{path}.{key}" if path else str(key), depth, own)

    def _copy(self, x: Any) -> None:
        if isinstance(x, torch.Generator):
            self._copies[id(x)] = x, x.get_state()
        elif (
            isinstance(x, np.ndarray) and x.flags.writeable and x.dtype.kind in "biufc" and x.size <= self._largest_copy
        ):
            self._copies[id(x)] = x, x.copy()
        elif (
            type(x) in (torch.Tensor, Traced)
            and _is_dense(value := sample_value(x))
            and value.numel() <= self._largest_copy
        ):
            self._copies[id(x)] = value, value.detach().clone()

    def value(self, path: str) -> Any:
        """The sample's value at this path, when the snapshot was taken."""
        leaf = self.leaves.get(path)
        return self._copies[id(leaf)][1] if id(leaf) in self._copies else sample_value(leaf)

    def changes(self, later: Snapshot) -> list[str]:
        """The paths that hold another object in the later snapshot, or other content."""

        def differs(path: str) -> bool:
            old, new = self.leaves.get(path, ...), later.leaves.get(path, ...)
            if old is new:
                return id(old) in self._copies and not _is_equal(self.value(path), later.value(path))
            return not (type(old) in _PLAIN and type(new) is type(old) and old == new)

        return list(filter(differs, self.leaves | later.leaves))

    def put_back(self, paths: Iterable[str]) -> None:
        for container, key, item in (self._holders[path] for path in paths):
            container[key] = item

    def replace(self, path: str, value: Any) -> bool:
        """Put another value in the module. Returns false if its place is inside a tuple."""
        container, key, item = self._holders[path]
        if item is self.leaves[path]:
            container[key] = value
        return item is self.leaves[path]

    def restore(self) -> None:
        for container, content in self._containers.values():
            now = _content(container)
            if len(now) != len(content) or any(a is not b for a, b in zip(now, content, strict=True)):
                container.clear()
                if isinstance(container, dict):
                    container.update(zip(content[: len(content) // 2], content[len(content) // 2 :], strict=True))
                else:
                    (container.update if isinstance(container, set) else container.extend)(content)
        for x, copy in self._copies.values():
            if isinstance(x, torch.Generator):
                x.set_state(copy)
            elif isinstance(x, np.ndarray):
                x[...] = copy
            elif x.shape != copy.shape or x.dtype != copy.dtype:
                x.data = copy.clone()
            elif not _is_equal(x, copy):
                with torch.inference_mode(x.is_inference()):
                    x.data.copy_(copy)


def _content(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _attributes(x: Any) -> dict[str, Any] | None:
    """Those of a module or a plain object. The standard library's objects, such as loggers, belong to the process."""
    if isinstance(x, (torch.Tensor, type, *SYMBOLIC)) or not isinstance(getattr(x, "__dict__", None), dict):
        return None
    is_standard = str(type(x).__module__).partition(".")[0] in sys.stdlib_module_names
    return None if is_standard and not isinstance(x, types.SimpleNamespace | torch.nn.Module) else vars(x)


def _is_dense(x: Any) -> bool:
    return bool(x.layout == torch.strided and not (x.is_meta or x.is_quantized or x.is_nested))


def _is_equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second, equal_nan=True)
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return bool(first.equal(second) or ((first == second) | (first.isnan() & second.isnan())).all())


def is_alike(first: Any, second: Any) -> bool:
    """Whether two of a model's values are equal, rounding aside. Those that we cannot look into count as equal."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and first.dtype.kind in "biufc":
        return first.shape == second.shape and np.allclose(first, second, _ROUNDING, 0, equal_nan=True)
    if not (torch.is_tensor(first) and torch.is_tensor(second)):
        return type(first) is type(second) and (type(first) not in _PLAIN or first == second or first != first)
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if not (_is_dense(first) and _is_dense(second)) or _is_equal(first, second):
        return True
    scale = first.abs().nan_to_num(0, 0).max().item() if first.is_floating_point() else 0
    return bool(scale and torch.allclose(first, second, 0, _ROUNDING * scale, equal_nan=True))
