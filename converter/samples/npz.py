"""Arrays in .npz files: `--sample`, and the recorded outputs of `--expect`.

One run of a model is saved as the arrays `in:NAME`, `out:NAME` and `inner:KEY` (intermediate values). If a file holds
several runs or models, the names get the prefix `MODEL.INDEX/`; only the first run of a single model has none.
"""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.errors import UsageError, first_line
from converter.ir.program import MAIN, Answers, Arrays

_KEY = re.compile(r"(?:(?P<model>[^/:]+)\.(?P<index>\d+)/)?(?P<side>in|out|inner):(?P<name>.*)", re.DOTALL)


class Run(NamedTuple):
    inputs: Arrays
    answers: Answers


def npz_files(path: Path) -> list[Path]:
    """The .npz files in a folder, or the path itself if it is a file."""
    # macOS adds a hidden `._NAME` beside each file that it copies to another file system.
    files = sorted(path.glob("[!.]*.[nN][pP][zZ]")) if path.is_dir() else [path]
    if not files:
        raise UsageError(f"{path} holds no .npz file", "save each sample with numpy.savez(file, NAME=array)")
    return files


def read_arrays(path: Path) -> Arrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            entries = {key: archive[key] for key in archive.files}
    except PermissionError:
        raise
    except Exception as error:  # each decompressor, and numpy's parser of headers, has its own exceptions
        raise UsageError(
            f"{path} cannot be read as an .npz file: {first_line(error)}", "save it with numpy.savez(file, NAME=array)"
        ) from error
    arrays = {key: x for key, x in entries.items() if isinstance(x, np.ndarray)}  # zip tools may add other files
    return {key: x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("=")) for key, x in arrays.items()}


def read_inputs(path: Path) -> Arrays:
    """The file's arrays by name. From a `--save-expect` file, the inputs of its first run."""
    arrays = read_arrays(path)
    return {key[3:]: array for key, array in arrays.items() if key.startswith("in:")} or arrays


def read_sample(sample: Any) -> tuple[Any, ...] | Mapping[str, Any]:
    """`--sample` as a call's arguments, by position or by name. It is a file, a mapping, a sequence or one value."""
    if isinstance(sample, Path):
        arrays = {name: array for name, array in read_inputs(sample).items() if not name.startswith("out:")}
        unnamed = list(arrays) == [f"arr_{number}" for number in range(len(arrays))]  # as numpy.savez(file, x) saves
        return tuple(arrays.values()) if unnamed else arrays
    if isinstance(sample, Mapping):
        return sample
    return tuple(sample) if isinstance(sample, tuple | list) else (sample,)


def read_runs(path: Path, model: str = MAIN) -> list[Run]:
    runs: dict[tuple[Path, str | None], Run] = {}
    for file in npz_files(path):
        for key, array in read_arrays(file).items():
            if (match := _KEY.fullmatch(key)) and match["model"] in (None, model):
                inputs, answers = runs.setdefault((file, match["index"]), Run({}, Answers({})))
                {"in": inputs, "out": answers.outputs, "inner": answers.inner}[match["side"]][match["name"]] = array
    if not runs or not all(run.answers.outputs for run in runs.values()):
        raise UsageError(
            f"{path} holds no recorded answers, as arrays named out:NAME", "record them with --save-expect"
        )
    return list(runs.values())


def encode_arrays(arrays: Arrays) -> bytes:
    """The bytes of an .npz file. `numpy.savez` would not accept an array named `file`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                np.save(entry, array if np.iscomplexobj(array) else plain(array), allow_pickle=False)
    return buffer.getvalue()


def encode_runs(runs: Mapping[str, Sequence[Run]]) -> bytes:
    arrays: Arrays = {}
    for model, recorded in runs.items():
        for index, (inputs, answers) in enumerate(recorded):
            prefix = f"{model}.{index}/" if index or len(runs) > 1 else ""
            for side, values in (("in", inputs), ("out", answers.outputs), ("inner", answers.inner)):
                arrays |= {f"{prefix}{side}:{name}": array for name, array in values.items()}
    return encode_arrays(arrays)


def plain(array: Any) -> NDArray[Any]:
    """Convert to a type that numpy can compute with and save. Complex values become a last axis of (real, imag)."""
    values = np.asarray(array)
    if values.dtype.kind == "c":
        return np.stack([values.real, values.imag], axis=-1)
    if values.dtype.kind in "OS":
        texts = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in values.flat]
        return np.array(texts, str).reshape(values.shape)
    return values if values.dtype.kind == "U" or values.dtype.isbuiltin != 2 else values.astype(np.float32)
