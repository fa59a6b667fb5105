"""How much memory this process may use."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from converter.errors import UsageError

_VARIABLE = "CONVERT_MEMORY_MIB"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_ON_WINDOWS = 8 << 30
# Verification holds the source's file, the source model and the converted one at once, and needs room to run them.
_COPIES = 4


def fits_for_verification(weight_bytes: int) -> bool:
    """Whether a model with this many bytes of weights can be loaded whole."""
    return weight_bytes * _COPIES <= _usable_bytes()


def _usable_bytes() -> int:
    if stated := os.environ.get(_VARIABLE):
        if not stated.isdecimal():
            raise UsageError(
                f"{_VARIABLE} is '{stated}', which is not a number of MiB", "write it as 4096, for example"
            )
        return int(stated) << 20
    if sys.platform == "win32":
        return _ASSUMED_ON_WINDOWS
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # the file is absent, or says "max"
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)
