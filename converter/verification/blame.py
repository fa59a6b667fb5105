"""Names the step of a conversion that changed the answers, by taking the steps again and verifying after each."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from converter.formats.cir import snapshot
from converter.formats.onnx_file import load_failure, written
from converter.report import Verification
from converter.targets.onnxruntime.kernels import cast_around_missing_kernels
from converter.verification.verifier import Verifier

LOWERING = "lowering"


class _Found(Exception):
    pass


def trial(model: ir.Model, verifier: Verifier, tolerance: float | None) -> Verification | None:
    """Verify a model on its way; `None` where onnxruntime cannot load it in that state."""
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
    """`steps(model, after)` changes the model, and tells `after` the name of each step. `None` where all are right."""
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
