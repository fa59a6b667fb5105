"""Reads HDF5 files: their attributes, and their datasets as weights."""

from __future__ import annotations

from pathlib import Path

import h5py


def is_from_keras(path: Path) -> bool:
    """Caffe writes HDF5 too, always under a group named `data`."""
    try:
        with h5py.File(path, "r") as file:
            return "data" not in file or "layer_names" in file.attrs
    except Exception:  # h5py has many exceptions for a damaged file, which the reader will explain
        return True
