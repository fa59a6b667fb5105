"""Finds the conversion step that changed the outputs, by repeating the steps and verifying after each one."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from converter.formats.cir import snapshot
from converter.formats.onnx_file import load_failure, written
from converter.report import Verification
from converter.targets.onnxruntime.kernels import cast_around_missing_kernels
from converter.verification.verifier import LOWERING, Verifier


class _Found(Exception):
    pass


def trial(model: ir.Model, verifier: Verifier, tolerance: float | None) -> Verification | None:
    """Verify a partly converted model. `None` if onnxruntime cannot load it at this stage."""
    copy = snapshot(model)()
    cast_around_missing_kernels(copy)
    with written(copy) as path:
        return None if load_failure(path) else verifier.agrees(path, tolerance)


def find_failing_step(
    lowered: ir.Model,
    steps: Callable[[ir.Model, Callable[[str], None]], None],
    verifier: Verifier,
    tolerance: float | None,
) -> str | None:
    """The first step after which the outputs differ, or `None` if they never do.

    `steps(model, after)` changes the model, and calls `after` with the name of each step. If the model could not be
    loaded between some steps, they are all named.
    """
    suspects: list[str] = []

    def check(step: str) -> None:
        suspects.append(step)
        result = trial(lowered, verifier, tolerance)
        if result and result.status == "failed":
            raise _Found
        if result:
            suspects.clear()

    try:
        check(LOWERING)
        steps(lowered, check)
    except _Found:
        return " or ".join(suspects)
    return None
