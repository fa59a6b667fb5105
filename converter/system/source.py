"""Opens a model's files, keeps paths inside its folder, and records what was read."""

from __future__ import annotations

import io
import mmap
import os
import re
from pathlib import Path

from converter.errors import UnreadableModelError
from converter.system import limits

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# Eight ASCII characters in UTF-16 or UTF-32, as Windows PowerShell writes text.
_WIDE_TEXT = re.compile(rb"(\xff\xfe|\xfe\xff|\0\0\xfe\xff)\0{0,3}([\t-~]\0{1,3}){8}")
_HUB_REPOSITORY = re.compile(r"(models|datasets|spaces)--.+")


class Source:
    """What the user gave as MODEL: a path, other text such as `file.py:build`, or a live object."""

    def __init__(self, model: object) -> None:
        self.model = model
        self.text = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        self.path = Path(self.text) if self.text and os.path.exists(self.text) else None
        self.name: str = self.text or type(model).__name__
        # Every file that was read. Outputs must not overwrite them, and the batch cache depends on their contents.
        self.files: dict[Path, None] = {}
        self.hub_repositories: list[str] = []  # those that were read beside the model, as `hf:ORG/NAME[@REVISION]`
        if self.path and not self.path.is_dir():
            self.named(self.path)
            if _WIDE_TEXT.match(self.head(64)):
                raise UnreadableModelError(f"{self.path} is UTF-16 or UTF-32 text", "save it as UTF-8")

    def head(self, size: int = 4096) -> bytes:
        """The first bytes of the model's file, for detecting its format. Empty if the model is not a file."""
        if self.path is None or not self.path.is_file():
            return b""
        with self.path.open("rb") as file:
            return file.read(size)

    def named(self, path: Path, *, may_be_empty: bool = False) -> Path:
        """Check and record a file that the user named."""
        if not os.path.isfile(path):
            state = "is not a file" if os.path.exists(path) else "does not exist"
            raise UnreadableModelError(f"{path} {state}", "check the path, and that all the model's files were copied")
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
        if not start and not may_be_empty:
            raise UnreadableModelError(f"{path} is empty", "download or save it again")
        if start == _LFS_POINTER:
            raise UnreadableModelError(f"{path} is a Git LFS pointer, not the file itself", "run `git lfs pull`")
        self.files[path.absolute()] = None
        return path

    def beside(self, referrer: Path, location: str, *, may_be_empty: bool = False) -> Path:
        """Check and record a file that the model refers to. `location` is relative to the model's file or folder."""
        folder = referrer if referrer.is_dir() else referrer.parent
        path = folder / location
        if "\0" in location or os.path.isabs(location) or not _belongs_to(referrer, path):
            raise UnreadableModelError(
                f"{referrer} refers to '{location}', which is outside the model's folder",
                "keep a model's files in its folder, as plain files under relative names",
            )
        return self.named(path, may_be_empty=may_be_empty)


def _belongs_to(referrer: Path, path: Path) -> bool:
    """Whether a file lies in the model's folder, or in the folder that the model's own file links to."""
    folder = (referrer if referrer.is_dir() else referrer.parent).resolve()
    allowed = [folder] if referrer.is_dir() else [folder, referrer.resolve().parent]
    if path.parent.resolve().is_relative_to(folder):
        allowed += _hub_stores(folder)
    return any(map(path.resolve().is_relative_to, allowed))


def _hub_stores(folder: Path) -> list[Path]:
    """If the folder is in Hugging Face's cache, the two stores that its files link into.

    The cache holds `models--ORG--NAME/snapshots/COMMIT`, with `blobs` for that repository and `blobs` for all of them.
    """
    for parent in folder.parents:
        if parent.name == "snapshots" and _HUB_REPOSITORY.fullmatch(parent.parent.name):
            return [parent.parent / "blobs", parent.parent.parent / "blobs"]
    return []


def mapped(path: Path) -> mmap.mmap:
    """Map a file into memory for a parser. Pages that are read count as used memory, so skip over the weights."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def read_text(path: Path) -> str:
    limits.check(f"the size of {path}", path.stat().st_size, limits.PARSED_BYTES)
    return decode_text(path.read_bytes(), path)


def decode_text(data: bytes, name: object) -> str:
    """UTF-8 text, with or without a byte order mark. Every kind of line end becomes `\\n`."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise UnreadableModelError(f"{name} is not UTF-8 text ({error.reason})", "save it as UTF-8") from error
