"""Child processes: starting them, limiting their time, killing them, and saying why they failed."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

# This interpreter. -P keeps files in the current folder, or beside a script, from shadowing installed modules.
PYTHON = (sys.executable, "-P")

Stream = IO[bytes] | int | None

_POLL_SECONDS = 0.1
_NEW_WINDOWS_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


class Child:
    """A running process with a pipe to its standard input. `env` adds to our own environment.

    With `own_group`, `stop` also kills every process that the child started, and Ctrl-C does not reach it.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        stdout: Stream = subprocess.PIPE,
        stderr: Stream = None,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        own_group: bool = False,
    ) -> None:
        self._own_group = own_group
        self.timed_out = False
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            start_new_session=own_group,
            creationflags=_NEW_WINDOWS_GROUP if own_group else 0,
        )

    @property
    def stdin(self) -> IO[bytes]:
        assert self._process.stdin is not None
        return self._process.stdin

    @property
    def stdout(self) -> IO[bytes]:
        assert self._process.stdout is not None
        return self._process.stdout

    def wait(self, seconds: float | None, cancelled: Callable[[], bool] = lambda: False) -> bool:
        """Wait until the process exits, the time is up, or `cancelled()` is true. Returns whether it exited."""
        started = time.monotonic()
        while not cancelled() and (seconds is None or time.monotonic() - started < seconds):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL_SECONDS)
                return True
        return False

    @contextlib.contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        """Kill the process and set `timed_out` if the block takes longer. That ends a read that waits on its pipe."""

        def expire() -> None:
            self.timed_out = True
            self._process.kill()

        timer = threading.Timer(seconds, expire)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def stop(self, grace_seconds: float = 0) -> int:
        """Close the process's input, give it this long to exit, and then kill it. Returns its exit status."""
        if grace_seconds:
            with contextlib.suppress(OSError):
                self.stdin.close()
            self.wait(grace_seconds)
        with contextlib.suppress(OSError), self._process:  # leaving the block closes the pipes
            if sys.platform != "win32" and self._own_group:
                os.killpg(self._process.pid, signal.SIGKILL)
            else:
                if self._own_group and self._process.poll() is None:
                    _kill_windows_tree(self._process.pid)
                self._process.kill()
        return self._process.wait()


def _kill_windows_tree(pid: int) -> None:
    with contextlib.suppress(OSError):
        run(["taskkill", "/F", "/T", "/PID", str(pid)], seconds=10)


class Finished(NamedTuple):
    status: int | None  # `None` if the process was killed at its time limit
    output: bytes
    last_error: str


def run(
    command: Sequence[str], seconds: float, *, stdin: Stream = subprocess.DEVNULL, env: Mapping[str, str] | None = None
) -> Finished:
    """Run a command to its end, or kill it after `seconds`. `env` adds to our own environment."""
    try:
        done = subprocess.run(
            command, stdin=stdin, capture_output=True, env={**os.environ, **(env or {})}, timeout=seconds
        )
    except subprocess.TimeoutExpired as error:
        return Finished(None, b"", last_error_line(error.stderr or b""))
    return Finished(done.returncode, done.stdout, last_error_line(done.stderr))


def last_error_line(log: bytes) -> str:
    """The line of a failed process's log that most likely names the cause, or an empty string."""
    # A native library that aborts prints a stack trace after the cause. Its lines are indented or start with ***.
    lines = [line for line in log.decode(errors="replace").splitlines() if line[:1].strip() and line[:3] != "***"]
    return lines[-1][:400] if lines else ""


def describe_exit(status: int) -> str:
    return f"signal {-status}" if status < 0 else f"status {status}"
