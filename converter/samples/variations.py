"""Varies a sample in the ways that faults hide behind: its sizes, its ids, its masks and the range of its values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from converter.errors import UsageError
from converter.ir.ports import Port
from converter.ir.program import Arrays
from converter.ir.weights import Array
from converter.samples.generate import Range, is_mask, random_values, representable
from converter.samples.sizes import Sizes, at_sizes

_LARGE = 20  # well past the points at which activations such as ReLU6 and hard swish level off
_MANY_ROWS = 19
_SHORT_ROW = 1024  # with rows up to this many elements, many of them cost little


class Variations:
    """Other inputs like `base`. A method that yields several gives alternatives, as the source may refuse some."""

    def __init__(
        self, base: Arrays, ports: Sequence[Port], tables: Mapping[str, int], ranges: Mapping[str, Range], *, real: bool
    ) -> None:
        """`real` is true for the user's own sample, whose values are kept where they tell enough."""
        self.base, self.ranges = base, ranges
        self._ports = [port for port in ports if isinstance(base.get(port.name), np.ndarray) and port.dtype]
        self._tables, self._real = tables, real
        self._random = np.random.default_rng(1)
        # A complex array lacks its port's last axis.
        self.shapes = {p.name: p.dims[: base[p.name].ndim] for p in self._ports if p.dims is not None}
        self.sizes = self.sizes_of(base)
        self._batches = {shape[0] for shape in self.shapes.values() if shape and isinstance(shape[0], str)}
        self._lengths = {name: size for name, size in self.sizes.items() if name not in self._batches}

    def sizes_of(self, sample: Arrays) -> Sizes:
        axes = (pair for name, shape in self.shapes.items() for pair in zip(shape, sample[name].shape, strict=False))
        return {name: size for name, size in axes if isinstance(name, str)}

    def elements_at(self, sizes: Sizes) -> int:
        """How many elements a sample of these sizes would have."""
        shapes = ([sizes[size] if isinstance(size, str) else size for size in shape] for shape in self.shapes.values())
        return sum(map(math.prod, shapes))

    def odd_sizes(self) -> Iterator[Arrays]:
        """At best every size is odd, and no two are equal."""
        rows = self._rows()
        batch = {name: rows + 2 * (self.sizes[name] == rows) for name in self.sizes if name in self._batches}
        longer = {name: (size + 4) | 1 for name, size in self._lengths.items()}
        shorter = {name: max(size - 2, 0) | 1 for name, size in self._lengths.items()}
        unequal = [_unequal(batch | longer), batch | _unequal(longer)]
        return self._at_each([*unequal, batch | longer, batch | shorter, batch, {}])

    def single_row(self) -> Iterator[Arrays]:
        """A batch of one. Other sizes grow if they can, in steps that a network with strides accepts."""
        batch = {name: 1 for name in self.sizes if name in self._batches}
        longer = {name: size + min(size, 32) for name, size in self._lengths.items()}
        halved = {name: max(size // 2, 1) for name, size in self._lengths.items()}
        return self._at_each(sizes for sizes in (batch | longer, batch | halved, batch, longer) if sizes)

    def longer(self) -> Iterator[Arrays]:
        """The same batch, with other lengths."""
        return self._at_each([{name: (size + 4) | 1 for name, size in self._lengths.items()}] if self._lengths else [])

    def large_values(self) -> Iterator[Arrays]:
        sample = self.fresh(self.base)
        for name in self.measurements(sample):
            largest = float(np.abs(sample[name]).max(initial=0))
            if 0 < largest < _LARGE / 2:
                sample[name] = np.asarray(sample[name] * (_LARGE / largest), sample[name].dtype)
        if self.measurements(sample):
            yield self.rounded(sample)

    def measurements(self, sample: Arrays) -> list[str]:
        """The float inputs that may take any value: no masks, no ids, and none with an `--input-range`."""
        free = (p.name for p in self._ports if not (is_mask(p) or p.name in self._tables or p.name in self.ranges))
        return [name for name in free if sample[name].dtype.kind == "f"]

    def stretched(self, sample: Arrays, sizes: Sizes) -> Arrays | None:
        """The same values at other sizes, or `None` if that would be too large."""
        try:
            return self.rounded(at_sizes(sample, self.shapes, self.sizes_of(sample) | sizes))
        except UsageError:
            return None

    def resized(self, sample: Arrays, sizes: Sizes) -> Arrays | None:
        stretched = self.stretched(sample, sizes)
        return None if stretched is None else self.fresh(stretched)

    def fresh(self, sample: Arrays) -> Arrays:
        """New values in the same shapes."""
        return self.rounded(sample | {port.name: self._fresh(port, sample[port.name]) for port in self._ports})

    def rounded(self, sample: Arrays) -> Arrays:
        return representable(sample, self._ports)

    def _fresh(self, port: Port, array: Array) -> Array:
        bounds, rows = self.ranges.get(port.name), self._tables.get(port.name)
        if not array.size or array.dtype.kind not in "biuf":
            return array
        if is_mask(port) and bounds is None:
            return _padded(array)
        constant = bool((array == array.flat[0]).all())
        # Floats that are all the same tell little. Such integers may be lengths or divisors.
        keep = self._real and not (constant and array.size > 1) if array.dtype.kind == "f" else self._real or constant
        if keep and bounds is None and not rows:
            return array
        return random_values(self._random, port, array.shape, rows, bounds).astype(array.dtype)

    def _rows(self) -> int:
        """A first axis may really be a length, so make it long where that is cheap."""
        arrays = [self.base[name] for name, shape in self.shapes.items() if shape and shape[0] in self._batches]
        cheap = all(x.ndim == 1 or (x.dtype.kind == "f" and math.prod(x.shape[1:]) <= _SHORT_ROW) for x in arrays)
        return _MANY_ROWS if cheap and not self._lengths else 3

    def _at_each(self, choices: Iterable[Sizes]) -> Iterator[Arrays]:
        tried: list[Sizes] = []
        for choice in choices:
            if (sizes := self.sizes | choice) not in tried:
                tried.append(sizes)
                if (sample := self.resized(self.base, sizes)) is not None:
                    yield sample


def _unequal(sizes: Sizes) -> Sizes:
    chosen: Sizes = {}
    for name, size in list(sizes.items())[:8]:  # with many names, the last would get very large
        while size in chosen.values():
            size += 2
        chosen[name] = size
    return sizes | chosen


def _padded(mask: Array) -> Array:
    """Give a mask of only ones, or only zeros, the other value at the end of each row. Rows differ in how much."""
    first = mask.flat[0]
    if mask.ndim == 0 or mask.shape[-1] < 2 or first not in (0, 1) or (mask != first).any():
        return mask
    length = mask.shape[-1]
    padding = 1 + (length // 4 + np.arange(mask.size // length)) % (length // 2)
    is_padding = np.arange(length) >= length - padding[:, None]
    return np.asarray(is_padding.reshape(mask.shape) != bool(first), mask.dtype)


def same_sample(one: Arrays, other: Arrays) -> bool:
    return all(np.array_equal(one[name], other[name]) for name in one)


def with_rounding_noise(sample: Arrays, random: np.random.Generator) -> Arrays:
    """Change each float in its last few bits. Whole numbers stay, as they may be ids or counts."""
    noisy = dict(sample)
    for name, x in sample.items():
        if isinstance(x, np.ndarray) and x.dtype.kind == "f":
            step = max(2.0**-19, float(np.finfo(x.dtype).eps))
            noisy[name] = np.where(x == x.round(), x, x * (1 + step * random.uniform(-1, 1, x.shape))).astype(x.dtype)
    return noisy
