"""The frontend for our own .cir files."""

from __future__ import annotations

from typing import TYPE_CHECKING

from converter.errors import UsageError
from converter.frontend.contract import Format, Frontend
from converter.options import SourceOptions
from converter.system.source import Source

if TYPE_CHECKING:
    from converter.ir.program import Program


def _recognise(source: Source) -> str | None:
    return "cir" if source.head(4) == b"\x89CIR" else None


def _load(source: Source, options: SourceOptions) -> Program:
    from converter.formats.cir import read_cir

    if source.path is None or source.path.is_dir():
        raise UsageError(f"{source.name} is not a .cir file", "name a file that --to ir wrote")
    return read_cir(source.path)


frontend = Frontend("ir", "ir", {"cir": Format("a .cir file")}, _recognise, _load)
