"""Watches a job's process, to learn what its result depends on. Where that cannot be known, it says so."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import importlib.util
import os
import site
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from converter.jobs.dependencies import Facts, observe, own_folders
from converter.system import locks

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")
# Python does not see the files that compiled code opens. These packages open none of a user's, or only through the
# functions below. With any other compiled package, a model's own code is not cached.
_KNOWN_COMPILED = frozenset(
    """PIL charset_normalizer functorch google hf_xet markupsafe ml_dtypes numpy onnx onnxruntime optree psutil
    pydantic_core regex safetensors scipy tokenizers torch torchvision triton yaml cuda""".split()  # noqa: SIM905
)
_COMPILED_READERS = (
    ("safetensors", "safe_open"),
    ("torch", "from_file"),
    ("torch._C", "PyTorchFileReader"),
    ("torch._C", "import_ir_module"),
)
_OUTSIDE = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "ctypes.dlopen", "sqlite3.connect")


class Watcher:
    """Start one for the rest of the process. `scratch` holds what the job itself downloads or makes."""

    def __init__(self, folder: Path, scratch: Path, may_connect: bool) -> None:
        self._folder, self._may_connect, self._started = folder, may_connect, time.time_ns()
        self._standard = sysconfig.get_path("stdlib")
        installed: list[str | Path] = [
            self._standard,
            *site.getsitepackages(),
            site.getusersitepackages(),
            *own_folders(),
        ]
        self._installed = tuple(os.path.join(path, "") for path in installed)
        self._own = tuple(os.path.join(path, "") for path in own_folders())
        self._ignored = (*self._installed, *(os.path.join(path, "") for path in (*_SYSTEM, str(scratch))))
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._listed: set[str] = set()
        self._others: set[str] = set()
        self._runs_code = False
        self.why_unknown: str | None = None
        self._watching = True
        sys.addaudithook(self._audit)

    def watch_code(self) -> None:
        """Before a user's code runs: also see what it asks of the environment, and what compiled readers open."""
        self._runs_code = True
        self._wrap(os, "stat", lambda path: self._asked("exists", path))
        self._wrap(type(os.environ), "__getitem__", lambda key: self._asked("variable", key))
        for module, name in _COMPILED_READERS:
            with contextlib.suppress(ImportError):
                self._wrap(importlib.import_module(module), name, lambda path: self._read.add(os.path.abspath(path)))

    def _wrap(self, owner: object, name: str, tell: Callable[[str], object]) -> None:
        real = getattr(owner, name)

        @functools.wraps(real, updated=())
        def telling(*arguments: Any, **settings: Any) -> Any:
            given = (x for x in (*arguments, settings.get("filename")) if isinstance(x, str | os.PathLike))
            if self._watching and (subject := next(given, None)) is not None:
                tell(os.fspath(subject))
            return real(*arguments, **settings)

        setattr(owner, name, telling)

    def _asked(self, kind: str, subject: str) -> None:
        if self._is_users(self._caller(depth=4)):
            self._others.add(f"{kind}:{self._relative(os.path.abspath(subject)) if kind == 'exists' else subject}")

    def _is_users(self, file: str) -> bool:
        return bool(file) and not file.startswith(("<", *self._installed))

    def _caller(self, depth: int) -> str:
        """The file of the nearest caller outside the standard library; none while a module is being looked for."""
        frame: Any = sys._getframe(depth)
        while frame is not None and (file := frame.f_code.co_filename) and "importlib" not in file:
            in_standard = file.startswith(("<frozen", self._standard)) and "site-packages" not in file
            if not in_standard:
                return str(file)
            frame = frame.f_back
        return ""

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._watching:
            return
        if event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            path, caller = os.path.abspath(os.fsdecode(arguments[0] or ".")), self._caller(depth=2)
            if not self._counts(path) or caller == locks.__file__:
                return
            if event != "open":
                self._note_listing(path, caller)
            elif arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                self._written.add(path)
            elif path not in self._written and (os.path.isfile(path) or self._is_users(caller)):
                self._read.add(path)
        elif event == "socket.connect" and not self._may_connect:
            self.why_unknown = "it used the network"
        elif event in _OUTSIDE and self._is_users(self._caller(depth=2)):
            self.why_unknown = f"its code uses {event}, whose reading cannot be followed"

    def _note_listing(self, folder: str, caller: str) -> None:
        if caller.startswith(self._own):
            self._listed.add(folder)
        elif self._is_users(caller) or (caller and os.path.isdir(folder) and folder not in sys.path):
            self._others.add(f"names::{self._relative(folder)}")

    def facts(self, also_read: Iterable[Path]) -> Facts | None:
        """Ends the watch. `None` where the result must not be cached; `why_unknown` then says why."""
        self._watching = False
        modules = {
            name: vars(module).get("__file__")
            for name, module in list(sys.modules.items())
            if hasattr(module, "__dict__")
        }
        files = {file for file in modules.values() if isinstance(file, str) and os.path.isabs(file)}
        for path in self._read | set(map(os.path.abspath, also_read)):
            files.add(
                importlib.util.source_from_cache(path)
                if f"__pycache__{os.sep}" in path and path.endswith(".pyc")
                else path
            )
        read = [Path(path) for path in files if self._counts(path) and not os.path.isdir(path)]
        for name, file in modules.items() if self._runs_code else ():
            compiled = isinstance(file, str) and file.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES))
            package = _package_of(file) if compiled and "lib-dynload" not in str(file) else None
            if package and package not in _KNOWN_COMPILED and name.partition(".")[0] not in sys.stdlib_module_names:
                self.why_unknown = f"it loads {package}, whose compiled code may read files unseen"
        wanted = self._others | {f"file:{self._relative(str(path))}" for path in read}
        for folder in self._listed:
            # Our readers list a folder to find a file of some kind; that outputs appear there changes nothing.
            suffixes = {path.suffix for path in read if str(path.parent) == folder and path.suffix != ".py"}
            wanted |= {f"names:{suffix}:{self._relative(folder)}" for suffix in suffixes}
        facts = {fact: observe(fact, self._folder) for fact in sorted(wanted)}
        if any(path.exists() and path.stat().st_ctime_ns >= self._started for path in read):
            self.why_unknown = "one of its files changed while it ran"
        return None if self.why_unknown else facts

    def _counts(self, path: str) -> bool:
        return not os.path.join(path, "").startswith(self._ignored) and f"{os.sep}.convert-" not in path

    def _relative(self, path: str) -> str:
        """So that a cache serves a checkout wherever it lies."""
        near = (
            os.path.splitdrive(path)[0] == self._folder.drive
            and len(Path(os.path.commonpath([path, self._folder])).parts) > 1
        )
        return os.path.relpath(path, self._folder) if near else path


def _package_of(file: Any) -> str:
    root = max((entry for entry in sys.path if entry and file.startswith(os.path.join(entry, ""))), key=len, default="")
    return Path(file).relative_to(root).parts[0].partition(".")[0] if root else Path(file).name
