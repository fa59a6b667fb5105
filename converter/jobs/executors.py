"""Runs a job in a process of its own: here, or on a worker of a Dask cluster."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from converter.errors import ConversionError, SetupError, first_line, missing_extra
from converter.jobs.job import GRACE_SECONDS, Job, Result
from converter.system.locks import clear_abandoned

# The job's `report`; and where it may be cached, the `facts` and the `software` that it depends on.
Answer = dict[str, Any]

_POLL_SECONDS = 0.1
_CONNECT_SECONDS = 30


class Flag(Protocol):
    def set(self) -> object: ...
    def is_set(self) -> bool: ...


def run_in_process(job: Job, watch: bool, timeout: float | None, stopping: Flag) -> Answer:
    if stopping.is_set():
        return {"report": Result.skipped("the batch was stopped").report}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-B", "-P", "-m", "converter.jobs.worker"],
            cwd=job.folder,
            env=os.environ | {"TMPDIR": scratch, "TEMP": scratch},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            request = {"job": dataclasses.asdict(job), "scratch": scratch, "watch": watch}
            ended = _wait(process, json.dumps(request, default=str), timeout, stopping)
        finally:
            _end(process)
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads(Path(scratch, "answer.json").read_text()))
        clear_abandoned(job.folder / job.output)
        if not ended and stopping.is_set():
            return {"report": Result.skipped("the batch was stopped").report}
        log.seek(max(0, log.tell() - 300))
        error = _death(process.returncode, log.read().decode(errors="replace")) if ended else _overdue(timeout)
        return {"report": Result.failure(error).report}


def _wait(process: subprocess.Popen[bytes], request: str, timeout: float | None, stopping: Flag) -> bool:
    """Says whether the process ended by itself."""
    assert process.stdin is not None
    with contextlib.suppress(BrokenPipeError):
        process.stdin.write(request.encode() + b"\n")
        process.stdin.flush()
    started = time.monotonic()
    while not stopping.is_set() and (timeout is None or time.monotonic() - started < timeout):
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
            return True
    return False


def _end(process: subprocess.Popen[bytes]) -> None:
    """Closing its input asks it to clear up and go. Then it is killed, with all that it started."""
    assert process.stdin is not None
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        process.stdin.close()
        process.wait(GRACE_SECONDS)
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _overdue(timeout: float | None) -> ConversionError:
    return SetupError(f"it did not finish in {timeout:g} seconds", "allow more with --timeout")


def _death(status: int, last_output: str) -> ConversionError:
    if status == -9:
        return SetupError("its process was killed, most likely for lack of memory", "run fewer at a time with --jobs")
    how = f"signal {-status}" if status < 0 else f"status {status}"
    said = f": {last_output.strip().splitlines()[-1]}" if last_output.strip() else ""
    return ConversionError(f"its process ended with {how}{said}", "convert this model alone, with --debug")


class Local:
    def __init__(self) -> None:
        self.stopping: Flag = threading.Event()

    def run(self, job: Job, watch: bool, timeout: float | None) -> Answer:
        return run_in_process(job, watch, timeout, self.stopping)


class Cluster(Local):
    """Its workers share our file system. Dask runs a job again where its worker dies."""

    def __init__(self, client: Any, stopping: Flag) -> None:
        self._client, self.stopping = client, stopping

    def run(self, job: Job, watch: bool, timeout: float | None) -> Answer:
        try:
            return dict(self._client.submit(run_in_process, job, watch, timeout, self.stopping, pure=False).result())
        except Exception as error:  # whatever went wrong on the worker is raised here
            hint = "see that every worker has this release installed, and shares this folder"
            return {
                "report": Result.failure(SetupError(f"the cluster did not run it: {first_line(error)}", hint)).report
            }


@contextlib.contextmanager
def executor_for(scheduler: str | None) -> Iterator[Local]:
    if scheduler is None:
        yield Local()
        return
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("dask", "--scheduler") from error
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise SetupError(f"no Dask scheduler answers at {scheduler}", "start one with `dask scheduler`") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=2 * _CONNECT_SECONDS)
        except TimeoutError as error:
            raise SetupError(f"the scheduler at {scheduler} has no worker", "start one with `dask worker`") from error
        yield Cluster(client, distributed.Event())
