"""The C interface of ONNXIFI 1.0, through ctypes."""

from __future__ import annotations

import _ctypes
import ctypes
import enum
import sys
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

DEFAULT_LIBRARY = {"win32": "onnxifi.dll", "darwin": "libonnxifi.dylib"}.get(sys.platform, "libonnxifi.so")
TENSOR_TAG = 0x43DFBF69
FENCE_TAG = 0x23E08AAB
SIGNALLED = 0x3395

STATUS_NAMES = {
    code: name
    for first, prefix, names in (
        (0x0000, "", "SUCCESS FALLBACK"),
        (0x0101, "INVALID_", "ID SIZE POINTER PROTOBUF MODEL BACKEND GRAPH EVENT STATE NAME SHAPE DATATYPE"),
        (0x010D, "INVALID_", "MEMORY_TYPE MEMORY_LOCATION FENCE_TYPE PROPERTY"),
        (0x0201, "UNSUPPORTED_", "TAG VERSION OPERATOR ATTRIBUTE SHAPE DATATYPE MEMORY_TYPE FENCE_TYPE PROPERTY"),
        (0x0301, "", "UNIDENTIFIED_NAME MISMATCHING_SHAPE MISMATCHING_DATATYPE"),
        (0x0401, "NO_", "SYSTEM_MEMORY DEVICE_MEMORY SYSTEM_RESOURCES DEVICE_RESOURCES"),
        (0x0405, "", "BACKEND_UNAVAILABLE INTERNAL_ERROR"),
    )
    for code, name in enumerate((prefix + name for name in names.split()), first)
}


class Info(enum.IntEnum):
    NAME = 1
    VENDOR = 2
    VERSION = 3
    EXTENSIONS = 4
    DEVICE = 5
    DEVICE_TYPE = 6
    IR_VERSIONS = 7
    OPSETS = 8


class TensorDescriptor(ctypes.Structure):
    _fields_ = (
        ("tag", c_int32),
        ("name", c_char_p),
        ("data_type", c_uint64),
        ("memory_type", c_uint64),
        ("rank", c_uint32),
        ("shape", POINTER(c_uint64)),
        ("buffer", c_uint64),
    )


class Fence(ctypes.Structure):
    _fields_ = (("tag", c_int32), ("type", c_uint64), ("event", c_void_p))


_OUT, _TENSORS = POINTER(c_void_p), (c_uint32, POINTER(TensorDescriptor))
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "onnxGetBackendIDs": (_OUT, POINTER(c_size_t)),
    "onnxReleaseBackendID": (c_void_p,),
    "onnxGetBackendInfo": (c_void_p, c_int32, c_void_p, POINTER(c_size_t)),
    "onnxGetBackendCompatibility": (c_void_p, c_size_t, c_char_p),
    "onnxInitBackend": (c_void_p, POINTER(c_uint64), _OUT),
    "onnxReleaseBackend": (c_void_p,),
    "onnxInitEvent": (c_void_p, _OUT),
    "onnxSignalEvent": (c_void_p,),
    "onnxGetEventState": (c_void_p, POINTER(c_int32)),
    "onnxWaitEvent": (c_void_p,),
    "onnxReleaseEvent": (c_void_p,),
    "onnxInitGraph": (c_void_p, POINTER(c_uint64), c_size_t, c_char_p, *_TENSORS, _OUT),
    "onnxSetGraphIO": (c_void_p, *_TENSORS, *_TENSORS),
    "onnxRunGraph": (c_void_p, POINTER(Fence), POINTER(Fence)),
    "onnxReleaseGraph": (c_void_p,),
}
EXTENSION = "onnxGetExtensionFunctionAddress"


class LibraryError(Exception):
    """The library cannot be loaded, or does not follow the interface."""


class StatusError(LibraryError):
    def __init__(self, function: str, status: int) -> None:
        self.status = STATUS_NAMES.get(status, f"the unknown status {status:#06x}")
        super().__init__(f"{function} gave {self.status}")


class Library:
    """A loaded ONNXIFI library. Loading fails if a required function is missing."""

    def __init__(self, path: str | None = None) -> None:
        try:
            loader = getattr(ctypes, "WinDLL", ctypes.CDLL)
            self._library: ctypes.CDLL | None = loader(path or DEFAULT_LIBRARY)
        except OSError as error:
            raise LibraryError(f"it cannot be loaded: {error}") from error
        wanted = _FUNCTIONS | {EXTENSION: (c_void_p, c_char_p, _OUT)}
        self.functions = {name: getattr(self._library, name) for name in wanted if hasattr(self._library, name)}
        if missing := [name for name in _FUNCTIONS if name not in self.functions]:
            self.unload()
            raise LibraryError(f"it has no function {', '.join(missing)}")
        for name, function in self.functions.items():
            function.argtypes, function.restype = wanted[name], c_int32

    def call(self, name: str, *arguments: object) -> bool:
        """Call a function, and raise if it fails. Returns whether the status was FALLBACK, which counts as success."""
        if self._library is None:
            raise LibraryError("it has been unloaded")
        status: int = self.functions[name](*arguments)
        if status not in (0, 1):
            raise StatusError(name, status)
        return status == 1

    def unload(self) -> None:
        library, self._library, self.functions = self._library, None, {}
        if library is not None:
            vars(_ctypes)["FreeLibrary" if sys.platform == "win32" else "dlclose"](library._handle)
