"""The child process that runs one job. It reads the job from standard input, and exits if that input is closed."""

from __future__ import annotations

import gc
import json
import math
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from converter.errors import ConversionError, environment_errors, unexpected
from converter.jobs.dependencies import software
from converter.jobs.job import GRACE_SECONDS, Job, Result
from converter.jobs.read_tracker import Watcher
from converter.options import Options
from converter.report import Report
from converter.system.source import Source

_PINNED = re.compile(r"hf:.*@[0-9a-f]{40}")


def convert(job: Job, scratch: Path, watch: bool) -> dict[str, Any]:
    from converter.pipeline.convert import convert_model

    model, given = _with_local_files(job, scratch)
    options, pinned, version = Options.of(**given), bool(_PINNED.fullmatch(model)), software()
    watcher = Watcher(job.folder, scratch, may_connect=pinned) if watch else None
    source = Source(model)
    if watcher and (source.path is None or options.source.trust_code) and not model.startswith("hf:"):
        watcher.watch_code()
    report = convert_model(source, job.output, options)
    _note_unexpected_output_sizes(job, report)
    facts = watcher and watcher.facts(source.files)
    if watcher and model.startswith("hf:") and not pinned:
        facts, watcher.why_unknown = None, "it names no commit, as in hf:ORG/NAME@COMMIT"
    if watcher and facts is None:
        report.notes.append(f"not cached: {watcher.why_unknown}")
    return {"report": report.to_dict(), "facts": facts, "software": version}


def _with_local_files(job: Job, scratch: Path) -> tuple[str, dict[str, Any]]:
    """The job's model and options, with URLs replaced by downloaded files, and with checksums checked."""
    given = dict(job.options)
    if not job.checksums:  # then there is no URL either
        return job.model, given
    # Imported late: urllib3 may load compiled decompressors, and those keep a job with Python source out of the cache.
    from converter.jobs.downloads import obtain

    model = obtain(job.model, job.checksums.get("model"), scratch / "model")
    if "weights" in given:
        given["weights"] = obtain(given["weights"], job.checksums.get("weights"), scratch / "weights")
    return model, given


def _note_unexpected_output_sizes(job: Job, report: Report) -> None:
    for size, output in zip(job.output_sizes, report.outputs, strict=False):
        fixed = [dim for dim in output.shape or () if isinstance(dim, int)]
        if output.shape == fixed and math.prod(fixed) != size:
            report.notes.append(f"'{output.name}' has the shape {output.shape}, which is not what output_shapes says")


def _exit_when_input_closes() -> None:
    os.read(0, 1)
    signal.raise_signal(signal.SIGINT)  # so that staged files are removed
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def main() -> None:
    # Collect garbage rarely: a graph is many long-lived objects, and scanning them again and again frees nothing.
    gc.set_threshold(200_000, 30, 30)
    request = json.loads(sys.stdin.readline())
    job, scratch = Job(**request["job"] | {"folder": Path.cwd()}), Path(request["scratch"])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_exit_when_input_closes, daemon=True).start()
    try:
        with environment_errors():
            answer = convert(job, scratch, request["watch"])
    except Exception as error:
        answer = {"report": Result.failure(error if isinstance(error, ConversionError) else unexpected(error)).report}
    (scratch / "answer.json").write_text(json.dumps(answer))
    gc.freeze()  # skips the collection at exit


if __name__ == "__main__":
    main()
