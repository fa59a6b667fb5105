"""Folder locks and temporary folders. The system releases a lock when its process dies, which shows what is stale."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_PREFIX = ".convert-staging-"
_PATTERN = _PREFIX + "????????"
_ABANDONED_AFTER_SECONDS = 24 * 3600
_LOCK_FILE = ".convert-lock"
_POLL_SECONDS = 0.05


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[bool | None]:
    """Lock a folder. Yields whether that worked, or `None` if locks are unsupported, as on some network mounts.

    On Windows they need `wait`: trying a lock there would write a file into a folder that we only look at.
    """
    if sys.platform == "win32":
        with _holding_lock_file(folder) if wait else contextlib.nullcontext() as held:
            yield held
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            acquired: bool | None = True
        except OSError as error:
            acquired = False if isinstance(error, BlockingIOError) else None
        yield acquired
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _holding_lock_file(folder: Path) -> Iterator[bool | None]:
    """Windows cannot lock a folder. But it refuses to delete an open file, so the owner keeps one open there."""

    def remove_unless_open() -> None:
        with contextlib.suppress(OSError):
            os.unlink(folder / _LOCK_FILE)

    held = None
    with contextlib.ExitStack() as release:
        release.callback(remove_unless_open)
        while not held:
            remove_unless_open()  # a killed run may have left it
            try:
                held = bool(release.enter_context(open(folder / _LOCK_FILE, "xb")))
            except FileExistsError:
                time.sleep(_POLL_SECONDS)
            except OSError:  # the caller's own first write will say what is wrong with the folder
                break
        yield held


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden temporary folder in `parent`. If this process is killed, the next call for `parent` removes it."""
    with contextlib.ExitStack() as stack:
        with locked(parent):
            _remove_stale(parent)
            folder = parent.absolute() / (_PREFIX + os.urandom(4).hex())
            try:
                # On Windows, the files in a private folder would stay private after they are moved out of it.
                folder.mkdir(0o777 if sys.platform == "win32" else 0o700)
            except OSError as error:
                error.filename = str(parent)  # name the user's folder, not our temporary one
                raise
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            stack.enter_context(locked(folder))
        yield folder


def clear_abandoned(path: Path) -> None:
    """Remove the temporary folders that killed runs left in `path` or above it.

    The folders above matter because output for a folder that does not exist yet is staged in its nearest parent.
    """
    for parent in (path.absolute(), *path.absolute().parents):
        with contextlib.suppress(OSError):
            if any(parent.glob(_PATTERN)):
                with locked(parent, wait=False) as acquired:
                    if acquired is not False:
                        _remove_stale(parent)


def _remove_stale(parent: Path) -> None:
    for folder in parent.glob(_PATTERN):
        with contextlib.suppress(OSError), locked(folder, wait=False) as acquired:
            if acquired or (acquired is None and time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_SECONDS):
                shutil.rmtree(folder)
