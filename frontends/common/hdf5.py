"""Reads the attributes and datasets of an HDF5 file, which may be inside a zip file. Weights stay on disk if they can.

On a damaged file the HDF5 library may crash, loop forever or allocate gigabytes. So it runs only in `hdf5_index.py`,
a child process with limits on time and memory.
"""

from __future__ import annotations

import json
import math
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from converter.errors import SetupError, damaged
from converter.system import limits, process

if TYPE_CHECKING:
    from converter.ir.weights import Weight
    from converter.system.archive import Archive

MAGIC = b"\x89HDF\r\n\x1a\n"
_SECONDS = 5  # of processor time, plus one second for each 8 MiB of the file
_IMPORT_FAILED, _BAD_FILE = 1, 3  # exit statuses of hdf5_index.py
# The file's first local heap lists the names in the root group. In a file from Caffe it holds an empty name, "data",
# perhaps "diff", and then the marker for free space.
_ROOT_OF_CAFFE = re.compile(rb"\0{4}.{24}\0{8}data\0{4}(diff\0{4})?\x01\0{7}", re.DOTALL)


class Contents(NamedTuple):
    """Each group's attributes, and the datasets, by path with no leading slash. Attributes are strings or lists."""

    groups: dict[str, dict[str, Any]]
    datasets: dict[str, Weight]


def is_from_caffe(head: bytes) -> bool:
    """Whether an HDF5 file that starts with these 4 KiB has the root groups that Caffe writes."""
    return bool(_ROOT_OF_CAFFE.match(head.partition(b"HEAP")[2]))


def read_file(path: Path) -> Contents:
    with path.open("rb") as file:
        return _read(file, path, 0, path.stat().st_size)


def read_entry(archive: Archive, name: str) -> Contents:
    if extent := archive.extent(name):
        # One CRC covers the structure and all the weights. Check it now, while the child process starts.
        with archive.path.open("rb") as file, ThreadPoolExecutor(1) as pool:
            contents = pool.submit(_read, file, archive.path, *extent)
            if checksum := archive.checksum(name):
                checksum.check()
            return contents.result()
    data = archive.read(name)
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.flush()
        return _read(file, archive.path, 0, len(data), data)


def _read(file: IO[bytes], path: Path, start: int, size: int, unzipped: bytes | None = None) -> Contents:
    """Read `size` bytes from `start`. `file` is `path` itself or, for a compressed entry, a copy of `unzipped`."""
    # Imported here, so that detecting a file's format stays fast.
    import numpy as np
    from onnx_ir import DataType

    from converter.ir import dtypes
    from converter.ir.weights import ArrayWeight, FileWeight

    output = _index(file, path, start, size)
    position = output.index(b"\n") + 1
    groups, datasets = json.loads(output[:position])
    weights: dict[str, Weight] = {}
    for name, dataset in datasets.items():
        shape, stored = dataset["shape"], np.dtype(dataset["dtype"])
        if "strings" in dataset:
            strings = np.array([text.encode("latin-1", "replace") for text in dataset["strings"]], object)
            weights[name] = ArrayWeight(strings.reshape(shape))
            continue
        if stored == "V2":  # Keras stores bfloat16 as two opaque bytes
            stored = DataType.BFLOAT16.numpy()
        elif stored.kind not in "biuf" or stored.itemsize > 8:
            raise damaged(path, f"'{name}' holds no plain numbers")
        if dataset["offset"] is None:
            weights[name] = ArrayWeight(np.frombuffer(output, stored, math.prod(shape), position).reshape(shape))
            position += weights[name].nbytes
        elif unzipped is None:
            weights[name] = FileWeight(path, start + dataset["offset"], dtypes.from_numpy(stored), shape)
        else:
            weights[name] = ArrayWeight(np.ndarray(shape, stored, unzipped, dataset["offset"]))
    return Contents(groups, weights)


def _index(file: IO[bytes], path: Path, start: int, size: int) -> bytes:
    seconds = _SECONDS + (size >> 23)
    bounds = [start, size, seconds, limits.ZIP_EXPANSION, limits.PARSED_BYTES]
    command = [*process.PYTHON, "-W", "ignore", str(Path(__file__).with_name("hdf5_index.py")), *map(str, bounds)]
    # The child limits its own processor time, except on Windows. The limit on elapsed time allows for a busy machine.
    done = process.run(command, 60 * seconds, stdin=file, env={"OPENBLAS_NUM_THREADS": "1"})
    if done.status == _IMPORT_FAILED:
        raise SetupError(f"h5py does not start: {done.last_error}", "install h5py again")
    if done.status != 0:
        raise damaged(path, done.last_error if done.status == _BAD_FILE else "the HDF5 library crashed or hung on it")
    return done.output
