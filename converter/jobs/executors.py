"""Runs each job in a child process, either on this machine or on a worker of a Dask cluster."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import logging
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from converter.errors import ConversionError, SetupError, first_line, missing_extra
from converter.jobs.job import GRACE_SECONDS, Job, Result
from converter.report.redaction import without_secrets
from converter.system.locks import clear_abandoned
from converter.system.process import PYTHON, Child, describe_exit, last_error_line

# The job's `report`. If the job may be cached, also the `facts` and the `software` that the result depends on.
Answer = dict[str, Any]

_CONNECT_SECONDS = 30
_POLL_SECONDS = 0.1
_LOG_TAIL_BYTES = 16 << 10


class Flag(Protocol):
    """A `threading.Event`, or its counterpart in Dask."""

    def set(self) -> object: ...
    def is_set(self) -> bool: ...


def run_in_process(job: Job, caching: bool, timeout: float | None, stopping: Flag) -> Answer:
    if stopping.is_set():
        return _stopped()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, tempfile.TemporaryFile() as log:
        request = {"job": dataclasses.asdict(job), "scratch": scratch, "caching": caching}
        command, env = [*PYTHON, "-B", "-m", "converter.jobs.worker"], {"TMPDIR": scratch, "TEMP": scratch}
        worker = Child(command, stdout=log, stderr=log, cwd=job.folder, env=env, own_group=True)
        try:
            with contextlib.suppress(OSError):  # a closed pipe, which Windows reports as an invalid argument
                worker.stdin.write(json.dumps(request, default=str).encode() + b"\n")
                worker.stdin.flush()
            exited = worker.wait(timeout, stopping.is_set)
        finally:
            status = worker.stop(GRACE_SECONDS)
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads(Path(scratch, "answer.json").read_text()))
        clear_abandoned(job.folder / job.output)
        if not exited and stopping.is_set():
            return _stopped()
        log.seek(max(0, log.tell() - _LOG_TAIL_BYTES))
        error = _crashed(status, last_error_line(log.read())) if exited else _timed_out(timeout)
        return {"report": Result.failure(error).report}


def _stopped() -> Answer:
    return {"report": Result.skipped("the batch was stopped").report}


def _timed_out(timeout: float | None) -> ConversionError:
    return SetupError(f"it did not finish in {timeout:g} seconds", "allow more with --timeout")


def _crashed(status: int, last_error: str) -> ConversionError:
    if status == -9:
        return SetupError("its process was killed, most likely for lack of memory", "run fewer at a time with --jobs")
    message = f"its process ended with {describe_exit(status)}" + (f": {last_error}" if last_error else "")
    return ConversionError(message, "convert this model alone, with --debug")


class Local:
    def __init__(self) -> None:
        self.stopping = threading.Event()

    def run(self, job: Job, caching: bool, timeout: float | None) -> Answer:
        return run_in_process(job, caching, timeout, self.stopping)

    def stop(self) -> None:
        """Tell the running jobs to end, and skip the others. Returns at once."""
        self.stopping.set()


class Cluster(Local):
    """A Dask cluster whose workers share our file system. If a worker dies, Dask runs its job again."""

    def __init__(self, client: Any, workers_stopping: Flag) -> None:
        super().__init__()
        self._client, self._workers_stopping = client, workers_stopping

    def run(self, job: Job, caching: bool, timeout: float | None) -> Answer:
        if self.stopping.is_set():
            return _stopped()
        try:
            future = self._client.submit(run_in_process, job, caching, timeout, self._workers_stopping, pure=False)
            return dict(future.result()) if self._wait(future) else _stopped()
        except Exception as error:  # whatever went wrong on the worker is raised here
            hint = "check that every worker has this release installed, and shares this folder"
            failure = SetupError(f"the cluster did not run it: {first_line(error)}", hint)
            return {"report": Result.failure(failure).report}

    def _wait(self, future: Any) -> bool:
        """Wait for a job, and return whether it ended. After `stop`, wait only briefly: no worker may be left."""
        while not future.done() and not self.stopping.wait(_POLL_SECONDS):
            pass
        deadline = time.monotonic() + GRACE_SECONDS + 1
        while not future.done() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return bool(future.done())

    def stop(self) -> None:
        if not self.stopping.is_set():
            super().stop()
            threading.Thread(target=self._tell_workers, daemon=True).start()  # the scheduler may never answer

    def _tell_workers(self) -> None:
        with contextlib.suppress(Exception):  # if the scheduler is gone, its workers end their jobs themselves
            self._workers_stopping.set()


@contextlib.contextmanager
def executor_for(scheduler: str | None) -> Iterator[Local]:
    if scheduler is None:
        yield Local()
        return
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("dask", "--scheduler") from error
    address = scheduler if "://" in scheduler else f"tcp://{scheduler}"
    if (shown := without_secrets(address)) != address:
        # Dask quotes the whole address in its log and in its errors. That is also why no error below is chained.
        logging.getLogger("distributed").handlers = [logging.NullHandler()]
        logging.getLogger("distributed").propagate = False
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError):
        raise SetupError(f"no Dask scheduler answers at {shown}", "start one with `dask scheduler`") from None
    try:
        try:
            client.wait_for_workers(1, timeout=2 * _CONNECT_SECONDS)
        except OSError:  # this includes a timeout
            raise SetupError(f"the scheduler at {shown} has no worker", "start one with `dask worker`") from None
        yield Cluster(client, distributed.Event())
    finally:
        with contextlib.suppress(OSError):
            client.close(timeout=GRACE_SECONDS)
