"""Reads a zip file's entries, in place if they are not compressed."""

from __future__ import annotations

import io
import struct
import zipfile
from pathlib import Path
from typing import BinaryIO

from converter.errors import damaged, first_line
from converter.system import limits
from converter.system.checksums import CRC32, Checksum

_LOCAL_HEADER = struct.Struct("<4s22xHH")


class Archive:
    """The zip file at `path`. For one that is nested in that file, `content` gives its bytes."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path, self._content = path, content
        try:
            with self._open() as file, zipfile.ZipFile(file) as archive:
                self.entries = {entry.filename: entry for entry in archive.infolist()}
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
            raise damaged(self.path, first_line(error)) from error
        # After `torch.serialization.set_crc32_options(False)`, PyTorch writes 0 as the CRC of every entry.
        self._has_crcs = any(entry.CRC for entry in self.entries.values())
        self._checksums: dict[str, Checksum] = {}
        self._offsets: dict[str, int] = {}

    def read(self, name: str) -> bytes:
        """An entry's bytes, checked against its CRC."""
        entry = self._entry(name)
        limit = min(limits.PARSED_BYTES, limits.ZIP_EXPANSION * (entry.compress_size + 1024))
        limits.check(f"the unpacked size of '{name}' in {self.path}", entry.file_size, limit)
        with self._open() as file:
            if entry.compress_type != zipfile.ZIP_STORED:
                return self._unpacked(file, entry)
            file.seek(self._offset(file, entry))
            data = file.read(entry.file_size)
        if self._has_crcs and CRC32(data, 0) != entry.CRC:
            raise damaged(self.path, f"'{name}' does not match its checksum")
        return data

    def extent(self, name: str) -> tuple[int, int] | None:
        """The offset and length of an entry's bytes in the file; `None` if it is compressed or nested."""
        entry = self._entry(name)
        if entry.compress_type != zipfile.ZIP_STORED or self._content is not None:
            return None
        if name not in self._offsets:
            with self._open() as file:
                self._offsets[name] = self._offset(file, entry)
        return self._offsets[name], entry.file_size

    def checksum(self, name: str) -> Checksum | None:
        """The checksum of an entry that has an `extent`, if the writer stored one."""
        if self._has_crcs and name not in self._checksums and (extent := self.extent(name)):
            self._checksums[name] = Checksum(self.path.absolute(), *extent, CRC32, self.entries[name].CRC, f"'{name}'")
        return self._checksums.get(name)

    def check(self) -> None:
        """Check every entry. Call this before a framework loads the file, since PyTorch ignores the CRCs."""
        for name in self.entries if self._has_crcs else ():
            if checksum := self.checksum(name):
                checksum.check()
            else:
                self.read(name)

    def _open(self) -> BinaryIO:
        return self.path.open("rb") if self._content is None else io.BytesIO(self._content)

    def _entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self.entries:
            raise damaged(self.path, f"it has no '{name}'")
        return self.entries[name]

    def _offset(self, file: BinaryIO, entry: zipfile.ZipInfo) -> int:
        size = file.seek(0, io.SEEK_END)
        if not 0 <= entry.header_offset <= size - _LOCAL_HEADER.size:
            raise damaged(self.path, f"'{entry.filename}' starts outside the file")
        file.seek(entry.header_offset)
        signature, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        offset: int = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        if signature != b"PK\x03\x04" or offset + entry.file_size > size:
            raise damaged(self.path, f"'{entry.filename}' is not where the index says")
        return offset

    def _unpacked(self, file: BinaryIO, entry: zipfile.ZipInfo) -> bytes:
        try:
            with zipfile.ZipFile(file) as archive:
                return archive.read(entry.filename)
        except Exception as error:  # each decompressor has its own exceptions
            raise damaged(self.path, first_line(error)) from error
