"""Chooses the first inputs on which a captured PyTorch model is verified."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import ConversionError, UsageError, suggest
from converter.ir.program import Arrays, NoReference, Program
from converter.ir.weights import Array
from converter.samples.generate import random_inputs, trial_sizes
from converter.samples.npz import read_sample
from converter.samples.sizes import Sizes, sizes_in

from .graph.input_sizes import Interface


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
    from .live.tensors import to_array  # torch is installed, since the caller passed a tensor

    return to_array(x)


def set_samples(
    program: Program,
    interface: Interface,
    types: Mapping[str, DataType],
    given: Callable[[], Arrays | None],
    run: Callable[[Arrays], object],
) -> None:
    """Give verification a sample to start from, and tell it which other sizes the captured graph is meant for."""
    program.samples = lambda _: [_first_sample(interface, types, given(), run)]
    program.admits = lambda sample: interface.admits(sizes_in(sample, interface.shapes))


def _first_sample(
    interface: Interface, types: Mapping[str, DataType], given: Arrays | None, run: Callable[[Arrays], object]
) -> Arrays:
    shapes = interface.shapes
    if given is not None:
        arrays = {name: np.asarray(array, types[name].numpy()) for name, array in given.items()}
        sizes_in(arrays, shapes)  # refuses a sample that does not fit
        return arrays

    def runs(sizes: Sizes) -> bool:
        try:
            return interface.admits(sizes) and bool(run(random_inputs(shapes, types, sizes)))
        except NoReference:
            raise
        except Exception:  # the model's own code may raise anything
            return False

    sizes = interface.sampled
    if sizes:  # capture does not check indices, so its sizes may not run
        sizes = next(filter(runs, [sizes, *trial_sizes(shapes)]), sizes)
    try:
        return random_inputs(shapes, types, sizes)
    except ConversionError as error:
        raise NoReference(error.message) from error
