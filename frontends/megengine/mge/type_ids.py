"""Format 1 identifies an operator's type only by a hash of its name."""

from collections.abc import Iterable

import xxhash

_SEED = 20160701


def type_id(name: str) -> int:
    return xxhash.xxh64_intdigest(name.encode(), _SEED)


def names_by_id(names: Iterable[str]) -> dict[int, str]:
    """Early releases hash the bare name. Later ones append an optional version and a NUL byte."""
    endings = ("", "\0", "V1\0", "V2\0", "V3\0", "V4\0")
    return {type_id(name + ending): name for name in names for ending in endings}
