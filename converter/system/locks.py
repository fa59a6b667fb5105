"""Locks on folders, which the system frees when their process dies."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_PREFIX = ".convert-staging-"
_PATTERN = _PREFIX + "????????"
_ABANDONED_AFTER_SECONDS = 24 * 3600


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[bool | None]:
    """Says whether the lock was won; `None` where the system has no such locks (Windows, some network mounts)."""
    if sys.platform == "win32":
        yield None
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            won: bool | None = True
        except OSError as error:
            won = False if isinstance(error, BlockingIOError) else None
        yield won
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder that is removed afterwards; or, where its process was killed, by the next one made here."""
    with contextlib.ExitStack() as stack:
        with locked(parent):
            _sweep(parent)
            try:
                folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            except OSError as error:
                error.filename = str(parent)  # the one that the user knows
                raise
            stack.enter_context(locked(folder))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def clear_abandoned(path: Path) -> None:
    """What killed runs left here, and in the folders above: files are staged there while their own is missing."""
    for parent in (path.absolute(), *path.absolute().parents):
        with contextlib.suppress(OSError):
            if any(parent.glob(_PATTERN)):
                with locked(parent, wait=False) as won:
                    if won is not False:
                        _sweep(parent)


def _sweep(parent: Path) -> None:
    for folder in parent.glob(_PATTERN):
        with contextlib.suppress(OSError), locked(folder, wait=False) as won:
            if won or (won is None and time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_SECONDS):
                shutil.rmtree(folder)
