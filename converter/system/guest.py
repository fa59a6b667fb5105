"""Lets the library share a process with its caller, and with the caller's other threads.

Library calls run side by side. Code that the user names (a plugin, a model's source) can change what the whole process
shares, such as the current folder. So it runs while no other call does, and its changes are undone afterwards.
"""

from __future__ import annotations

import contextlib
import logging
import os
import random
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping

from converter.errors import as_conversion_errors


class _Turns:
    """A readers-writer lock that a thread may take again. A reader that waits to write holds up nobody."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._sharing: set[int] = set()
        self._waiting: set[int] = set()  # for a turn alone
        self._alone: int | None = None

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        me = threading.get_ident()
        if me in self._sharing or me == self._alone:
            yield
            return
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._alone is None and not self._waiting)
                self._sharing.add(me)
            yield
        finally:
            with self._changed:
                self._sharing.discard(me)
                self._changed.notify_all()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        me = threading.get_ident()
        if me == self._alone:
            yield
            return
        try:
            with self._changed:
                self._waiting.add(me)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._alone is None and self._sharing <= self._waiting)
                self._waiting.remove(me)
                self._alone = me
            yield
        finally:
            with self._changed:
                self._waiting.discard(me)
                if self._alone == me:
                    self._alone = None
                self._changed.notify_all()


_turns = _Turns()


@contextlib.contextmanager
def library_call() -> Iterator[None]:
    """Wraps each public function. It waits for user code in other threads, and raises only `ConversionError`."""
    with _turns.shared(), as_conversion_errors():
        yield


def alone() -> contextlib.AbstractContextManager[None]:
    """Wait until no other library call runs. For work that changes a framework's global settings for a while."""
    return _turns.alone()


@contextlib.contextmanager
def running_user_code() -> Iterator[None]:
    """Wait until no other library call runs, and afterwards restore what the block changed in the process."""
    import numpy as np

    with alone(), contextlib.ExitStack() as restore:
        restore.enter_context(contextlib.chdir(os.curdir))
        restore.enter_context(warnings.catch_warnings())
        restore.callback(set_environment, dict(os.environ))
        restore.callback(vars(sys).update, {name: vars(sys)[name] for name in ("stdin", "stdout", "stderr", "path")})
        restore.callback(sys.path.__setitem__, slice(None), list(sys.path))
        restore.callback(logging.disable, logging.root.manager.disable)
        restore.callback(logging.root.setLevel, logging.root.level)
        restore.callback(setattr, logging.root, "handlers", list(logging.root.handlers))
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def set_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())
