"""Measures how far a value of the converted model is from the source's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.report import Comparison
from converter.samples.npz import plain

# Errors are relative to the largest expected value, but at least to this: smaller values are rounding noise.
_SMALLEST_SCALE = 1e-6


def compare(name: str, got: Any, want: Any, tolerance: float) -> Comparison:
    """Compare one value. Integers and strings must be equal.

    Floats may differ by `tolerance` times the largest expected value, and must have NaN and infinity in the same
    places.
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
    if "f" not in (got.dtype.kind, want.dtype.kind) or "U" in (got.dtype.kind, want.dtype.kind):
        wrong = int(np.count_nonzero(got != want))
        return Comparison(name, not wrong, message=f"{wrong} of {want.size} values differ" if wrong else None)
    finite = np.isfinite(want) & np.isfinite(got)
    misplaced = int(np.count_nonzero(~finite & (got != want) & ~(np.isnan(got) & np.isnan(want))))
    ours, theirs = got[finite].astype(np.float64), want[finite].astype(np.float64)
    largest = max(float(np.abs(theirs).max(initial=0)), _SMALLEST_SCALE)
    ours, theirs = ours / largest, theirs / largest
    relative = float(np.abs(ours - theirs).max(initial=0))
    lengths = float(np.linalg.norm(ours) * np.linalg.norm(theirs))
    result = Comparison(name, relative <= tolerance and not misplaced, relative, relative * largest)
    result.cosine_similarity = min(1.0, float(ours @ theirs) / lengths) if 0 < lengths < np.inf else None
    if want.ndim >= 2 and want.shape[-1] > 1 and want.size:
        result.top1_agreement = float(np.mean(got.argmax(-1) == want.argmax(-1)))
    if misplaced:
        result.message = f"NaN or infinity differs in {misplaced} of {want.size} places"
    elif not result.agrees:
        result.message = f"relative error {relative:.3g}, above {tolerance:g}"
    return result


def at_tokens(output: Any, mask: NDArray[Any] | None) -> Any:
    """Drop the padded positions from an output that has one row for each token. Other outputs are unchanged."""
    by_position = mask is not None and isinstance(output, np.ndarray) and output.shape[:-1] == mask.shape
    return output[mask != 0] if by_position else output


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
