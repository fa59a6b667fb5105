"""Reads a checkpoint's index, and refers to its tensors by offset."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import cramjam
import numpy as np
from google.protobuf.message import DecodeError
from onnx_ir import DataType

from converter._schemas import tensorflow_pb2 as pb
from converter.errors import UnreadableModelError, damaged, first_line, suggest
from converter.formats.wire import fields, read_varint
from converter.ir.weights import Array, FileWeight, Weight, computed
from converter.system import limits
from converter.system.checksums import CRC32C, Checksum
from converter.system.source import Source

from .protobuf import packed_strings, tensor_type

Extent = tuple[int, int]  # (start, length); a length of -1 means the whole axis

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_CRC_FIELD = 6  # of an entry
_LONGEST_KEY = 4096
_SNAPPY_EXPANSION = 22  # at best, Snappy encodes 64 bytes in 3


class Checkpoint:
    def __init__(self, source: Source, index: Path) -> None:
        self._source = source
        self._index = index
        self._shards: dict[int, Path] = {}
        limits.check(f"the size of {index}", index.stat().st_size, limits.PARSED_BYTES)
        try:
            table = dict(_table(index.read_bytes()))
            self._header = pb.CheckpointHeader.FromString(table.pop(b"", b""))
            self._entries = {key: pb.CheckpointEntry.FromString(value) for key, value in table.items()}
            self._crcs = {key: _stated_crc(value) for key, value in table.items()}
        except (DecodeError, IndexError) as error:
            raise damaged(index, first_line(error)) from error
        if self._header.big_endian:
            raise UnreadableModelError(f"{index} is big-endian", "save it again on a little-endian machine")

    def names(self) -> list[str]:
        """The name of every whole tensor."""
        return [name.decode(errors="replace") for name in self._entries if not name.startswith(b"\0")]

    def read(self, key: bytes, part: bytes = b"") -> Weight:
        """Read a tensor, or the slice of it that `part` names.

        `part` is TensorFlow's slice spec, such as `11 4 4,4:-`: the full shape, then `start,length` or `-` for each
        axis.
        """
        if key not in self._entries:
            name = key.decode(errors="replace")
            raise UnreadableModelError(f"{self._index} holds no variable '{name}'", suggest(name, self.names()))
        if not part:
            return self._whole(key)
        found = re.findall(rb"(\d+),(\d+)|-", part.split(b" ")[-1])
        extents = [(int(start), int(length)) if length else (0, -1) for start, length in found]
        if _slice_key(key, extents) in self._entries:
            return self._stored(_slice_key(key, extents))
        weight = self._whole(key)
        for axis, (start, length) in enumerate(extents):
            weight = weight if length < 0 else weight.sliced(axis, start, start + length)
        return weight

    def _whole(self, key: bytes) -> Weight:
        entry = self._entries[key]
        if not entry.slices:
            return self._stored(key)
        dims = [axis.size for axis in entry.shape.dim]
        places = [[(e.start, e.length if e.HasField("length") else -1) for e in s.extents] for s in entry.slices]
        parts = [self._stored(_slice_key(key, extents)) for extents in places]
        regions = [tuple(slice(at, None if size < 0 else at + size) for at, size in extents) for extents in places]
        shapes = [tuple(len(range(size)[cut]) for size, cut in zip(dims, region, strict=False)) for region in regions]
        if shapes != [part.dims for part in parts] or sum(part.size for part in parts) != math.prod(dims):
            raise damaged(self._index, f"the slices of {key!r} do not add up to the whole tensor")

        def assembled(*arrays: Array) -> Array:
            whole = np.zeros(dims, arrays[0].dtype)
            for region, array in zip(regions, arrays, strict=True):
                whole[region] = array
            return whole

        return computed(parts[0].dtype, dims, assembled, *parts)

    def _stored(self, key: bytes) -> Weight:
        if key not in self._entries:
            raise damaged(self._index, "a slice of a partitioned variable is missing")
        entry = self._entries[key]
        dtype, dims, path = tensor_type(entry.dtype), [axis.size for axis in entry.shape.dim], self._shard(entry.shard)
        what = "a slice of a variable" if key.startswith(b"\0") else f"the variable '{key.decode(errors='replace')}'"
        checksum = Checksum(path, entry.offset, entry.size, CRC32C, self._crcs[key], what)
        if dtype == DataType.STRING:
            data = FileWeight(path, entry.offset, DataType.UINT8, [entry.size]).tobytes()
            strings = packed_strings(data, dims, path, checksum_bytes=4)
            # The file holds the lengths as varints, but the CRC takes each as four bytes.
            lengths = np.array([len(text) for text in strings.numpy().flat], "<u4")
            checksum.compare(CRC32C(data[-4 - int(lengths.sum()) :], CRC32C(lengths.tobytes(), 0)))
            return strings
        weight = FileWeight(path, entry.offset, dtype, dims, checksum)
        if weight.nbytes != entry.size:
            raise damaged(self._index, f"{key!r} has the shape {dims} and {entry.size} bytes")
        return weight

    def _shard(self, number: int) -> Path:
        if number not in self._shards:
            name = f"{self._index.stem}.data-{number:05d}-of-{self._header.shards:05d}"
            self._shards[number] = self._source.beside(self._index, name, may_be_empty=True).absolute()
        return self._shards[number]


def _stated_crc(entry: bytes) -> int:
    stored = (entry[field.start : field.end] for field in fields(entry) if field.number == _CRC_FIELD)
    return _unmasked(next(stored, b""))


def _unmasked(stored: bytes) -> int:
    """TensorFlow stores a CRC rotated right by 15 bits, with a constant added."""
    rotated = (int.from_bytes(stored, "little") - 0xA282EAD8) % 2**32
    return (rotated << 15 | rotated >> 17) % 2**32


def _slice_key(name: bytes, extents: Sequence[Extent]) -> bytes:
    """The index key of one slice of a partitioned tensor, in TensorFlow's order-preserving encoding."""
    escaped = re.sub(rb"[\x00\xff]", lambda found: found[0] + bytes([found[0][0] ^ 0xFF]), name)
    key = b"\0" + escaped + b"\0\1" + (bytes([1, len(extents) % 256]) if extents else b"\0")
    for number in (number for extent in extents for number in extent):
        size = max(number, ~number).bit_length() // 7 + 1
        key += (number % 256**size ^ (2**size - 1) << 7 * size).to_bytes(size, "big")
    return key


def _table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of an SSTable (LevelDB's table format)."""
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise DecodeError("it has no checkpoint index footer")
    *_, offset, size = _varints(data[-_FOOTER_BYTES:], 0, 4)[0]
    end = 0
    for _, place in _block(data, offset, size):
        offset, size = _varints(place, 0, 2)[0]
        if offset < end:
            raise DecodeError("its blocks overlap")
        yield from _block(data, offset, size)
        end = offset + size


def _block(data: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    block, compression = data[offset : offset + size], data[offset + size]
    trailer = offset + size + 1
    if CRC32C(data[offset:trailer], 0) != _unmasked(data[trailer : trailer + 4]):
        raise DecodeError("a block does not match its checksum")
    if compression > 1:
        raise DecodeError("a block has an unknown compression")
    block = _decompress(block) if compression else block
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    at, key = 0, b""
    while at < end:
        (shared, added, length), at = _varints(block, at, 3)
        if shared > len(key) or shared + added > _LONGEST_KEY or at + added + length > end:
            raise DecodeError("an entry does not fit its block")
        key = key[:shared] + block[at : at + added]
        yield key, block[at + added : at + added + length]
        at += added + length


def _varints(data: bytes, at: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        number, at = read_varint(data, at, len(data))
        numbers.append(number)
    return numbers, at


def _decompress(block: bytes) -> bytes:
    try:
        # The library allocates the stated size before it decodes anything.
        if cramjam.snappy.decompress_raw_len(block) > _SNAPPY_EXPANSION * len(block):
            raise DecodeError("a compressed block states a size that it cannot hold")
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise DecodeError(f"a compressed block is invalid: {error}") from error
