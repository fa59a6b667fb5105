"""Finds the model's own code on the call stack."""

from __future__ import annotations

import dis
import functools
import linecache
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from ..live.calls import Call

_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OURS = str(Path(__file__).parents[2]) + os.sep
# These only pass a question on, from the code that asked it to the traced value.
_FORWARDING = (
    _OURS,
    *(
        _TORCH + name
        for name in ("_tensor.py", "overrides.py", "_ops.py", "__init__.py", "fx", "utils" + os.sep + "_device.py")
    ),
)


@functools.cache
def is_library(file: str) -> bool:
    return file.startswith((_TORCH, _OURS, "<frozen")) or file.endswith("contextlib.py")


def is_installed(file: str) -> bool:
    """Whether it belongs to a package or to Python, and so is not the user's own."""
    return is_library(file) or "-packages" in file or file.startswith(_STANDARD_LIBRARY)


@functools.lru_cache(maxsize=4096)
def names_used_by(code: CodeType) -> frozenset[str]:
    """Its global variables and the attributes that it reads."""
    return frozenset(code.co_names).union(*(names_used_by(x) for x in code.co_consts if isinstance(x, CodeType)))


def functions_named_by(code: CodeType, names: dict[str, Any], owner: Any) -> list[FunctionType]:
    """Those among its globals, the modules and classes that it names, and the methods of `owner`."""
    used = sorted(names_used_by(code))
    homes = [x for x in map(names.get, used) if type(x) is ModuleType or issubclass(type(x), type)]
    spaces = [names, *map(vars, (*homes, *type(owner).__mro__))]
    found = [space[name] for space in spaces for name in used if name in space]
    found = [x.__func__ if type(x) in (staticmethod, classmethod) else x for x in found]
    return [x for x in found if type(x) is FunctionType]


def frames_of_model(frame: FrameType | None) -> Iterator[FrameType]:
    """From `frame` outwards, up to our call of the model."""
    while frame and frame.f_code is not Call.forward.__code__:
        yield frame
        frame = frame.f_back


def asking_frame() -> FrameType | None:
    """The Python code that needs a plain value from a traced one."""
    return next(
        (x for x in frames_of_model(sys._getframe(1)) if not x.f_code.co_filename.startswith(_FORWARDING)), None
    )


def _users_frame() -> FrameType | None:
    return next((x for x in frames_of_model(sys._getframe(1)) if not is_library(x.f_code.co_filename)), None)


def location() -> str:
    """The user's file and line that is running, to append to a message."""
    frame = _users_frame()
    return f" ({frame.f_code.co_filename}:{frame.f_lineno})" if frame else ""


def running_line() -> str:
    """The text of that line, to word a check."""
    frame = _users_frame()
    return (
        linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()[:120] if frame else ""
    ) or "an assertion"


def is_calling(frame: FrameType, *, or_looping: bool = False) -> bool:
    """Whether the frame is in a call, as in `int(size)` or `max(a, b)`, and not in a test of its own."""
    code, at = frame.f_code.co_code, frame.f_lasti
    while dis.opname[code[at]] == "CACHE":
        at -= 2
    return "CALL" in dis.opname[code[at]] or (or_looping and dis.opname[code[at]] == "GET_ITER")
