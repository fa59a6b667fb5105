"""Writes output files safely: first into a temporary folder, and then by renaming them into place, graphs last."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from converter.errors import UsageError
from converter.system.locks import clear_abandoned, locked, scratch_folder


class Stage:
    """A temporary place for files that will be moved to `folder`. File names are relative to `folder`."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder = folder
        self.scratch = scratch

    def path(self, name: str) -> Path:
        staged = self.scratch / "new" / name
        staged.parent.mkdir(parents=True, exist_ok=True)
        return staged

    def publish(self, graphs: Sequence[str], others: Sequence[str] = ()) -> None:
        """Move the files into place. An error restores the old ones; a kill leaves the old, the new, or no graph."""
        for name in (*graphs, *others):
            sync(self.path(name))
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        # Move old graphs away first, so that none is ever paired with new weights. A single file needs only one rename.
        old = [name for name in (*graphs, *others) if others or len(graphs) > 1]
        with locked(self.folder), contextlib.ExitStack() as undo:
            moves = [(self.folder / name, self.scratch / f"old{index}") for index, name in enumerate(old)]
            moves = [move for move in moves if os.path.lexists(move[0])]
            for origin, target in [*moves, *((self.path(name), self.folder / name) for name in (*others, *graphs))]:
                os.replace(origin, target)
                undo.callback(os.replace, target, origin)
            undo.pop_all()
        for parent in {(self.folder / name).parent for name in graphs}:
            sync(parent)


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Stage]:
    # A failed run must not create the output folder, so stage in the nearest parent that exists.
    existing = next(parent for parent in (folder.absolute(), *folder.absolute().parents) if parent.exists())
    if not existing.is_dir():
        raise UsageError(f"{existing} is a file, so nothing can be written under it", "choose another output with -o")
    clear_abandoned(existing.parent)
    with scratch_folder(existing) as scratch:
        yield Stage(folder, scratch)


def write_whole(path: Path, content: bytes) -> None:
    """Write a file atomically: it appears complete or not at all."""
    with staging(path.parent) as stage:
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
    """Refuse to write over a folder, over a file that is being read, or twice to one file."""
    read = {path.resolve() for path in sources}
    written: set[Path] = set()
    for target in targets:
        resolved = target.resolve()
        if target.exists() and not target.is_file():
            raise UsageError(f"{target} exists, and is not a plain file", "choose another output with -o")
        if resolved in read or (target.exists() and any(path.exists() and target.samefile(path) for path in read)):
            raise UsageError(f"{target} would overwrite one of the source's files", "choose another output with -o")
        if resolved in written:
            raise UsageError(f"two of the outputs would both be {target}", "give them different names")
        written.add(resolved)
