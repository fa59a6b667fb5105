"""Opens a model's files, keeps paths inside its folder, and records what was read."""

from __future__ import annotations

import mmap
import os
import struct
import zipfile
from pathlib import Path

from converter.errors import UnreadableModelError, damaged, first_line
from converter.system import limits

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_ZIP_HEADER = struct.Struct("<4s22xHH")


class Source:
    """What the user gave as MODEL: a path, other text such as `file.py:build`, or a live object."""

    def __init__(self, model: object) -> None:
        self.model = model
        self.text = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        self.path = Path(self.text) if self.text and os.path.exists(self.text) else None
        self.name: str = self.text or type(model).__name__
        # Every file that was read. Outputs must not overwrite them, and the batch cache depends on their contents.
        self.files: dict[Path, None] = {}
        if self.path and not self.path.is_dir():
            self.named(self.path)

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
        # Also allow the folder that the model's file links to: in a Hugging Face cache, all files are such links.
        allowed = (folder.resolve(), folder.resolve() if referrer.is_dir() else referrer.resolve().parent)
        path = folder / location
        if "\0" in location or os.path.isabs(location) or not any(map(path.resolve().is_relative_to, allowed)):
            raise UnreadableModelError(
                f"{referrer} refers to '{location}', which is outside the model's folder",
                "keep a model's files in its folder, as plain files under relative names",
            )
        return self.named(path, may_be_empty=may_be_empty)


def mapped(path: Path) -> mmap.mmap:
    """Map a file into memory for a parser. Pages that are read count as used memory, so skip over the weights."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def read_text(path: Path) -> str:
    limits.check(f"the size of {path}", path.stat().st_size, limits.PARSED_BYTES)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnreadableModelError(f"{path} is not UTF-8 text ({error.reason})", "save it as UTF-8") from error


class Archive:
    """A zip file. Its uncompressed entries can be read in place, by their offset."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with zipfile.ZipFile(path) as archive:
                self.entries = {entry.filename: entry for entry in archive.infolist()}
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
            raise damaged(self.path, first_line(error)) from error

    def read(self, name: str) -> bytes:
        entry = self._entry(name)
        limit = min(limits.PARSED_BYTES, limits.ZIP_EXPANSION * (entry.compress_size + 1024))
        limits.check(f"the unpacked size of '{name}' in {self.path}", entry.file_size, limit)
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.read(name)
        except Exception as error:  # each decompressor has its own exceptions
            raise damaged(self.path, first_line(error)) from error

    def extent(self, name: str) -> tuple[int, int] | None:
        """The offset and length of an entry's bytes in the file; `None` if it is compressed."""
        entry = self._entry(name)
        if entry.compress_type != zipfile.ZIP_STORED:
            return None
        size = self.path.stat().st_size
        if not 0 <= entry.header_offset <= size - _ZIP_HEADER.size:
            raise damaged(self.path, f"'{name}' starts outside the file")
        with self.path.open("rb") as file:
            file.seek(entry.header_offset)
            signature, name_length, extra_length = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
        offset = entry.header_offset + _ZIP_HEADER.size + name_length + extra_length
        if signature != b"PK\x03\x04" or offset + entry.file_size > size:
            raise damaged(self.path, f"'{name}' is not where the index says")
        return offset, entry.file_size

    def _entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self.entries:
            raise damaged(self.path, f"it has no '{name}'")
        return self.entries[name]
