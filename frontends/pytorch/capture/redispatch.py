"""Runs the body of one of PyTorch's Python functions, so that a function mode sees the calls inside it.

Such a function starts by asking `has_torch_function`, and would hand itself back to the mode.
"""

from __future__ import annotations

from types import CellType, FunctionType
from typing import Any

import torch

_QUESTIONS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
# What a copy sees under these names. The older `_infer_size` takes only plain sizes.
_STAND_INS = dict.fromkeys(_QUESTIONS, lambda *_: False) | {"_infer_size": torch.broadcast_shapes}


def run_body(mode: Any, function: FunctionType, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if hasattr(torch.overrides, "redispatch_function"):
        with mode:
            return torch.overrides.redispatch_function(function, types, args, kwargs)
    if (body := _without_question(function)) is function:
        return function(*args, **kwargs)
    with mode:
        return body(*args, **kwargs)


def _without_question(function: FunctionType) -> FunctionType:
    """For an older PyTorch: a copy for which the answer is no. It is `function` itself if none can be made."""
    if _asks(function):
        return _copy(function, function.__globals__ | _STAND_INS, function.__closure__)
    # A function such as `max_pool2d` only chooses between two others, which do the asking.
    cells = function.__closure__ or ()
    if not any(_asks(cell.cell_contents) for cell in cells):
        return function
    closure = tuple(CellType(_without_question(x.cell_contents)) if _asks(x.cell_contents) else x for x in cells)
    return _copy(function, function.__globals__, closure)


def _asks(function: Any) -> bool:
    return isinstance(function, FunctionType) and any(
        name in function.__code__.co_names and name in function.__globals__ for name in _QUESTIONS
    )


def _copy(function: FunctionType, names: dict[str, Any], closure: tuple[CellType, ...] | None) -> FunctionType:
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
