"""Locates the blobs in a binary or HDF5 weights file, without reading their data.

Only the layers' names, blobs, bottoms and tops are parsed. The numbers of other fields differ between forks.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from google.protobuf.message import DecodeError

from converter.errors import damaged
from converter.formats import wire
from converter.ir.weights import ArrayWeight, FileWeight, Weight
from converter.system import limits
from converter.system.source import mapped

from ..common import hdf5


class Blob(NamedTuple):
    dims: tuple[int, ...]
    numbers: Weight  # flat; in a damaged file, the size may not match `dims`


Blobs = dict[str, dict[int, Blob]]  # by layer name (in the order in which Caffe copies them), then by index


class _LayerFields(NamedTuple):
    """For one version of the layer message: the field numbers of its name, its blobs and so on."""

    name: int
    blobs: int
    bottom: int | None = None
    top: int | None = None
    inner: int | None = None  # a nested V0 layer


_V0 = _LayerFields(name=1, blobs=50)
_LAYERS = {
    100: _LayerFields(name=1, blobs=7, bottom=3, top=4),
    2: _LayerFields(name=4, blobs=6, bottom=2, top=3, inner=1),
}
_LEGACY_SIZES, _SHAPE, _DIM = (1, 2, 3, 4), 7, 1
_NUMBERS = {5: ir.DataType.FLOAT, 8: ir.DataType.DOUBLE}


def read_blobs(path: Path) -> Blobs:
    if not path.stat().st_size:  # what Caffe saves for a net of no layers
        return {}
    with mapped(path) as data:
        if data[: len(hdf5.MAGIC)] == hdf5.MAGIC:
            return _from_hdf5(path)
        try:
            layers = [field for field in _parts(data, 0, len(data)) if field.number in _LAYERS]
            found = [_layer(path, data, field, _LAYERS[field.number]) for field in layers]
        except DecodeError as error:
            raise damaged(path, f"it cannot be read as Caffe weights ({error})") from error
    return {name: dict(enumerate(blobs)) for name, blobs in found if blobs}


def skipped_layers(path: Path, layers: Collection[str], inputs: Collection[str]) -> list[str]:
    """The saved layers with weights that the net lacks, though they lay between its `layers` or `inputs` in training.

    Other saved layers, such as auxiliary classifiers, cannot change the result. An HDF5 file records no wiring.
    Call this only for a file that `read_blobs` has accepted.
    """
    if not path.stat().st_size:
        return []
    skipped: dict[str, None] = {}
    # For each blob that is computed from the net's own blobs: the unknown layers that it has passed through since.
    passed: dict[str, dict[str, None]] = {name: {} for name in inputs}
    with mapped(path) as data:
        if data[: len(hdf5.MAGIC)] == hdf5.MAGIC:
            return []
        for field in (field for field in _parts(data, 0, len(data)) if field.number in _LAYERS):
            numbering = _LAYERS[field.number]
            name, blobs = _layer(path, data, field, numbering)
            bottoms, tops = (_texts(data, field, number) for number in (numbering.bottom, numbering.top))
            before = {unknown: None for bottom in bottoms for unknown in passed.get(bottom, ())}
            if name in layers:
                skipped |= before
                passed |= {top: {} for top in tops}
            elif any(bottom in passed for bottom in bottoms):
                passed |= {top: before | dict.fromkeys([name] if blobs else []) for top in tops}
    return list(skipped)


def _texts(data: wire.Bytes, layer: wire.Field, number: int | None) -> list[str]:
    found = (field for field in _parts(data, layer.start, layer.end) if field.number == number)
    return [bytes(data[field.start : field.end]).decode(errors="replace") for field in found]


def _parts(data: wire.Bytes, start: int, end: int) -> Iterator[wire.Field]:
    return (field for field in wire.fields(data, start, end) if field.wire_type == wire.DELIMITED)


def _layer(path: Path, data: wire.Bytes, layer: wire.Field, numbering: _LayerFields) -> tuple[str, list[Blob]]:
    name, blobs = "", []
    for field in _parts(data, layer.start, layer.end):
        if field.number == numbering.inner:
            return _layer(path, data, field, _V0)
        if field.number == numbering.name:
            name = bytes(data[field.start : field.end]).decode(errors="replace")
        elif field.number == numbering.blobs:
            blobs.append(_blob(path, data, field))
    return name, blobs


def _blob(path: Path, data: wire.Bytes, blob: wire.Field) -> Blob:
    dims: list[int] = []
    legacy: dict[int, int] = {}
    dtype, first, joined = ir.DataType.FLOAT, slice(0, 0), bytearray()
    for field in wire.fields(data, blob.start, blob.end):
        if field.number in _LEGACY_SIZES:
            legacy[field.number] = field.value
        elif field.number == _SHAPE:
            dims += _dims(data, field)
        elif field.number in _NUMBERS and not first.stop:
            dtype, first = _NUMBERS[field.number], slice(field.start, field.end)
        elif _NUMBERS.get(field.number) == dtype:  # unpacked encoding: one field for each number
            joined += data[field.start : field.end]
    count, spare = divmod(first.stop - first.start + len(joined), dtype.bitwidth // 8)
    if spare:
        raise DecodeError(f"the blob at byte {blob.start} ends inside a number")
    shape = tuple(legacy.get(number, 0) for number in _LEGACY_SIZES) if legacy else tuple(dims)
    if joined:
        return Blob(shape, ArrayWeight(np.frombuffer(bytes(data[first]) + joined, dtype.numpy())))
    return Blob(shape, FileWeight(path, first.start, dtype, [count]))


def _dims(data: wire.Bytes, shape: wire.Field) -> list[int]:
    limits.check("the length of a blob's shape in bytes", shape.end - shape.start, 11 * limits.RANK)
    dims = []
    for field in wire.fields(data, shape.start, shape.end):
        at = field.start  # packed and unpacked fields both hold varints
        while field.number == _DIM and at < field.end:
            size, at = wire.read_varint(data, at, field.end)
            dims.append(size)
    return dims


def _from_hdf5(path: Path) -> Blobs:
    blobs: Blobs = {}
    for name, numbers in hdf5.read_file(path).datasets.items():
        if found := re.fullmatch(r"data/(.+)/(\d{1,9})", name):
            if not numbers.dtype.is_floating_point():
                raise damaged(path, f"'{name}' does not hold floating-point numbers")
            blobs.setdefault(found[1], {})[int(found[2])] = Blob(numbers.dims, numbers.reshaped([-1]))
    return blobs
