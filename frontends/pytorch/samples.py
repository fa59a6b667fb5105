"""Chooses the inputs on which a captured PyTorch model is verified."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import ConversionError, UsageError, suggest
from converter.ir.program import Arrays, NoReference
from converter.ir.weights import Array
from converter.samples.generate import random_inputs, trial_sizes
from converter.samples.npz import read_sample
from converter.samples.sizes import Sizes, at_sizes, sizes_in
from frontends.pytorch.graph.input_sizes import Interface


def named_arrays(sample: Any, names: Sequence[str]) -> Arrays | None:
    """`--sample` as one array for each input, for a model whose input names are already known."""
    if sample is None:
        return None
    given = read_sample(sample)
    if not isinstance(given, Mapping):
        given = dict(zip(names, given, strict=False))
    for name in names:
        if name not in given:
            raise UsageError(f"the sample has nothing for the input '{name}'", suggest(name, given))
    return {name: _array(given[name]) for name in names}


def _array(x: Any) -> Array:
    if not hasattr(x, "detach"):
        return np.asarray(x)
    from frontends.pytorch.live.tensors import to_array  # torch is installed, since the caller passed a tensor

    return to_array(x)


def _other_sizes(sizes: Sizes) -> Iterator[Sizes]:
    doubled = {name: 2 * max(size, 1) for name, size in sizes.items()}
    yield doubled
    yield {name: size // 2 if size > 3 else size + 1 for name, size in sizes.items()}
    for name, size in sizes.items():
        yield from (sizes | {name: other} for other in (doubled[name], size + 1, size + 32, max(size - 1, 1)))


def verification_samples(
    interface: Interface,
    types: Mapping[str, DataType],
    given: Arrays | None,
    run: Callable[[Arrays], object],
    notes: list[str],
) -> list[Arrays]:
    """Up to three samples: the first, one of other sizes, and one with a batch of 1.

    The last two are used only if the model's constraints allow their sizes and the source runs on them.
    """
    shapes = interface.shapes

    def inputs(sizes: Sizes) -> Arrays:
        return random_inputs(shapes, types, sizes) if given is None else at_sizes(given, shapes, sizes)

    def runs(sizes: Sizes) -> bool:
        try:
            return interface.admits(sizes) and bool(run(inputs(sizes)))
        except NoReference:
            raise
        except Exception:  # the model's own code may raise anything
            return False

    first = interface.sampled
    if given is not None:
        given = {name: np.asarray(array, types[name].numpy()) for name, array in given.items()}
        first = sizes_in(given, shapes)
    elif first:  # capture does not check indices, so its sizes may not run
        first = next(filter(runs, [first, *trial_sizes(shapes)]), first)
    second = next((sizes for sizes in _other_sizes(first) if sizes != first and runs(sizes)), None)
    if first and not second:
        notes.append("verified at one set of sizes only: the model accepted none of the others that were tried")
    single_row = first | {shape[0]: 1 for shape in shapes.values() if shape and isinstance(shape[0], str)}
    third = single_row if single_row not in (first, second) and runs(single_row) else None
    try:
        return [inputs(sizes) for sizes in (first, second, third) if sizes is not None]
    except ConversionError as error:
        raise NoReference(error.message) from error
