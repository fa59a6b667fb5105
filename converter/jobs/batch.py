"""Runs the jobs of a manifest. By default, a job that fails does not stop the others."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from converter.errors import ConversionError, environment_errors
from converter.jobs.cache import Cache
from converter.jobs.dependencies import software
from converter.jobs.executors import Local, executor_for
from converter.jobs.job import Job, Result

# Called twice for each job: with `None` when it starts, and with its result when it ends.
Listener = Callable[[Job, Result | None], None]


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
        with executor_for(self.scheduler) as executor, ThreadPoolExecutor(workers) as pool:

            def run_one(job: Job) -> Result:
                listener(job, None)
                result = self._result(job, executor)
                if result.status == "failed" and self.fail_fast:
                    executor.stopping.set()
                listener(job, result)
                return result

            try:
                results = list(pool.map(run_one, jobs))
            finally:
                executor.stopping.set()  # after Ctrl-C, this stops the running jobs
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
