"""Lists an HDF5 file with h5py, in a process that `hdf5.py` starts with the file as its standard input.

It writes one line of JSON, and then the bytes of the datasets that cannot be read in place, such as compressed ones.
"""

import contextlib
import io
import json
import mmap
import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np

_SPARE_MEMORY = 256 << 20


class _Window(io.RawIOBase):
    """A byte range of standard input, presented as a file."""

    def __init__(self, start: int, size: int) -> None:
        self._file, self._start, self._size = sys.stdin.buffer, start, size
        self._file.seek(start)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(self._start + (0, self.tell(), self._size)[whence] + offset) - self._start

    def tell(self) -> int:
        return self._file.tell() - self._start

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(max(0, min(len(buffer), self._size - self.tell())))
        memoryview(buffer)[: len(data)] = data
        return len(data)


def _limit_resources(seconds: int, data_bytes: int) -> None:
    """Limit this process's processor time, and how much more memory it may allocate."""
    if sys.platform == "win32":
        return
    import resource

    bounds = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: seconds}
    if sys.platform == "linux":
        used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        bounds[resource.RLIMIT_AS] = used + _SPARE_MEMORY + data_bytes
    for kind, bound in bounds.items():
        with contextlib.suppress(ValueError):  # a stricter limit is already set
            resource.setrlimit(kind, (bound, resource.getrlimit(kind)[1]))


def _text(value: Any, encoding: str) -> Any:
    if isinstance(value, np.ndarray):
        return [_text(item, encoding) for item in value.flat]
    return value.decode(encoding, "replace") if isinstance(value, bytes) else str(value)


def _describe(dataset: Any, size: int, expansion: int) -> dict[str, Any]:
    if dataset.external or dataset.is_virtual:
        raise ValueError(f"it keeps '{dataset.name}' in another file, outside the model")
    offset, stored = dataset.id.get_offset(), min(dataset.id.get_storage_size(), size)
    if dataset.nbytes > expansion * stored or (offset is not None and offset + dataset.nbytes > size):
        raise ValueError(f"it does not hold the {dataset.nbytes:,} bytes of '{dataset.name}'")
    described = {"dtype": dataset.dtype.str, "shape": dataset.shape}
    if dataset.dtype.kind in "OS":
        return described | {"strings": _text(np.asarray(dataset[()]), "latin-1")}
    return described | {"offset": None if dataset.dtype.byteorder == ">" else offset}


def main(start: int, size: int, seconds: int, expansion: int, max_unpacked: int) -> None:
    groups, datasets, packed = {}, {}, {}

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Group):
            groups[name] = {key: _text(value, "utf-8") for key, value in item.attrs.items()}
        elif isinstance(item, h5py.Dataset):
            datasets[name] = _describe(item, size, expansion)
            if datasets[name].get("offset", 0) is None:
                packed[name] = item

    _limit_resources(seconds, 0)
    with h5py.File(_Window(start, size), "r") as file:
        add("", file)
        file.visititems(add)  # it does not follow links, so it never opens another file
        total = sum(dataset.nbytes for dataset in packed.values())
        if total > max_unpacked:
            raise ValueError(f"it unpacks to {total:,} bytes, past the limit of {max_unpacked:,}")
        _limit_resources(seconds + (total >> 24), 3 * total)
        sys.stdout.buffer.write(json.dumps([groups, datasets]).encode() + b"\n")
        for dataset in packed.values():
            sys.stdout.buffer.write(np.asarray(dataset[()], dataset.dtype).tobytes())


if __name__ == "__main__":
    try:
        main(*map(int, sys.argv[1:]))
    except Exception as error:  # h5py raises many different built-in exceptions
        print(str(error) or type(error).__name__, file=sys.stderr)
        sys.exit(3)
