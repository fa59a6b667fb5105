"""The Python objects that some code can change, so that its effects on them can be undone and merged."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from ..frames import is_installed, names_used_by
from ..sym_numbers import SYMBOLIC

_LEAVES = (bool, int, float, str, type(None), torch.Tensor, torch.nn.Parameter)
_LONGEST = 4096  # items of a container that are looked into
_LARGEST_ARRAY = 1 << 20


class Unmergeable(BaseException):
    """The paths leave what no If or Loop can pass on. It is not an `Exception`, since it is not the model's."""


class Content(NamedTuple):
    keys: tuple[Any, ...]
    values: tuple[Any, ...]

    def is_same(self, other: Content) -> bool:
        mine, theirs = (*self.keys, *self.values), (*other.keys, *other.values)
        return len(mine) == len(theirs) and all(a is b for a, b in zip(mine, theirs, strict=True))


class Binding:
    """A global variable, or an attribute of a class."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name


def content_of(x: Any) -> Content | None:
    """What a variable or a container holds. An object holds its `__dict__`. `None` for what we cannot look into."""
    if isinstance(x, dict):
        kind = collections.OrderedDict if isinstance(x, collections.OrderedDict) else dict
        return Content(tuple(kind.keys(x)), tuple(kind.values(x)))
    if isinstance(x, list | tuple):
        return Content((), tuple(list.__iter__(x) if isinstance(x, list) else tuple.__iter__(x)))
    if isinstance(x, collections.deque | set):
        return Content((), tuple(x))
    if isinstance(x, types.CellType):
        with contextlib.suppress(ValueError):
            return Content((), (x.cell_contents,))
        return Content((), ())
    if isinstance(x, Binding):
        names = x.owner if isinstance(x.owner, dict) else vars(x.owner)
        return Content((), (names[x.name],) if x.name in names else ())
    return None


def fill(x: Any, content: Content) -> None:
    if isinstance(x, dict):
        kind = collections.OrderedDict if isinstance(x, collections.OrderedDict) else dict
        kind.clear(x)
        for key, value in zip(*content, strict=True):
            kind.__setitem__(x, key, value)
    elif isinstance(x, list):
        list.__setitem__(x, slice(None), content.values)
    elif isinstance(x, collections.deque | set):
        x.clear()
        (x.update if isinstance(x, set) else x.extend)(content.values)
    else:
        owner, name = (x.owner, x.name) if isinstance(x, Binding) else (x, "cell_contents")
        put, remove = (dict.__setitem__, dict.__delitem__) if isinstance(owner, dict) else (setattr, delattr)
        with contextlib.suppress(KeyError, AttributeError):
            put(owner, name, *content.values) if content.values else remove(owner, name)


def attributes_of(x: Any) -> dict[str, Any] | None:
    """Those of a module or a plain object. The standard library's objects, such as loggers, belong to the process."""
    if isinstance(x, (torch.Tensor, type, *SYMBOLIC)) or type(getattr(x, "__dict__", None)) is not dict:
        return None
    package = str(type(x).__module__).partition(".")[0]
    is_foreign = package in sys.stdlib_module_names or package == "converter_frontends"
    return None if is_foreign and not isinstance(x, types.SimpleNamespace) else vars(x)


class Objects:
    """All that can be reached from some functions, with its content at one moment."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.places: dict[int, tuple[Any, Content]] = {}
        self.has_iterator = False  # in a variable
        self._arrays: list[tuple[Any, Any]] = []
        self._seen: dict[Any, Any] = {}
        waiting = list(roots)
        self._files = {x.__code__.co_filename for x in waiting if isinstance(x, types.FunctionType)}
        while waiting:
            x = waiting.pop()
            if type(x) not in _LEAVES and id(x) not in self._seen:
                self._seen[id(x)] = x
                waiting += self._inside(x)

    def __contains__(self, x: Any) -> bool:
        return id(x) in self._seen

    def _inside(self, x: Any) -> Iterator[Any]:
        if (content := content_of(x)) is not None:
            self.places[id(x)] = x, content
            self.has_iterator |= isinstance(x, types.CellType) and any(isinstance(y, Iterator) for y in content.values)
            yield from content.values[:_LONGEST]
        if isinstance(x, types.FunctionType):
            yield from (x.__closure__, x.__defaults__)
            if self._is_followed(x.__code__.co_filename):
                yield from (self._binding(x.__globals__, name) for name in names_used_by(x.__code__))
        elif isinstance(x, types.MethodType):
            yield from (x.__self__, x.__func__)
        elif isinstance(x, types.BuiltinMethodType):
            yield x.__self__
        elif isinstance(x, functools.partial):
            yield from (x.func, x.args, x.keywords)
        elif isinstance(x, np.ndarray) and x.flags.writeable and x.size <= _LARGEST_ARRAY:
            self._arrays.append((x, x.copy()))
        elif isinstance(x, type):
            for owner in filter(_is_users_class, x.__mro__):
                yield from (self._binding(owner, name) for name in vars(owner))
        elif (attributes := attributes_of(x)) is not None:
            yield from (attributes, type(x))

    def _is_followed(self, file: str) -> bool:
        return file in self._files or not is_installed(file)

    def _binding(self, owner: Any, name: str) -> Binding | None:
        is_special = name.startswith("__") and name != "__call__"
        return None if is_special else self._seen.setdefault((id(owner), name), Binding(owner, name))

    def undo(self) -> tuple[dict[int, Content], bool]:
        """Put everything back. Returns what each changed place held, and whether a NumPy array had changed."""
        changed = {}
        for key, (place, before) in self.places.items():
            if (now := content_of(place)) is not None and not now.is_same(before):
                changed[key] = now
                fill(place, before)
        written = [(array, copy) for array, copy in self._arrays if array.tobytes() != copy.tobytes()]
        for array, copy in written:
            array[...] = copy
        return changed, bool(written)


def _is_users_class(kind: type) -> bool:
    functions = [x for x in vars(kind).values() if isinstance(x, types.FunctionType)]
    return bool(functions) and not any(is_installed(x.__code__.co_filename) for x in functions)
