"""Measures how far a value of the converted model is from the source's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.ir.weights import Array
from converter.report import Comparison
from converter.samples.npz import plain
from converter.verification.scales import SMALLEST_SCALE, magnitudes

# A value that rounding noise moves in the source may be off by this many times as much.
_NOISE_MARGIN = 8


def compare(
    name: str, got: Any, want: Any, tolerance: float, scale: Array | None = None, noisy: Sequence[Any] = ()
) -> Comparison:
    """Compare one value. Integers and strings must be equal.

    Floats may differ by `tolerance` times `scale`, by default the largest expected value, and must have NaN and
    infinity in the same places. `noisy` holds what the source gives under rounding noise: what that changes is excused.
    """
    if isinstance(got, list):  # a sequence
        if len(got) != len(want):
            return Comparison(name, False, message=f"has {len(got)} items, and the source gives {len(want)}")
        parts = [compare(name, *pair, tolerance) for pair in zip(got, want, strict=True)]
        return worst(parts) if parts else Comparison(name, True)
    if isinstance(got, dict):
        return compare(name, list(got.values()), [want.get(key, np.nan) for key in got], tolerance)
    got, want = plain(got), plain(want)
    if got.shape != want.shape:
        return Comparison(
            name, False, message=f"has the shape {list(got.shape)}, and the source gives {list(want.shape)}"
        )
    others = [other for other in map(plain, noisy) if other.shape == want.shape]
    if "f" in (got.dtype.kind, want.dtype.kind) and "U" not in (got.dtype.kind, want.dtype.kind):
        return _compare_floats(name, got, want, tolerance, scale, others)
    unstable = np.any([other != want for other in others], axis=0)
    wrong = int(np.count_nonzero(_unexcused(got != want, unstable)))
    return Comparison(name, not wrong, message=f"{wrong} of {want.size} values differ" if wrong else None)


def _compare_floats(
    name: str, got: Array, want: Array, tolerance: float, scale: Array | None, others: Sequence[Array]
) -> Comparison:
    if scale is None:
        scale = np.asarray(max(float(magnitudes(got, want).max(initial=0)), SMALLEST_SCALE))
    distance = _distance(got, want)
    if others:
        spread, allowed = np.max([_distance(other, want) for other in others], axis=0), tolerance * scale
        wrong = _unexcused(distance > allowed + _NOISE_MARGIN * spread, spread > allowed)
        distance = np.where((distance > allowed) & ~wrong, 0, distance)
    misplaced = int(np.count_nonzero(np.isinf(distance)))
    distance = np.where(np.isinf(distance), 0, distance)
    relative = float((distance / scale).max(initial=0))
    result = Comparison(name, relative <= tolerance and not misplaced, relative, float(distance.max(initial=0)))
    finite, largest = np.isfinite(want) & np.isfinite(got), float(scale.max(initial=SMALLEST_SCALE))
    ours, theirs = got[finite].astype(np.float64) / largest, want[finite].astype(np.float64) / largest
    with np.errstate(over="ignore"):
        lengths = float(np.linalg.norm(ours) * np.linalg.norm(theirs))
    result.cosine_similarity = min(1.0, float(ours @ theirs) / lengths) if 0 < lengths < np.inf else None
    if want.ndim >= 2 and want.shape[-1] > 1 and want.size:
        result.top1_agreement = float(np.mean(got.argmax(-1) == want.argmax(-1)))
    if misplaced:
        result.message = f"NaN or infinity differs in {misplaced} of {want.size} places"
    elif not result.agrees:
        result.message = f"relative error {relative:.3g}, above {tolerance:g}"
    return result


def _distance(got: Array, want: Array) -> Array:
    """Infinite where NaN or infinity is misplaced."""
    with np.errstate(all="ignore"):
        distance = np.abs(got.astype(np.float64) - want)
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    return np.where(same, 0, np.where(np.isnan(distance), np.inf, distance))


def _unexcused(wrong: Array, unstable: Any) -> Array:
    """A few noisy runs flip only some of the close decisions, so a smaller number of others is excused with them."""
    rest = np.asarray(wrong & ~unstable)
    return np.zeros_like(rest) if 2 * np.count_nonzero(rest) <= np.count_nonzero(unstable) else rest


def at_tokens(output: Any, mask: NDArray[Any] | None) -> Any:
    """Drop the padded positions from an output that has one row for each token. Other outputs are unchanged."""
    if mask is None or not isinstance(output, np.ndarray):
        return output
    if output.ndim == 4 and output.shape[::2] == mask.shape:  # [batch, heads, tokens, size], as a cache is
        return output.swapaxes(1, 2)[mask != 0]
    return output[mask != 0] if output.shape[:-1] == mask.shape else output


def severity(comparison: Comparison) -> tuple[bool, float]:
    return not comparison.agrees, comparison.relative_error or 0


def extreme(pick: Callable[[list[float]], float], figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return pick(known) if known else None


def worst(runs: Sequence[Comparison]) -> Comparison:
    """Combine the comparisons of one value over several samples: the worst errors, and the mean top-1 agreement."""
    first = max(runs, key=severity)
    return Comparison(
        first.name,
        first.agrees,
        extreme(max, (run.relative_error for run in runs)),
        extreme(max, (run.absolute_error for run in runs)),
        extreme(min, (run.cosine_similarity for run in runs)),
        extreme(lambda shares: sum(shares) / len(shares), (run.top1_agreement for run in runs)),
        first.message,
    )


def why_uninformative(expected: Sequence[Any]) -> str | None:
    """Why matching these expected values would prove nothing (they are empty, NaN or constant), or `None`."""
    if not all(isinstance(array, np.ndarray) for array in expected):
        return None
    values = np.concatenate([plain(array).reshape(-1) for array in expected])
    if not values.size:
        return "empty"
    if values.dtype.kind == "f" and np.isnan(values).all():
        return "all NaN"
    return "constant" if values.size > 1 and (values == values[0]).all() else None
