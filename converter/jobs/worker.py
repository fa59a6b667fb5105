"""The child process that runs one job. It reads the job from standard input, and exits if that input is closed."""

from __future__ import annotations

import gc
import json
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from converter.errors import ConversionError, environment_errors, unexpected
from converter.jobs.checksums import software
from converter.jobs.dependencies import Dependencies, unmatched, why_not_cached, why_not_cached_after_reading
from converter.jobs.job import GRACE_SECONDS, Job, Result
from converter.options import Options
from converter.report import Report
from converter.system.source import Source


def convert(job: Job, scratch: Path, caching: bool) -> dict[str, Any]:
    from converter.pipeline.convert import convert_model

    version, reason = (software(), why_not_cached(job)) if caching else (None, None)
    dependencies = Dependencies(job, scratch) if caching and not reason else None
    model, given = _with_local_files(job, scratch)
    source = Source(model)
    report = convert_model(source, job.output, Options.of(**given))
    _note_unexpected_output_sizes(job, report)
    facts, reason = None, reason or why_not_cached_after_reading(source)
    if dependencies and not reason:
        report.notes += [f"depends_on: nothing matches '{entry}'" for entry in unmatched(job)]
        facts = dependencies.facts(source.files, report.source["framework"])
    if caching and facts is None:
        report.notes.append(f"not cached: {reason or 'one of its files changed while it ran'}")
    return {"report": report.to_dict(), "facts": facts, "software": version}


def _with_local_files(job: Job, scratch: Path) -> tuple[str, dict[str, Any]]:
    """The job's model and options, with URLs replaced by downloaded files, and with checksums checked."""
    given = dict(job.options)
    if not job.checksums:  # then there is no URL either
        return job.model, given
    from converter.jobs.downloads import obtain  # here, since most jobs need not load urllib3

    model = obtain(job.model, job.checksums.get("model"), scratch / "model")
    if "weights" in given:
        given["weights"] = obtain(given["weights"], job.checksums.get("weights"), scratch / "weights")
    return model, given


def _note_unexpected_output_sizes(job: Job, report: Report) -> None:
    for size, output in zip(job.output_sizes, report.outputs, strict=False):
        fixed = [dim for dim in output.shape or () if isinstance(dim, int)]
        if output.shape == fixed and math.prod(fixed) != size:
            report.notes.append(f"'{output.name}' has the shape {output.shape}, which is not what output_shapes says")


def _detach_input() -> int:
    """Move the parent's pipe to a descriptor of its own, and leave standard input empty.

    On Windows, loading a library such as numpy's hangs while another thread waits on standard input. A model's code
    that reads standard input would hang on every system.
    """
    pipe = os.dup(0)
    with open(os.devnull, "rb") as empty:
        os.dup2(empty.fileno(), 0)
    return pipe


def _exit_when_closed(pipe: int) -> None:
    os.read(pipe, 1)
    signal.raise_signal(signal.SIGINT)  # so that staged files are removed
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def main() -> None:
    # Collect garbage rarely: a graph is many long-lived objects, and scanning them again and again frees nothing.
    gc.set_threshold(1_000_000, 30, 30)
    request = json.loads(sys.stdin.readline())
    job, scratch = Job(**request["job"] | {"folder": Path.cwd()}), Path(request["scratch"])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_exit_when_closed, args=[_detach_input()], daemon=True).start()
    try:
        with environment_errors():
            answer = convert(job, scratch, request["caching"])
    except Exception as error:
        answer = {"report": Result.failure(error if isinstance(error, ConversionError) else unexpected(error)).report}
    (scratch / "answer.json").write_text(json.dumps(answer))
    gc.freeze()  # skips the collection at exit


if __name__ == "__main__":
    main()
