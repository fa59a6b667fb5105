"""Inputs to verify on: the user's, the frontend's, or seeded ones that suit the model."""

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
from converter.samples.npz import npz_files, plain, read_inputs

T = TypeVar("T")
Range = tuple[float, float]

_KEEP_IDS = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand", "Where")
_MOST_ELEMENTS = 1 << 26


class _Sizes(NamedTuple):
    """For dynamic axes, by position, so that inputs which belong together get the same size."""

    first: int
    second: int
    step: int
    ones: bool = False  # for integers, where 0 might divide or index nothing


_ATTEMPTS = (
    (_Sizes(2, 64, 32), _Sizes(3, 32, 32)),
    (_Sizes(2, 8, 0, True),),
    (_Sizes(1, 224, 0),),
    (_Sizes(1, 1, 0, True),),
)


def matched(values: Mapping[str, T], names: Sequence[str], what: str) -> list[T]:
    """The values for these names: by name where all are there, else by position."""
    if set(names) <= set(values):
        return [values[name] for name in names]
    if len(values) != len(names) or set(values) & {n for n, own in zip(names, values, strict=True) if n != own}:
        raise UsageError(
            f"{what} has {', '.join(values) or 'nothing'}, and the model has {', '.join(names) or 'nothing'}",
            "use the source model's names",
        )
    return list(values.values())


def given_samples(sample: Any, ports: Sequence[Port]) -> list[Arrays]:
    if isinstance(sample, Path):
        return [fitted(read_inputs(file), ports, str(file)) for file in npz_files(sample)]
    if not isinstance(sample, Mapping):
        sample = {f"#{index}": x for index, x in enumerate(sample if isinstance(sample, tuple | list) else [sample])}
    return [fitted(sample, ports, "the sample")]


def fitted(arrays: Mapping[str, Any], ports: Sequence[Port], what: str) -> Arrays:
    """The arrays under the model's names and in its types, checked against its shapes."""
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
    """Rounded to what `--input-type` lets in, so that both models get the same numbers."""
    rounded = dict(sample)
    for port in ports:
        if port.outer_dtype and port.outer_dtype != port.dtype and port.name in sample:
            with np.errstate(all="ignore"):
                rounded[port.name] = sample[port.name].astype(port.outer_dtype.numpy()).astype(sample[port.name].dtype)
    return rounded


def vocabularies(graph: ir.Graph) -> dict[str, int]:
    """For each input that indexes a table, how many rows the smallest such table has."""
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


def generated_samples(
    ports: Sequence[Port], tables: Mapping[str, int], ranges: Mapping[str, Range]
) -> Iterator[list[Arrays]]:
    """Sets of samples to try in turn, since the source may refuse some sizes or values."""
    random = np.random.default_rng(0)
    for port in ports:
        if port.dtype is None or port.dims is None:
            raise NoReference(f"no input can be made up for '{port.name}'; give --sample or --expect")
    fixed = all(isinstance(size, int) for port in ports for size in port.dims or ())
    for attempt in _ATTEMPTS[:2] if fixed else _ATTEMPTS:
        samples = []
        for sizes in attempt:
            chosen: dict[str, int] = {}
            shapes = {
                port.name: [
                    size
                    if isinstance(size, int)
                    else chosen.setdefault(size, sizes.second + sizes.step * (axis - 1) if axis else sizes.first)
                    for axis, size in enumerate(port.dims or ())
                ]
                for port in ports
            }
            if all(math.prod(shape) <= _MOST_ELEMENTS for shape in shapes.values()):
                samples.append(
                    {
                        p.name: _values(random, p, shapes[p.name], tables.get(p.name), ranges.get(p.name), sizes.ones)
                        for p in ports
                    }
                )
        if samples:
            yield samples


def with_ranges(sample: Arrays, ports: Sequence[Port], ranges: Mapping[str, Range]) -> Arrays:
    random, ranged = np.random.default_rng(0), [port for port in ports if port.name in ranges]
    return sample | {p.name: _values(random, p, sample[p.name].shape, None, ranges[p.name], False) for p in ranged}


def _values(
    random: np.random.Generator, port: Port, shape: Sequence[int], rows: int | None, bounds: Range | None, ones: bool
) -> NDArray[Any]:
    assert port.dtype is not None and port.outer_dtype is not None
    if port.dtype == ir.DataType.STRING:
        return np.asarray(random.choice(["a", "the", "cat", "dog", "1"], shape))
    whole = not port.outer_dtype.is_floating_point()
    if bounds is None:
        if "mask" in port.name.lower() or (ones and whole):
            bounds = (1, 1)
        elif rows:
            bounds, whole = (0, rows - 1), True
        elif port.outer_dtype == ir.DataType.UINT8:
            bounds = (0, 255)
        else:
            bounds = (0, 1) if whole else (-1, 1)
    low, high = bounds
    if not (math.ceil(low) <= math.floor(high) if whole and math.isfinite(high - low) else 0 <= high - low < math.inf):
        raise UsageError(f"--input-range leaves '{port.name}' no values", "write NAME=LOW,HIGH")
    values = (
        random.integers(math.ceil(low), math.floor(high), shape, endpoint=True)
        if whole
        else random.uniform(low, high, shape)
    )
    return np.asarray(values).astype(port.dtype.numpy())


def feed(interface: Interface, inputs: Sequence[ir.Value], sample: Mapping[str, Any]) -> Arrays:
    """A sample of the source's, as the converted model takes it."""
    arrays = {}
    for port, value in zip(interface.inputs, inputs, strict=True):
        array = plain(sample[port.name])
        array = array.transpose(port.permutation) if port.permutation else array
        arrays[value.name or ""] = array.astype(value.dtype.numpy()) if value.dtype else array
    return arrays
