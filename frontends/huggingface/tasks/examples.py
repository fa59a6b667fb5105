"""Example inputs, and the shapes that they show."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from converter.ir.program import Arrays
from converter.ir.weights import Array
from converter.options import Dims
from converter.samples.sizes import Sizes

from ...common.inputs import check_rank
from ...pytorch.graph.input_sizes import Interface

BATCH, LENGTH = "batch_size", "sequence_length"


@dataclass(frozen=True)
class Inputs:
    shapes: dict[str, Dims]
    # Three: a padded batch of two, a single row of other sizes, and a single row of about the batch's sizes.
    examples: list[Arrays]
    given: Arrays | None = None  # `--sample`

    def __or__(self, other: Inputs) -> Inputs:
        return Inputs(self.shapes | other.shapes, [a | b for a, b in zip(self.examples, other.examples, strict=True)])

    def only(self, names: Collection[str]) -> Inputs:
        def kept(arrays: Arrays) -> Arrays:
            return {name: x for name, x in arrays.items() if name in names}

        shapes = {name: shape for name, shape in self.shapes.items() if name in names}
        return Inputs(shapes, list(map(kept, self.examples)), self.given and kept(self.given))

    def renamed(self, size: str, new: str) -> Inputs:
        shapes = {name: tuple(new if x == size else x for x in shape) for name, shape in self.shapes.items()}
        return replace(self, shapes=shapes)

    def sizes(self, example: Arrays) -> Sizes:
        pairs = (pair for name, shape in self.shapes.items() for pair in zip(shape, example[name].shape, strict=True))
        return {size: actual for size, actual in pairs if isinstance(size, str)}

    def samples(self, interface: Interface) -> list[Arrays]:
        """The user's sample or else the batch, and a single row if the graph takes one of these."""
        rows = [example for example in self.examples[1:] if interface.admits(self.sizes(example))]
        return [self.given or self.examples[0], *rows[:1]]

    def reshaped(self, wanted: Mapping[str, Dims]) -> Inputs:
        """Apply `--input-shape`. A change to a named size applies to every input that has that size."""
        meanings: dict[int | str, int | str] = {}
        usual: dict[int | str, int | str] = {}  # for each new name, the size that it replaces
        for name, shape in wanted.items():
            check_rank(name, shape, self.shapes[name])
            for old, new in zip(self.shapes[name], shape, strict=True):
                meanings |= {old: new} if isinstance(old, str) else {}
                usual |= {new: old} if isinstance(new, str) and new not in usual else {}
        shapes = {name: wanted.get(name) or tuple(meanings.get(x, x) for x in old) for name, old in self.shapes.items()}

        def resized(example: Arrays, growth: int) -> Arrays:
            sizes = self.sizes(example)

            def actual(size: int | str) -> int:
                old = usual.get(size, size)
                return size if isinstance(size, int) else sizes[old] if isinstance(old, str) else old + growth

            return {name: _resized(x, list(map(actual, shapes[name]))) for name, x in example.items()}

        return Inputs(shapes, list(map(resized, self.examples, (0, 32, 0))), self.given)


def _resized(array: Array, shape: list[int]) -> Array:
    """Each axis is stretched or thinned, so that a mask stays a mask, and an end token stays last."""
    picks = (np.linspace(0, old - 1, new).round().astype(int) for old, new in zip(array.shape, shape, strict=True))
    return np.asarray(array[np.ix_(*picks)])


def noise(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)
