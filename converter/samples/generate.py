"""Generates seeded random inputs that suit a model, and fits the user's samples to its inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from converter.errors import UsageError
from converter.ir.nodes import fed_inputs, is_op, setting, static_dims
from converter.ir.ports import Interface, Port
from converter.ir.program import Arrays, NoReference
from converter.options import Dims
from converter.samples.npz import npz_files, plain, read_inputs, read_sample
from converter.samples.sizes import MOST_ELEMENTS, Sizes, concrete_shape

T = TypeVar("T")
Range = tuple[float, float]

# Operators through which token ids pass unchanged on their way to an embedding table.
_KEEP_IDS = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand", "Where")


class _Attempt(NamedTuple):
    """Sizes for dynamic axes. They go by the axis's position, so that inputs which belong together get equal sizes."""

    first: int
    second: int
    step: int  # added for each axis after the second
    ones: bool = False  # fill integer inputs with 1, in case the model divides by them or takes them as lengths


_ATTEMPTS = (_Attempt(2, 64, 32), _Attempt(2, 8, 0, True), _Attempt(1, 224, 0), _Attempt(1, 1, 0, True))


def matched(values: Mapping[str, T], names: Sequence[str], what: str) -> list[T]:
    """The value for each name. Values are matched by name if all the names are present, and otherwise by position."""
    if set(names) <= set(values):
        return [values[name] for name in names]
    if len(values) != len(names) or set(values) & {n for n, own in zip(names, values, strict=True) if n != own}:
        raise UsageError(
            f"{what} has {', '.join(values) or 'nothing'}, and the model has {', '.join(names) or 'nothing'}",
            "use the source model's names",
        )
    return list(values.values())


def given_samples(sample: Any, ports: Sequence[Port], most: int | None = None) -> list[Arrays]:
    if isinstance(sample, Path):
        return [fitted(read_inputs(file), ports, str(file)) for file in npz_files(sample)[:most]]
    given = read_sample(sample)
    if not isinstance(given, Mapping):
        given = {f"#{index}": x for index, x in enumerate(given)}
    return [fitted(given, ports, "the sample")]


def fitted(arrays: Mapping[str, Any], ports: Sequence[Port], what: str) -> Arrays:
    """Match the arrays to the model's inputs, check their shapes, and cast them to the inputs' types."""
    sample = {}
    for port, given in zip(ports, matched(arrays, [port.name for port in ports], what), strict=True):
        array = np.asarray(given)
        shape = plain(array).shape
        if port.dims is not None and (
            len(shape) != len(port.dims)
            or any(isinstance(d, int) and d != s for d, s in zip(port.dims, shape, strict=True))
        ):
            raise UsageError(
                f"in {what}, '{port.name}' has the shape {list(shape)}, and the model takes {list(port.dims)}",
                "give a sample that fits, or other sizes with --input-shape",
            )
        sample[port.name] = (
            array if array.dtype.kind in "cOSU" or port.dtype is None else array.astype(port.dtype.numpy())
        )
    return sample


def representable(sample: Arrays, ports: Sequence[Port]) -> Arrays:
    """Round the sample to the types of `--input-type`, so that the source and the result get the same numbers."""
    rounded = dict(sample)
    for port in ports:
        if port.outer_dtype and port.outer_dtype != port.dtype and port.name in sample:
            with np.errstate(all="ignore"):
                rounded[port.name] = sample[port.name].astype(port.outer_dtype.numpy()).astype(sample[port.name].dtype)
    return rounded


def vocabularies(graph: ir.Graph) -> dict[str, int]:
    """For each input that indexes embedding tables, the number of rows in the smallest of them."""
    sizes: dict[str, int] = {}
    for fed in fed_inputs(graph):
        pending, seen = [fed], {fed}
        while pending:
            for user, index in pending.pop().uses():
                table = static_dims(user.inputs[0])
                if is_op(user, "Gather") and index == 1 and table:
                    rows = table[setting(user, "axis")]
                    sizes[fed.name or ""] = min(rows, sizes.get(fed.name or "", rows))
                elif is_op(user, *_KEEP_IDS) and (index > 0) == is_op(user, "Where") and user.outputs[0] not in seen:
                    seen.add(user.outputs[0])
                    pending.append(user.outputs[0])
    return sizes


def random_array(
    random: np.random.Generator, dtype: ir.DataType, shape: Sequence[int], bounds: Range | None = None
) -> NDArray[Any]:
    """Uniform values between the bounds: by default 0 or 1 for integers and booleans, and -1 to 1 for other types."""
    return _uniform(random, shape, bounds, whole=_is_whole(dtype)).astype(dtype.numpy())


def _uniform(random: np.random.Generator, shape: Sequence[int], bounds: Range | None, *, whole: bool) -> NDArray[Any]:
    low, high = bounds or ((0, 1) if whole else (-1, 1))
    if whole:
        return np.asarray(random.integers(math.ceil(low), math.floor(high), shape, endpoint=True))
    return np.asarray(random.uniform(low, high, shape))


def _is_whole(dtype: ir.DataType) -> bool:
    return dtype.is_integer() or dtype == ir.DataType.BOOL


def random_inputs(shapes: Mapping[str, Dims], types: Mapping[str, ir.DataType], sizes: Sizes) -> Arrays:
    """One array for each of `types`. An input that has no shape is a scalar."""
    random = np.random.default_rng(0)
    return {
        name: random_array(random, dtype, concrete_shape(shapes.get(name, ()), sizes)) for name, dtype in types.items()
    }


def trial_sizes(shapes: Mapping[str, Dims]) -> Iterator[Sizes]:
    """Sizes at which to try capturing a model, in turn. None is 1, since capture would fix that dimension.

    A first axis gets 2. Other axes get distinct multiples of 32, then smaller sizes, then equal ones.
    """
    firsts = {shape[0]: 2 for shape in shapes.values() if shape and isinstance(shape[0], str)}
    others = {size: None for shape in shapes.values() for size in shape if isinstance(size, str) and size not in firsts}
    for start, step in ((64, 32), (16, 8), (4, 2), (8, 0), (224, 0)) if others else ((0, 0),):
        yield firsts | {name: start + step * number for number, name in enumerate(others)}


def generated_samples(
    ports: Sequence[Port], tables: Mapping[str, int], ranges: Mapping[str, Range]
) -> Iterator[Arrays]:
    """Samples to try in turn, since the source may refuse some sizes or values."""
    random = np.random.default_rng(0)
    for port in ports:
        if port.dtype is None or port.dims is None:
            raise NoReference(
                f"cannot generate '{port.name}', whose type or rank is unknown; give --sample or --expect"
            )
    fixed = all(isinstance(size, int) for port in ports for size in port.dims or ())
    for sizes in _ATTEMPTS[:2] if fixed else _ATTEMPTS:
        chosen: dict[str, int] = {}
        shapes = {
            port: [
                size
                if isinstance(size, int)
                else chosen.setdefault(size, sizes.second + sizes.step * (axis - 1) if axis else sizes.first)
                for axis, size in enumerate(port.dims or ())
            ]
            for port in ports
        }
        if all(math.prod(shape) <= MOST_ELEMENTS for shape in shapes.values()):
            yield {
                port.name: random_values(random, port, shape, tables.get(port.name), ranges.get(port.name), sizes.ones)
                for port, shape in shapes.items()
            }


def with_ranges(sample: Arrays, ports: Sequence[Port], ranges: Mapping[str, Range]) -> Arrays:
    """The sample, with new random values for each input that `--input-range` names."""
    random, ranged = np.random.default_rng(0), [port for port in ports if port.name in ranges]
    return sample | {p.name: random_values(random, p, sample[p.name].shape, None, ranges[p.name]) for p in ranged}


def is_mask(port: Port) -> bool:
    return "mask" in port.name.lower()


def random_values(
    random: np.random.Generator,
    port: Port,
    shape: Sequence[int],
    rows: int | None,
    bounds: Range | None,
    ones: bool = False,
) -> NDArray[Any]:
    """Values that suit an input. `rows` is the size of the table that it indexes."""
    assert port.dtype is not None and port.outer_dtype is not None
    if port.dtype == ir.DataType.STRING:
        return np.asarray(random.choice(["a", "the", "cat", "dog", "1"], shape))
    whole = _is_whole(port.outer_dtype)
    if bounds is None:
        if is_mask(port) or (ones and whole):
            bounds = (1, 1)
        elif rows:
            return _ids(random, rows, shape).astype(port.dtype.numpy())
        elif port.outer_dtype == ir.DataType.UINT8:
            bounds = (0, 255)
    if bounds is not None and not _has_values(*bounds, whole=whole):
        raise UsageError(f"--input-range leaves '{port.name}' no values", "write NAME=LOW,HIGH")
    return _uniform(random, shape, bounds, whole=whole).astype(port.dtype.numpy())


def _ids(random: np.random.Generator, rows: int, shape: Sequence[int]) -> NDArray[Any]:
    """As many different rows as fit, with the first and the last among them."""
    count = math.prod(shape)
    inner = 1 + random.choice(max(rows - 2, 0), min(max(rows - 2, 0), count), replace=False)
    ids = np.concatenate([[rows - 1, 0], inner] if count > 2 else [inner, [rows - 1, 0]])
    return random.permutation(np.resize(ids, count)).reshape(shape)


def _has_values(low: float, high: float, *, whole: bool) -> bool:
    return math.isfinite(high - low) and (math.ceil(low) <= math.floor(high) if whole else low <= high)


def feed(interface: Interface, inputs: Sequence[ir.Value], sample: Mapping[str, Any]) -> Arrays:
    """Convert a sample of the source model to the converted model's input names, layouts and types."""
    arrays = {}
    for port, value in zip(interface.inputs, inputs, strict=True):
        array = plain(sample[port.name])
        array = array.transpose(port.permutation) if port.permutation else array
        arrays[value.name or ""] = array.astype(value.dtype.numpy()) if value.dtype else array
    return arrays
