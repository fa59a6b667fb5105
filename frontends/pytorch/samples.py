"""Example inputs: the user's, the same at other sizes, or made-up ones."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import ConversionError, UsageError, first_line, suggest
from converter.ir.program import Arrays, NoReference
from converter.ir.weights import Array
from converter.options import Dims
from frontends.pytorch.graph.input_sizes import Interface

Sizes = dict[str, int]
_MOST_ELEMENTS = 1 << 27


def read_sample(sample: Any) -> tuple[Any, ...] | Mapping[str, Any]:
    """`--sample` as arguments by position or by name."""
    if not isinstance(sample, Path):
        return (
            sample if isinstance(sample, Mapping) else tuple(sample if isinstance(sample, tuple | list) else [sample])
        )
    try:
        with sample.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {key: archive[key] for key in archive.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"--sample {sample} is no .npz file: {first_line(error)}", "save it with numpy.savez(file, NAME=array)"
        ) from error
    if list(arrays) == [f"arr_{number}" for number in range(len(arrays))]:
        return tuple(arrays.values())
    return {key[3:]: array for key, array in arrays.items() if key.startswith("in:")} or arrays


def named_arrays(sample: Any, names: Sequence[str]) -> Arrays | None:
    """`--sample` for a graph that is already captured."""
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
    from frontends.pytorch.live.tensors import to_array  # whoever gives a tensor has torch

    return to_array(x)


def sizes_in(arrays: Arrays, shapes: Mapping[str, Dims]) -> Sizes:
    """What each named size is in a sample."""
    sizes: Sizes = {}
    for name, shape in shapes.items():
        if len(shape) != arrays[name].ndim:
            raise UsageError(f"'{name}' has the shape {list(shape)}, and in the sample {list(arrays[name].shape)}")
        for size, found in zip(shape, arrays[name].shape, strict=True):
            if isinstance(size, str) and sizes.setdefault(size, found) != found:
                raise UsageError(
                    f"the dimension '{size}' is both {sizes[size]} and {found} in the sample",
                    "give sizes that may differ names that differ",
                )
    return sizes


def made_up_sizes(shapes: Mapping[str, Dims]) -> Iterator[Sizes]:
    """Sizes to try in turn. A first axis gets 2, and other axes distinct multiples of 32, then smaller ones."""
    firsts = {shape[0]: 2 for shape in shapes.values() if shape and isinstance(shape[0], str)}
    others = {size: None for shape in shapes.values() for size in shape if isinstance(size, str) and size not in firsts}
    for start, step in ((64, 32), (16, 8), (4, 2), (8, 0), (224, 0)) if others else ((0, 0),):
        yield firsts | {name: start + step * number for number, name in enumerate(others)}


def _concrete(shape: Dims, sizes: Sizes) -> list[int]:
    concrete = [sizes[size] if isinstance(size, str) else size for size in shape]
    if math.prod(concrete) > _MOST_ELEMENTS:
        raise UsageError(f"an input of shape {concrete} is too large to make up", "give a smaller one with --sample")
    return concrete


def made_up(shapes: Mapping[str, Dims], types: Mapping[str, DataType], sizes: Sizes) -> Arrays:
    random, arrays = np.random.default_rng(0), {}
    for name, dtype in types.items():
        shape = _concrete(shapes.get(name, ()), sizes)
        whole = dtype.is_integer() or dtype == DataType.BOOL
        arrays[name] = np.asarray(
            random.integers(0, 2, shape) if whole else random.uniform(-1, 1, shape), dtype.numpy()
        )
    return arrays


def at_sizes(arrays: Arrays, shapes: Mapping[str, Dims], sizes: Sizes) -> Arrays:
    """The sample stretched to other sizes. Ids stay valid, and what was sorted stays so."""
    stretched = dict(arrays)
    for name, shape in shapes.items():
        if arrays[name].shape != tuple(sizes.get(str(size), size) for size in shape):
            for axis, size in enumerate(_concrete(shape, sizes)):
                stretched[name] = _stretch(stretched[name], axis, size)
    return stretched


def _stretch(array: Array, axis: int, size: int) -> Array:
    old = array.shape[axis]
    if old == size:
        return array
    if not array.size:
        return np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    places = np.linspace(0, old - 1, size)
    nearest = array.take(places.round().astype(int), axis)
    if array.dtype.kind != "f" or np.array_equal(array, array.round()) or not np.isfinite(array).all():
        return nearest
    # Repeated values would be ties, which sorting may break either way.
    share = (places % 1).reshape(-1, *[1] * (array.ndim - 1 - axis))
    below, above = (array.take(rounded(places).astype(int), axis) for rounded in (np.floor, np.ceil))
    return np.asarray(below * (1 - share) + above * share, array.dtype)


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
    """The sample, one of other sizes, and a batch of 1, where the guards admit those and the source runs on them."""
    shapes = interface.shapes

    def inputs(sizes: Sizes) -> Arrays:
        return made_up(shapes, types, sizes) if given is None else at_sizes(given, shapes, sizes)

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
    elif first:  # capture does not see an index that is out of range
        first = next(filter(runs, [first, *made_up_sizes(shapes)]), first)
    second = next((sizes for sizes in _other_sizes(first) if sizes != first and runs(sizes)), None)
    if first and not second:
        notes.append("verified at one set of sizes only: no other was found that the model admits")
    lone = first | {shape[0]: 1 for shape in shapes.values() if shape and isinstance(shape[0], str)}
    third = lone if lone not in (first, second) and runs(lone) else None
    try:
        return [inputs(sizes) for sizes in (first, second, third) if sizes is not None]
    except ConversionError as error:
        raise NoReference(error.message) from error
