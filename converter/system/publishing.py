"""Writes output files safely: first into a temporary folder, and then by renaming them into place, graphs last."""

from __future__ import annotations

import contextlib
import gc
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from converter.errors import UsageError
from converter.system.locks import clear_abandoned, locked, scratch_folder

_RETRY_PAUSES = (0.0, 0.1, 0.2, 0.4, 0.8)  # in seconds


class Stage:
    """A temporary place for files that will be moved to `folder`. File names are relative to `folder`."""

    def __init__(self, folder: Path, scratch: Path, sources: Iterable[Path], cleanup: contextlib.ExitStack) -> None:
        self.folder = folder
        self._scratch = scratch
        self._sources = list(sources)
        self._cleanup = cleanup
        self._attached: list[tuple[Stage, str]] = []

    def path(self, name: str) -> Path:
        staged = self._scratch / "new" / name
        staged.parent.mkdir(parents=True, exist_ok=True)
        return staged

    def attach(self, target: Path, content: bytes, sources: Iterable[Path] = ()) -> Path:
        """Publish this file with the others, in any folder and on any disk. Returns where it is staged."""
        stage = self._cleanup.enter_context(staging(target.parent, [*self._sources, *sources]))
        stage.path(target.name).write_bytes(content)
        self._attached.append((stage, target.name))
        return stage.path(target.name)

    def publish(
        self, graphs: Sequence[str], others: Sequence[str] = (), check: Callable[[], None] = lambda: None
    ) -> None:
        """Move the files into place. An error restores the old ones; a kill leaves the old, the new, or no graph.

        `check` may refuse. It is called while the folder is locked, so no other run can publish in between.
        """
        files = [*((self, name) for name in others), *self._attached, *((self, name) for name in graphs)]
        moves = [(stage.path(name), stage.folder / name) for stage, name in files]
        old_graphs = [self.folder / name for name in graphs]
        for stage, name in files:
            limit_access(stage.path(name), stage.folder / name, [*stage._sources, *old_graphs])
            sync(stage.path(name))
        with contextlib.ExitStack() as lock, contextlib.ExitStack() as undo:
            for _, target in moves:
                _make_folder(target.parent, undo)
            lock.enter_context(locked(self.folder))
            check()
            if len(moves) == 1:
                replace(*moves[0])
            else:
                # Move old graphs away first, so that none is ever paired with new weights.
                for index, (stage, name) in enumerate(reversed(files)):
                    if os.path.lexists(stage.folder / name):
                        _move(stage.folder / name, stage._scratch / f"old{index}", undo)
                for staged, target in moves:
                    _move(staged, target, undo)
            undo.pop_all()
        for parent in {graph.parent for graph in old_graphs}:
            sync(parent)


def _move(origin: Path, target: Path, undo: contextlib.ExitStack) -> None:
    # Plan the way back first: Ctrl-C may arrive just after the rename.
    undo.callback(lambda: None if os.path.lexists(origin) else replace(target, origin))
    replace(origin, target)


def replace(origin: Path, target: Path) -> None:
    """`os.replace`. Windows refuses it while either file is open, as a virus scanner has a new one for a moment."""
    for pause in _RETRY_PAUSES if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            return os.replace(origin, target)
        gc.collect()  # our own sessions and memory maps keep their files open until they are collected
        time.sleep(pause)
    return os.replace(origin, target)


def _make_folder(folder: Path, undo: contextlib.ExitStack) -> None:
    def remove_if_empty() -> None:
        with contextlib.suppress(OSError):
            folder.rmdir()

    if not folder.is_dir():
        _make_folder(folder.parent, undo)
        undo.callback(remove_if_empty)
        folder.mkdir(exist_ok=True)


def limit_access(staged: Path, target: Path, sources: Iterable[Path]) -> None:
    """Keep a new file from anyone who cannot read the file that it replaces, or one that it was made from."""
    if target.is_file() and sys.platform != "win32":
        with contextlib.suppress(OSError):  # only a member of the group may do this
            os.chown(staged, -1, target.stat().st_gid)
    new = staged.stat()
    mode = stat.S_IMODE(new.st_mode)
    for old in (path.stat() for path in (target, *sources) if path.is_file()):
        if not old.st_mode & stat.S_IROTH:
            mode &= ~stat.S_IRWXO
        if not old.st_mode & (stat.S_IRGRP if old.st_gid == new.st_gid else stat.S_IROTH):
            mode &= ~stat.S_IRWXG
    if mode != stat.S_IMODE(new.st_mode):
        staged.chmod(mode)


@contextlib.contextmanager
def staging(folder: Path, sources: Iterable[Path] = ()) -> Iterator[Stage]:
    """`sources` are the files that the new ones are made from. They limit who may read the new ones."""
    # A failed run must not create the output folder, so stage in the nearest parent that exists.
    existing = _nearest_folder(folder)
    clear_abandoned(existing.parent)
    with scratch_folder(existing) as scratch, contextlib.ExitStack() as cleanup:
        yield Stage(folder.absolute(), scratch, sources, cleanup)


def _nearest_folder(folder: Path) -> Path:
    existing = next(parent for parent in (folder.absolute(), *folder.absolute().parents) if parent.exists())
    if not existing.is_dir():
        raise UsageError(f"{existing} is a file, so nothing can be written under it", "choose another path")
    return existing


def write_whole(path: Path, content: bytes, sources: Iterable[Path] = ()) -> None:
    """Write a file atomically: it appears complete or not at all."""
    with staging(path.parent, sources) as stage:
        stage.path(path.name).write_bytes(content)
        stage.publish([path.name])


def sync(path: Path) -> None:
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_targets(targets: Iterable[Path], sources: Iterable[Path]) -> None:
    """Refuse to write over a folder, under a file, over a file that is being read, or twice to one file."""
    read = {path.resolve() for path in sources}
    written: set[Path] = set()
    for target in targets:
        resolved = target.resolve()
        _nearest_folder(target.parent)
        if target.exists() and not target.is_file():
            raise UsageError(f"{target} exists, and is not a plain file", "choose another output with -o")
        if resolved in read or (target.exists() and any(path.exists() and target.samefile(path) for path in read)):
            raise UsageError(f"{target} would overwrite one of the source's files", "choose another output with -o")
        if resolved in written:
            raise UsageError(f"two of the outputs would both be {target}", "give them different names")
        written.add(resolved)
    for clash in written.intersection(parent for target in written for parent in target.parents):
        raise UsageError(f"{clash} would be both a file and a folder", "give the outputs different names")
