"""Reads the files of `--input` and `--sample` into arrays by name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import UsageError, first_line
from converter.ir.program import Arrays
from converter.options import by_input
from converter.report import TensorInfo
from converter.runtimes.images import Preprocessing, load_images
from converter.samples.npz import read_inputs


def gather_inputs(
    wanted: Sequence[TensorInfo], given: Sequence[str], sample: Path | None, steps: Preprocessing
) -> Arrays:
    """`given` holds `NAME=FILE` or `FILE`. Several files for one input make a batch."""
    tensors, files = {tensor.name: tensor for tensor in wanted}, dict[str, list[Path]]()
    for text in given:
        name, file = text.split("=", 1) if "=" in text and not os.path.isfile(text) else ("", text)
        (name,) = by_input({name: file}, list(tensors), "--input")
        files.setdefault(name, []).append(Path(file))
    arrays, images = read_inputs(sample) if sample else {}, False
    for name, paths in files.items():
        if all(path.suffix.lower() == ".npy" for path in paths):
            arrays[name] = _read_arrays(paths)
        else:
            arrays[name], images = load_images(paths, tensors[name], steps), True
    if steps != Preprocessing() and not images:
        raise UsageError("--scale, --mean and the like act on images, but no input is an image", "leave them out")
    if len(arrays) < len(tensors):
        missing = ", ".join(name for name in tensors if name not in arrays)
        raise UsageError(f"there is no input for {missing}", "give --input NAME=FILE, or --sample FILE.npz")
    return arrays


def _read_arrays(paths: Sequence[Path]) -> NDArray[Any]:
    try:
        arrays: list[NDArray[Any]] = [np.load(path) for path in paths]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    except Exception as error:  # numpy's parser of headers raises many kinds
        raise UsageError(
            f"{', '.join(map(str, paths))} cannot be read: {first_line(error)}", "save it with numpy.save"
        ) from error
