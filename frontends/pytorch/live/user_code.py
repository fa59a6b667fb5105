"""Imports the user's code as if run from their project's root, and restores the process afterwards."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import operator
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from converter.errors import ConversionError, SetupError, UsageError, first_line, suggest
from converter.system.guest import running_user_code, set_environment
from converter.system.source import Source

from ..files.detect import code_reference
from ..graph.nodes import user_location
from .namesakes import Namesakes


class Project:
    def __init__(self, source: Source, folders: Sequence[Path], module: str = "", file: Path | None = None) -> None:
        self._source, self._module, self._file = source, module, file
        self._folders = list(dict.fromkeys(map(str, folders)))
        self._modules: dict[str, ModuleType] = {}
        self._namesakes = Namesakes(self._folders)
        # As the project's code last left them.
        self._current_folder, self._environment = os.getcwd(), dict(os.environ)
        self._inside = False

    @classmethod
    def of(cls, source: Source) -> Project:
        reference = code_reference(source.name)
        if reference is None:
            raise UsageError(f"{source.name} is code", f"name the function that builds the model: {source.name}:build")
        if not reference[0].endswith(".py"):
            return cls(source, [Path.cwd()], reference[0])
        file = source.named(Path(reference[0])).resolve()
        root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
        if file.is_relative_to(Path.cwd()) and _imports_relatively(file):
            root = min(root, Path.cwd())  # it may be in a namespace package, which has no __init__.py
        name = ".".join(file.with_suffix("").relative_to(root).parts).removesuffix(".__init__")
        return cls(source, [root, Path.cwd(), file.parent], name, file)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Make the project's modules importable. They are unloaded afterwards, so another project can reuse names."""
        if self._inside:
            yield
            return
        with running_user_code(), self._modules_loaded(), self._namesakes.importable():
            os.chdir(self._current_folder)
            set_environment(self._environment)
            self._inside = True
            try:
                with contextlib.redirect_stdout(sys.stderr):  # standard output is for the report
                    yield
            finally:
                self._inside, self._current_folder, self._environment = False, os.getcwd(), dict(os.environ)

    @contextlib.contextmanager
    def _modules_loaded(self) -> Iterator[None]:
        top = self._module.partition(".")[0]
        is_taken = top in sys.modules and top not in self._namesakes.names
        clash = self._file and is_taken and self._file_of(sys.modules.get(self._module)) != self._file
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if clash and name.partition(".")[0] == top}
        before = set(sys.modules)
        sys.modules.update(self._modules)
        sys.path[:0] = self._folders
        importlib.invalidate_caches()
        try:
            yield
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] not in before and self._is_own(name)]:
                self._modules[name] = sys.modules.pop(name)
            sys.modules.update(hidden)
            for module in (*self._modules.values(), *self._namesakes.modules.values()):
                if file := self._file_of(module):
                    self._source.named(file, may_be_empty=True)

    @staticmethod
    def _file_of(module: ModuleType | None) -> Path | None:
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        return Path(file).resolve() if isinstance(file, str) and Path(file).is_file() else None

    def _is_own(self, name: str) -> bool:
        """Whether the module with this name was imported from one of the project's folders."""
        top = sys.modules.get(name.partition(".")[0])
        spec = vars(top).get("__spec__") if isinstance(top, ModuleType) else None
        places = spec and (spec.submodule_search_locations or [spec.origin])
        return any(place and str(Path(place).parent) in self._folders for place in places or ())

    def build(self) -> Any:
        """Call the named function and return its model. If the name refers to a model already, return that."""
        _, attribute = code_reference(self._source.name) or ("", "")
        with self._running(f"importing {self._module}"):
            module = self._import()
        try:
            found = operator.attrgetter(attribute)(module)
        except AttributeError as error:
            own = [name for name, x in vars(module).items() if getattr(x, "__module__", None) == module.__name__]
            raise UsageError(f"{self._module} has no '{attribute}'", suggest(attribute, own)) from error
        if not callable(found) or (hasattr(found, "state_dict") and not isinstance(found, type)):
            return found
        with self._running(f"calling {attribute}()"):
            return found()

    def _import(self) -> ModuleType:
        if self._file is None or self._file.stem.isidentifier():
            return importlib.import_module(self._module)
        spec = importlib.util.spec_from_file_location(self._module, self._file)
        assert spec is not None and spec.loader is not None
        module = sys.modules[self._module] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def unpickle(self, path: Path) -> Any:
        import torch

        with self._running(f"loading {path}"):
            return torch.load(path, map_location="cpu", weights_only=False)

    @contextlib.contextmanager
    def _running(self, what: str) -> Iterator[None]:
        try:
            with self._namesakes.in_place():
                yield
        except ConversionError:
            raise
        except ImportError as error:
            missing = error.name and f"{self._module}.".startswith(f"{error.name}.")
            raise (UsageError if missing else SetupError)(
                f"{what} failed: {first_line(error)}{located(error)}",
                "run from the project's root, in an environment that has what the model imports",
            ) from error
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            raise UsageError(
                f"{what} failed: {type(error).__name__}: {first_line(error)}{located(error)}",
                "name a function that takes no arguments and returns the model; --debug shows the traceback",
            ) from error


def _imports_relatively(file: Path) -> bool:
    return any(line.lstrip().startswith(b"from .") for line in file.read_bytes().splitlines())


def located(error: BaseException) -> str:
    """The user's file and line at which an exception arose, to append to a message."""
    place = user_location("".join(traceback.format_tb(error.__traceback__)))
    return f" ({place})" if place else ""
