"""Runs the jobs of a manifest. By default, a job that fails does not stop the others."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass

from converter.errors import ConversionError, environment_errors
from converter.jobs.cache import Cache
from converter.jobs.checksums import software
from converter.jobs.executors import Local, executor_for
from converter.jobs.job import GRACE_SECONDS, Job, Result

# Called twice for each job: with `None` when it starts, and with its result when it ends.
Listener = Callable[[Job, Result | None], None]

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Batch:
    cache: Cache | None
    cache_bytes: int
    max_parallel: int | None = None
    timeout: float | None = None
    fail_fast: bool = False
    scheduler: str | None = None

    def run(self, jobs: Sequence[Job], listener: Listener) -> list[Result]:
        workers = self.max_parallel or (max(len(jobs), 1) if self.scheduler else min(os.cpu_count() or 1, 4))
        software()  # fill its cache now, so that the threads do not all compute it
        with executor_for(self.scheduler) as executor:

            def run_one(job: Job) -> Result:
                listener(job, None)
                result = self._result(job, executor)
                if result.status == "failed" and self.fail_fast:
                    executor.stop()
                listener(job, result)
                return result

            results = _in_threads(run_one, jobs, workers, executor.stop)
        if self.cache:
            self.cache.trim(self.cache_bytes)
        return results

    def _result(self, job: Job, executor: Local) -> Result:
        started = time.perf_counter()
        try:
            with environment_errors():
                result = None if executor.stopping.is_set() else self.cache and self.cache.restore(job)
                result = result or self._build(job, executor)
        except ConversionError as error:
            result = Result.failure(error)
        result.report["seconds"] = round(time.perf_counter() - started, 3)
        return result

    def _build(self, job: Job, executor: Local) -> Result:
        answer = executor.run(job, self.cache is not None, self.timeout)
        result = Result(answer["report"])
        if self.cache and answer.get("facts") is not None and answer["software"] == software():
            with contextlib.suppress(OSError):  # a full or read-only cache must not fail the job
                self.cache.store(job, result.report, answer["facts"])
        return result


def _in_threads(
    run: Callable[[Job], Result], jobs: Sequence[Job], count: int, stop: Callable[[], None]
) -> list[Result]:
    """Run the jobs in `count` threads. After Ctrl-C, call `stop`, and wait a few seconds at most.

    A `ThreadPoolExecutor` would wait without limit, even for a thread that is stuck on a dead network mount.
    """
    futures = [Future[Result]() for _ in jobs]
    pending = collections.deque(zip(jobs, futures, strict=True))

    def work() -> None:
        with contextlib.suppress(IndexError):  # no job is left
            while True:
                job, future = pending.popleft()
                try:
                    future.set_result(run(job))
                except Exception as error:
                    future.set_exception(error)

    threads = [threading.Thread(target=work, daemon=True) for _ in jobs[:count]]
    try:
        for thread in threads:
            thread.start()
        for future in futures:
            while not wait([future], _POLL_SECONDS).done:  # on Windows, Ctrl-C does not interrupt an endless wait
                pass
    except KeyboardInterrupt:
        pending.clear()
        stop()
        deadline = time.monotonic() + 2 * GRACE_SECONDS
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(0, deadline - time.monotonic()))
        raise
    return [future.result() for future in futures]
