"""Format 1 knows an operator's type only by a hash of its name."""

from __future__ import annotations

import struct
from collections.abc import Iterable

_SEED = 20160701
_MASK = 2**64 - 1
_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5


def names_by_id(names: Iterable[str]) -> dict[int, str]:
    """Early releases hashed the bare name; later ones add a version, perhaps, and a NUL."""
    endings = ("", "\0", "V1\0", "V2\0", "V3\0", "V4\0")
    return {xxh64((name + ending).encode(), _SEED): name for name in names for ending in endings}


def xxh64(data: bytes, seed: int) -> int:
    stripes, words = len(data) // 32 * 32, len(data) // 8 * 8
    state = seed + _P5
    if stripes:
        lanes = [seed + _P1 + _P2, seed + _P2, seed, seed - _P1]
        for stripe in struct.iter_unpack("<4Q", data[:stripes]):
            lanes = list(map(_round, lanes, stripe))
        state = sum(map(_rotated, lanes, (1, 7, 12, 18)))
        for lane in lanes:
            state = (state ^ _round(0, lane)) * _P1 + _P4
    state += len(data)
    for (word,) in struct.iter_unpack("<Q", data[stripes:words]):
        state = _rotated(state ^ _round(0, word), 27) * _P1 + _P4
    rest = data[words:]
    if len(rest) >= 4:
        state, rest = _rotated(state ^ int.from_bytes(rest[:4], "little") * _P1, 23) * _P2 + _P3, rest[4:]
    for byte in rest:
        state = _rotated(state ^ byte * _P5, 11) * _P1
    for shift, factor in ((33, _P2), (29, _P3), (32, 1)):
        state &= _MASK
        state = (state ^ state >> shift) * factor
    return state


def _round(lane: int, word: int) -> int:
    return _rotated(lane + word * _P2, 31) * _P1 & _MASK


def _rotated(word: int, bits: int) -> int:
    word &= _MASK
    return (word << bits | word >> 64 - bits) & _MASK
