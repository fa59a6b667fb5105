"""Calls an ONNXIFI library from a child process, so that a crash or a hang in the library cannot stop the caller."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import time
from collections.abc import Mapping
from ctypes import byref, c_int32, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.runtimes.onnxifi import binding
from converter.runtimes.onnxifi.binding import Fence, Info, Library, LibraryError, StatusError, TensorDescriptor

# Each tensor's name, with ONNX's code for its element type and its array.
Tensors = Mapping[str, tuple[int, NDArray[Any]]]

_MAX_BACKENDS = 256
_DEVICE_TYPES = {0x01: "npu", 0x02: "dsp", 0x04: "gpu", 0x08: "cpu", 0x10: "fpga", 0x20: "heterogeneous"}
_MARKERS = (0xA5, 0x5A)


class Driver:
    def __init__(self) -> None:
        self._releases = contextlib.ExitStack()  # releases resources in reverse order
        self._graphs: list[tuple[c_void_p, Tensors]] = []

    def open(self, path: str | None) -> list[dict[str, str]]:
        """Load the library, and describe its backends."""
        self._library = Library(path)
        self._releases.callback(self._library.unload)
        # Some libraries reject a call that only asks for the count, so pass a large enough array at once.
        ids, count = (c_void_p * _MAX_BACKENDS)(), c_size_t(_MAX_BACKENDS)
        self._library.call("onnxGetBackendIDs", ids, byref(count))
        self._ids = ids[: min(count.value, _MAX_BACKENDS)]
        for backend_id in self._ids:
            self._releases.callback(self._library.call, "onnxReleaseBackendID", backend_id)
        return [{key.name.lower(): self._info(backend_id, key) for key in Info} for backend_id in self._ids]

    def _info(self, backend_id: int | None, key: Info) -> str:
        buffer, size = ctypes.create_string_buffer(4096), c_size_t(4096)
        if self._library.call("onnxGetBackendInfo", backend_id, key, buffer, byref(size)) and size.value < 1 << 24:
            buffer = ctypes.create_string_buffer(size.value + 1)
            self._library.call("onnxGetBackendInfo", backend_id, key, buffer, byref(size))
        if key == Info.DEVICE_TYPE:
            return _DEVICE_TYPES.get(c_uint64.from_buffer(buffer).value, "")
        return buffer.value.decode(errors="replace")

    def choose(self, index: int) -> None:
        self._id, self._backend = self._ids[index], c_void_p()
        self._library.call("onnxInitBackend", self._id, (c_uint64 * 1)(0), byref(self._backend))
        self._releases.callback(self._library.call, "onnxReleaseBackend", self._backend)

    def why_incompatible(self, model: bytes) -> str | None:
        try:
            self._library.call("onnxGetBackendCompatibility", self._id, len(model), model)
        except StatusError as error:
            return error.status
        return None

    def load(self, model: bytes, weights: Tensors) -> int:
        graph = c_void_p()
        self._library.call(
            "onnxInitGraph", self._backend, (c_uint64 * 1)(0), len(model), model, *_descriptors(weights), byref(graph)
        )
        self._releases.callback(self._library.call, "onnxReleaseGraph", graph)
        self._graphs.append((graph, weights))
        return len(self._graphs) - 1

    def run(self, graph: int, inputs: Tensors, outputs: Tensors, seconds: float) -> Tensors:
        """Run a graph, and check that the library really wrote the outputs.

        The outputs are first filled with a marker byte. An element may equal the marker by chance, so if one does, the
        graph runs again with another marker. An element that keeps both markers was not written.
        """
        suspect = {name: np.ones(array.size, bool) for name, (_, array) in outputs.items()}
        for marker in _MARKERS:
            cells = {
                name: array.reshape(-1).view(np.uint8).reshape(-1, array.itemsize)
                for name, (_, array) in outputs.items()
            }
            for cell in cells.values():
                cell.fill(marker)
            self._run_once(self._graphs[graph][0], inputs, outputs, seconds)
            suspect = {name: suspect[name] & (cell == marker).all(1) for name, cell in cells.items()}
            unwritten = [name for name, places in suspect.items() if places.any()]
            if not unwritten:
                return outputs
        raise LibraryError(f"it reported success, and did not write '{unwritten[0]}'")

    def _run_once(self, graph: c_void_p, inputs: Tensors, outputs: Tensors, seconds: float) -> None:
        call, start, state = self._library.call, c_void_p(), c_int32()
        call("onnxSetGraphIO", graph, *_descriptors(inputs), *_descriptors(outputs))
        with contextlib.ExitStack() as events:
            call("onnxInitEvent", self._backend, byref(start))
            events.callback(call, "onnxReleaseEvent", start)
            done = Fence(binding.FENCE_TAG, 0, None)
            call("onnxRunGraph", graph, byref(Fence(binding.FENCE_TAG, 0, start)), byref(done))
            if not done.event:
                raise LibraryError("it reported success, and gave no event for the outputs")
            events.callback(call, "onnxReleaseEvent", done.event)
            call("onnxSignalEvent", start)
            began = time.monotonic()
            while not call("onnxGetEventState", done.event, byref(state)) and state.value != binding.SIGNALLED:
                if time.monotonic() - began > seconds:
                    events.pop_all()  # do not release the events: the library may still be using them
                    raise LibraryError(f"it did not finish in {seconds:g} seconds")
                time.sleep(min((time.monotonic() - began) / 20, 0.01))
            call("onnxWaitEvent", done.event)

    def close(self) -> None:
        self._releases.close()


def _descriptors(tensors: Tensors) -> tuple[int, Any]:
    descriptors = [
        TensorDescriptor(
            binding.TENSOR_TAG,
            name.encode(),
            code,
            0,
            array.ndim,
            (c_uint64 * array.ndim)(*array.shape),
            array.ctypes.data,
        )
        for name, (code, array) in tensors.items()
    ]
    return len(descriptors), (TensorDescriptor * len(descriptors))(*descriptors)


def serve() -> None:
    """Answer each `(method, arguments)` from the parent process with `(error, result)`."""
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # keep what the library prints out of the answers
    driver = Driver()
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        try:
            answer: tuple[str | None, object] = None, getattr(driver, method)(*arguments)
        except LibraryError as error:
            answer = str(error), None
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve()
