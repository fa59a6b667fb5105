"""Constants derived from weights. They stay recipes, so nothing large is read until the model is written."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.weights import LARGE_BYTES, Weight, constant, weight_of

_STEPS = "convert.recipe_steps"
_MOST_STEPS = 32
# A result up to this size may be held in memory.
HELD_BYTES = 1 << 20
# Where no recipe serves, weights up to this size are read at once.
READ_BYTES = 4 << 20


def can_derive(*sources: ir.Value | None) -> bool:
    """Whether a recipe over these constants stays short. Reading one recurses, and repeats what it shares."""
    return _steps(sources) <= 2 * _MOST_STEPS


def derived(recipe: Weight, *sources: ir.Value | None) -> ir.Value:
    """A constant for a recipe over `sources`, named after the largest of them."""
    steps, name = _steps(sources), name_after(*sources)
    if recipe.nbytes <= HELD_BYTES and (steps > _MOST_STEPS or all(_bytes(x) < LARGE_BYTES for x in sources)):
        return constant(recipe.numpy(), name)
    value = constant(recipe, name)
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
