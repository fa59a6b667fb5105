"""Lets a project import its own `converter` module, although our package has that name."""

from __future__ import annotations

import builtins
import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from converter import errors
from converter.errors import OWN_PACKAGES

_OUR_FOLDERS = (Path(errors.__file__).resolve().parent, Path(__file__).resolve().parents[2])


class Namesakes:
    """The project's modules with our packages' names. They are in `sys.modules` only while its code imports."""

    def __init__(self, folders: Sequence[str]) -> None:
        others = [Path(folder) for folder in folders if Path(folder).resolve() != _OUR_FOLDERS[0].parent]
        self.names = {name for name in OWN_PACKAGES for folder in others if _has_module(folder, name)}
        self.modules: dict[str, ModuleType] = {}
        self._is_in_place = False
        # A package without __init__.py loses to ours wherever it is on the path, so it is made by hand.
        for name in self.names:
            places = [folder / name for folder in others if _has_module(folder, name)]
            if not any((place / "__init__.py").exists() or place.with_suffix(".py").exists() for place in places):
                self.modules[name] = ModuleType(name)
                self.modules[name].__path__ = list(map(str, places))

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Swap our packages for the project's. Our own code must not import in the block."""
        if self._is_in_place or not self.names:
            yield
            return
        ours, self._is_in_place = self._swap(self.modules), True
        try:
            yield
        finally:
            self.modules, self._is_in_place = self._swap(ours), False

    def _swap(self, modules: Mapping[str, ModuleType]) -> dict[str, ModuleType]:
        taken = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in self.names}
        sys.modules.update(modules)
        return taken

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        """Also serve the project's later imports, such as one inside `forward`, while our own code runs too."""
        if not self.names:
            yield
            return
        real = builtins.__import__

        def choose(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            importer = globals or {}
            top = ((importer.get("__package__") or "") if level else name).partition(".")[0]
            is_theirs = top in self.names and not _is_our_file(importer.get("__file__"))
            with self.in_place() if is_theirs else contextlib.nullcontext():
                return real(name, globals, locals, fromlist, level)

        builtins.__import__ = choose
        try:
            yield
        finally:
            builtins.__import__ = real


def _has_module(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py"))


def _is_our_file(file: str | None) -> bool:
    return file is None or any(map(Path(file).resolve().is_relative_to, _OUR_FOLDERS))
