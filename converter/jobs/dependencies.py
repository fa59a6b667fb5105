"""What a conversion depended on, as facts that can be checked again without running it."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import platform
import sys
from collections.abc import Mapping
from pathlib import Path

# Each key is `KIND:SUBJECT`, and its value what `observe` gave for it.
Facts = Mapping[str, str | None]


def digest(path: Path) -> str | None:
    """`None` where it is no file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def text_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def observe(fact: str, folder: Path) -> str | None:
    """The present state of a file, of the names that match in a folder, or of a variable. Times are never trusted."""
    kind, _, subject = fact.partition(":")
    if kind == "file":
        return digest(folder / subject)
    if kind == "exists":
        return str((folder / subject).exists())
    if kind == "names":
        suffix, _, subject = subject.partition(":")
        names = os.listdir(folder / subject) if (folder / subject).is_dir() else []
        return text_digest("/".join(sorted(name for name in names if name.endswith(suffix) and name[0] != ".")))
    return text_digest(os.environ[subject]) if subject in os.environ else None


def own_folders() -> list[Path]:
    specs = map(importlib.util.find_spec, ("converter", "frontends"))
    return [Path(folder) for spec in specs if spec for folder in spec.submodule_search_locations or ()]


@functools.cache
def software() -> str:
    """Stands for our own code, the version of every installed package, Python and the kind of machine."""
    parts = [sys.version, sys.platform, platform.machine(), os.environ.get("PYTHONPATH", "")]
    for folder in own_folders():
        parts += [digest(path) or "" for path in sorted(folder.rglob("*.py"))]
    for info in sorted({path.resolve() for entry in sys.path if entry for path in Path(entry).glob("*.dist-info")}):
        # A package that came from a path or a repository can change under one version number.
        parts += [info.name, (digest(info / "RECORD") or "") if (info / "direct_url.json").exists() else ""]
    return text_digest("\n".join(parts))
