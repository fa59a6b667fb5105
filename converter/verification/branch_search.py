"""Searches for inputs that take the sides of branches which the samples missed.

The conditions show which inputs matter, whether by their sizes or their values, and which numbers they are compared
with. Changes along those lines are tried on the converted model. A sample that gets further is changed again.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from converter.ir.checks import is_name_of_check
from converter.ir.nodes import is_op, operands, static_dims, with_inner
from converter.ir.program import Arrays
from converter.ir.weights import Array
from converter.samples.variations import Variations
from converter.verification.coverage import Coverage, Side
from converter.verification.sessions import RunFailed

_COMPARING = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Mod")
_MOST_NUMBERS = 8
_MOST_RUNS = 600
_MOST_FAILURES = 4
_LARGEST_SIZE = 4200
_MOST_ELEMENTS = 1 << 25  # of a resized sample, unless it is at most four times its seed


@dataclass
class _Clues:
    by_value: set[str] = field(default_factory=set)  # the names of inputs
    by_size: set[str] = field(default_factory=set)
    numbers: list[float] = field(default_factory=list)
    tests_for_nan: bool = False


def search(
    coverage: Coverage,
    seeds: Sequence[Arrays],
    variations: Variations,
    inputs: Mapping[ir.Value, str],
    admits: Callable[[Arrays], bool],
    seconds: float,
) -> list[Arrays]:
    """Samples that reach new sides, and a few on which a branch fails, as that may be a fault too."""
    found: list[Arrays] = []
    failing: dict[str, Arrays] = {}
    too_large, runs = math.inf, itertools.count()
    pending = collections.deque(sorted(seeds[:2], key=_elements))
    with contextlib.suppress(RunFailed), coverage.isolated(seconds / 10) as add:  # it fails if the model does not open
        deadline = time.monotonic() + seconds
        while pending and coverage.unreached:
            for sample in filter(admits, _changes(pending.popleft(), variations, _clues(coverage.unreached, inputs))):
                if _elements(sample) >= too_large:
                    continue
                if not coverage.unreached or next(runs) >= _MOST_RUNS or time.monotonic() > deadline:
                    pending.clear()
                    break
                try:
                    if add(sample):
                        found.append(sample)
                        pending.appendleft(sample)
                except RunFailed as error:
                    if (error.timed_out or error.out_of_memory) and _elements(sample) > 4 * max(map(_elements, seeds)):
                        too_large = _elements(sample) // 2  # such samples would only use up time and memory
                    elif error.in_branch and not is_name_of_check(error.node) and len(failing) < _MOST_FAILURES:
                        failing.setdefault(str(error), sample)
    return [*found, *failing.values()]


def _elements(sample: Arrays) -> int:
    return sum(map(np.size, sample.values()))


def _clues(sides: Iterable[Side], inputs: Mapping[ir.Value, str]) -> _Clues:
    """Walk back from the conditions, nearest values first."""
    clues = _Clues()
    pending = collections.deque((x, False) for side in sides for x in side.node.inputs[:2] if x is not None)
    seen = set(pending)
    while pending:
        value, only_size = pending.popleft()
        node, earlier = value.producer(), []
        if value in inputs:
            (clues.by_size if only_size else clues.by_value).add(inputs[value])
        elif node is None and value.const_value is None:  # a loop's variable, which may come from any input
            earlier = list(inputs)
        elif node is not None:
            earlier = operands(node)
            for inner in () if only_size else with_inner(node):
                clues.tests_for_nan |= is_op(inner, "IsNaN", "IsInf")
                clues.numbers += [n for x in inner.inputs for n in _number(x)] if is_op(inner, *_COMPARING) else []
            only_size |= is_op(node, "Shape", "Size")
        fresh = [key for x in earlier if (key := (x, only_size)) not in seen]
        seen.update(fresh)
        pending += fresh
    clues.numbers = list(dict.fromkeys(clues.numbers))[:_MOST_NUMBERS]
    return clues


def _number(value: ir.Value | None) -> list[float]:
    tensor = ir.convenience.get_const_tensor(value) if value and static_dims(value) in ((), (1,)) else None
    array = None if tensor is None else tensor.numpy()
    return [float(array.item())] if array is not None and array.dtype.kind in "iuf" and np.isfinite(array).all() else []


def _changes(seed: Arrays, variations: Variations, clues: _Clues) -> Iterator[Arrays]:
    """Changes of sizes and of values take turns, so that both are tried before the time is up."""
    turns = itertools.zip_longest(_other_sizes(seed, variations, clues), _other_values(seed, variations, clues))
    return (sample for turn in turns for sample in turn if sample is not None)


def _other_sizes(seed: Arrays, variations: Variations, clues: _Clues) -> Iterator[Arrays | None]:
    sizes, most_elements = variations.sizes_of(seed), max(_MOST_ELEMENTS, 4 * _elements(seed))
    shapes = (shape for name, shape in variations.shapes.items() if name in clues.by_size | clues.by_value)
    names = list({size: None for shape in shapes for size in shape if isinstance(size, str)})
    bounds = [int(n) for n in clues.numbers if n == int(n) and 0 <= n < _LARGEST_SIZE]
    near = [size for bound in bounds for size in (bound + 1, bound, bound - 1, 2 * bound) if size > 0]
    # An empty input comes last, and only if a condition asks about 0.
    wanted = [*near, 1, *sizes.values(), 2, 4, 8, 16, 128] + [0] * (0 in bounds or 1 in bounds) * bool(clues.by_size)
    for size in dict.fromkeys(wanted):
        alike = [tuple(other for other in sizes if sizes[other] == sizes[name]) for name in names]
        for group in dict.fromkeys([*((name,) for name in names), *alike]):
            changed = dict.fromkeys(group, size)
            if sizes[group[0]] == size or variations.elements_at(sizes | changed) > most_elements:
                continue
            if resized := variations.resized(seed, changed):
                yield resized
                # New values could undo what took the seed this far.
                yield variations.stretched(seed, changed) if clues.by_value else None


def _other_values(seed: Arrays, variations: Variations, clues: _Clues) -> Iterator[Arrays]:
    names = [name for name in seed if name in clues.by_value and np.size(seed[name])]
    choices = {name: _arrays_like(np.asarray(seed[name]), clues) for name in names}
    for turn in itertools.zip_longest(*choices.values()):
        changed = {
            name: np.asarray(np.clip(array, *variations.ranges[name]), array.dtype)
            if name in variations.ranges
            else array
            for name, array in zip(choices, turn, strict=True)
            if array is not None
        }
        yield from (variations.rounded(seed | {name: array}) for name, array in changed.items())
        if len(changed) > 1:
            yield variations.rounded(seed | changed)
    for _ in range(16 if names else 0):
        yield variations.fresh(seed)


def _arrays_like(x: Array, clues: _Clues) -> Iterator[Array]:
    if x.dtype.kind == "b":
        yield from (np.asarray(~x), np.ones_like(x), np.zeros_like(x))
    elif x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        near = [int(n) + step for n in clues.numbers if abs(n) < _LARGEST_SIZE for step in (0, 1, -1)]
        for number in dict.fromkeys([*near, 1, 0, 2, 3, 10]):
            if limits.min <= number <= limits.max:
                yield np.full_like(x, number)
                yield from [_with_last(x, number)] * (x.size > 1)
    elif x.dtype.kind == "f":
        for array in _floats_like(x.astype(np.float64), clues):
            with np.errstate(over="ignore"):
                narrow = np.asarray(array, x.dtype)
            yield narrow


def _floats_like(x: Array, clues: _Clues) -> Iterator[Array]:
    """Varied values come first: equal ones give ties, and prove little."""
    unit = x / (np.abs(x[np.isfinite(x)]).max(initial=0) or 1)
    yield from (-x, np.abs(x), -np.abs(x))
    for number in clues.numbers:
        yield from (unit * 2 * number, number + (unit + 1.5) / 10, number - (unit + 1.5) / 10) if number else ()
    for factor in (4, 0.1, 30, 1e-3, 1e3, 1e-7):
        yield from (unit * factor, np.abs(unit) * factor, -np.abs(unit) * factor, -unit * factor)
    yield from (np.full_like(x, number) for number in dict.fromkeys([0, *clues.numbers]))
    if clues.tests_for_nan:
        yield from (_with_last(x, np.nan), _with_last(x, np.inf))


def _with_last(x: Array, number: float) -> Array:
    changed = x.copy()
    changed.flat[-1] = number
    return changed
