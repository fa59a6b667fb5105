"""Watches the model's own code during capture: which line makes each call, and what it asks about sizes."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from unittest import mock

import torch

_TORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = str(Path(__file__).parents[2]) + os.sep


class Branch(NamedTuple):
    condition: Any  # a `SymBool`
    outcome: bool
    location: str


@contextlib.contextmanager
def lines_recorded() -> Iterator[None]:
    """Each node gets one frame, in place of the whole stack that takes torch long to print."""
    create = torch.fx.proxy.TracerBase.create_node

    def create_with_line(*arguments: Any, **settings: Any) -> Any:
        node = create(*arguments, **settings)
        if node.op == "call_function" and not node.stack_trace and (frame := _model_frame(sys._getframe(1))):
            node.stack_trace = f'File "{frame.f_code.co_filename}", line {frame.f_lineno}, in {frame.f_code.co_name}'
        return node

    with (
        mock.patch("torch.fx.config.do_not_emit_stack_traces", True),
        mock.patch.object(torch.fx.proxy.TracerBase, "create_node", create_with_line),
    ):
        yield


def _model_frame(frame: FrameType | None) -> FrameType | None:
    """The innermost frame of the model's own, which all lie inside `Call.forward`."""
    while frame and frame.f_code.co_qualname != "Call.forward":
        if not frame.f_code.co_filename.startswith((_TORCH, _OURS, "<")):
            return frame
        frame = frame.f_back
    return None


@contextlib.contextmanager
def branches_recorded() -> Iterator[list[Branch]]:
    """Capture leaves no guard where a size of 2 or more settles a test, and its guards do not say who asked.

    PyTorch asks only to lay out memory, and transformers to skip a mask that would hide nothing.
    """
    branches: list[Branch] = []
    decide = torch.SymBool.__bool__

    def decide_and_record(condition: Any) -> bool:
        outcome: bool = decide(condition)
        frame = sys._getframe(1)
        frame = sys._getframe(2) if frame.f_code is torch.SymInt.__bool__.__code__ else frame
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "transformers", "frontends"):
            branches.append(Branch(condition, outcome, f"{frame.f_code.co_filename}:{frame.f_lineno}"))
        return outcome

    with mock.patch.object(torch.SymBool, "__bool__", decide_and_record):
        yield branches
