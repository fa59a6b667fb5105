"""Checks the CRC that a file format stores for a range of the file."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from fastcrc import crc32

from converter.errors import damaged

# A CRC function takes the data, and the CRC of all that came before it. These two use the processor's CRC
# instructions, and release the GIL.
Crc = Callable[[bytes | memoryview, int], int]
CRC32: Crc = crc32.iso_hdlc
CRC32C: Crc = crc32.iscsi
_BUFFER_BYTES = 256 << 10  # small enough to stay in the processor's cache


@dataclass(eq=False)
class Checksum:
    """The CRC of `length` bytes at `offset`. All weights in that range share it, so it is computed only once."""

    path: Path
    offset: int
    length: int
    function: Crc
    expected: int
    what: str  # names the range in the error
    confirmed: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def compare(self, computed: int) -> None:
        """For a caller that has read the whole range, and computed its CRC on the way."""
        if computed != self.expected:
            raise damaged(self.path, f"{self.what} does not match its checksum")
        self.confirmed = True

    def check(self) -> None:
        """Read the range and compare its CRC, unless that was already done."""
        with self._lock:
            if self.confirmed:
                return
            computed, buffer = 0, memoryview(bytearray(min(self.length, _BUFFER_BYTES)))
            with self.path.open("rb") as file:
                file.seek(self.offset)
                for done in range(0, self.length, _BUFFER_BYTES):
                    count = file.readinto(buffer[: self.length - done])
                    computed = self.function(buffer[:count], computed)
            self.compare(computed)
