"""Checksums of files, of text, and of the installed software."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import platform
import sys
from pathlib import Path

from converter.errors import OWN_PACKAGES


def digest(path: Path) -> str | None:
    """`None` if the path is not a file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def text_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def own_folders() -> list[Path]:
    specs = map(importlib.util.find_spec, OWN_PACKAGES)
    return [Path(folder) for spec in specs if spec for folder in spec.submodule_search_locations or ()]


@functools.cache
def software() -> str:
    """One checksum for our own code, the version of every installed package, Python and the kind of machine."""
    parts = [sys.version, sys.platform, platform.machine(), os.environ.get("PYTHONPATH", "")]
    for folder in own_folders():
        parts += [digest(path) or "" for path in sorted(folder.rglob("*")) if path.suffix in (".py", ".html")]
    # A package's name and version are in the name of its .dist-info or .egg-info folder.
    # Ours is left out: an editable install has a second one in the checkout, which only some processes see.
    infos = {path.resolve() for entry in sys.path if entry for path in Path(entry).glob("*.*-info")}
    for info in sorted(path for path in infos if not path.name.startswith("model_convert")):
        # A package that came from a path or a repository can change under one version number.
        parts += [info.name, (digest(info / "RECORD") or "") if (info / "direct_url.json").exists() else ""]
    return text_digest("\n".join(parts))
