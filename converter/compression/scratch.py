"""Arrays that wait on disk, so that memory follows the largest of them and not their sum."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from converter.ir.weights import Array, Weight, computed


class Scratch:
    """A temporary file without a name. It goes with the last array that is kept in it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()  # several threads write weights
        weakref.finalize(self, self._file.close)

    def keep(self, array: Array) -> Callable[[], Array]:
        """Returns a function that reads the array back."""
        dtype, shape = array.dtype, array.shape
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

        def read() -> Array:
            copy = np.empty(shape, dtype)
            with self._lock:
                self._file.seek(offset)
                self._file.readinto(copy.reshape(-1).view(np.uint8).data)
            return copy

        return read

    def weight(self, array: Array, dtype: ir.DataType) -> Weight:
        return computed(dtype, array.shape, self.keep(array))
