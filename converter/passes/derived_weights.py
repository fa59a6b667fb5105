"""Constants derived from weights. They are computed lazily, so nothing large is read until the model is written."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.weights import LARGE_BYTES, Weight, constant, weight_of

_STEPS = "convert.derivation_steps"
_MOST_STEPS = 32
# A result up to this size may be held in memory.
HELD_BYTES = 1 << 20
# If a result cannot be derived lazily, weights up to this size are read immediately.
READ_BYTES = 4 << 20


def can_derive(*sources: ir.Value | None) -> bool:
    """Whether a weight derived from these stays cheap to read. Reading is recursive, and recomputes shared steps."""
    return _steps(sources) <= 2 * _MOST_STEPS


def derived(lazy: Weight, *sources: ir.Value | None) -> ir.Value:
    """A constant for a weight that is derived from `sources`. It is named after the largest of them."""
    steps, name = _steps(sources), name_after(*sources)
    if lazy.nbytes <= HELD_BYTES and (steps > _MOST_STEPS or all(_bytes(x) < LARGE_BYTES for x in sources)):
        return constant(lazy.numpy(), name)
    value = constant(lazy, name)
    value.meta[_STEPS] = steps
    return value


def name_after(*sources: ir.Value | None) -> str | None:
    largest = max(sources, key=_bytes, default=None)
    return None if largest is None else largest.name


def _bytes(value: ir.Value | None) -> int:
    weight = weight_of(value)
    return 0 if weight is None else weight.nbytes


def _steps(sources: tuple[ir.Value | None, ...]) -> int:
    return 1 + sum(value.meta.get(_STEPS, 0) for value in sources if value is not None)
