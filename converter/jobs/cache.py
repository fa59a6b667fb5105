"""The cache of finished conversions.

An entry is a folder named `REQUEST-FACTS`. REQUEST is a hash of the job and the installed software, and FACTS is a hash
of all that the job depends on. An entry is created by one rename and never changes, so several runs can share a cache.
Files are checked against their checksums when they are restored.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from converter.jobs.checksums import digest, software, text_digest
from converter.jobs.facts import CACHE_ENTRY, Facts, Observer
from converter.jobs.job import Job, Result
from converter.jobs.urls import file_name, is_url
from converter.pipeline.publish import publish_result
from converter.system.locks import clear_abandoned, scratch_folder
from converter.system.publishing import check_targets, limit_access, staging

# Update an entry's last-used time at most once an hour, so that a fully cached run writes nothing.
_TOUCH_SECONDS = 3600


def default_folder() -> Path:
    return platformdirs.user_cache_path("model-convert", appauthor=False, opinion=False)


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def holds(self, job: Job) -> bool:
        return any(self._matching(job))

    def restore(self, job: Job) -> Result | None:
        """Copy a cached job's outputs into place, unless they are there already. `None` if the job is not cached."""
        clear_abandoned(job.folder / job.output)
        for entry, record in self._matching(job):
            if _put_in_place(job, entry, record):
                with contextlib.suppress(OSError):
                    if time.time() - entry.stat().st_mtime > _TOUCH_SECONDS:
                        os.utime(entry)
                return Result(record["report"], cached=True)
            shutil.rmtree(entry, ignore_errors=True)
        return None

    def store(self, job: Job, report: dict[str, Any], facts: Facts) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        names = [*report["files"], *filter(None, map(job.options.get, ("report", "save_expect")))]
        with scratch_folder(self.folder) as scratch:
            (entry := scratch / "entry").mkdir()
            files = {name: digest(shutil.copyfile(job.folder / name, entry / str(i))) for i, name in enumerate(names)}
            text = json.dumps({"facts": facts, "files": files, "report": report})
            (entry / "record").write_text(f"{text_digest(text)}\n{text}")
            for index, name in enumerate(names):
                limit_access(entry / str(index), job.folder / name, ())
            limit_access(entry / "record", entry / "record", [job.folder / name for name in names])
            target = self.folder / f"{_request_hash(job)}-{text_digest(json.dumps(facts))[:32]}"
            if _read_record(target) is None:
                shutil.rmtree(target, ignore_errors=True)
                with contextlib.suppress(OSError):  # another run stored the same entry first
                    entry.rename(target)

    def trim(self, max_bytes: int) -> None:
        """Remove the least recently used entries until the cache fits in `max_bytes`."""
        clear_abandoned(self.folder)
        entries = []
        for entry in self.folder.glob("*-*"):
            with contextlib.suppress(OSError):
                if CACHE_ENTRY.fullmatch(entry.name):
                    entries.append((entry.stat().st_mtime, sum(file.stat().st_size for file in entry.iterdir()), entry))
        for _, size, entry in sorted(entries, reverse=True):
            max_bytes -= size
            if max_bytes < 0:
                shutil.rmtree(entry, ignore_errors=True)

    def _matching(self, job: Job) -> Iterator[tuple[Path, dict[str, Any]]]:
        observe = functools.cache(Observer(job).observe)
        for entry in sorted(self.folder.glob(f"{_request_hash(job)}-*")):
            record = _read_record(entry)
            if record is not None and all(observe(fact) == value for fact, value in record["facts"].items()):
                yield entry, record


def _request_hash(job: Job) -> str:
    # A checksum stands for a download. Only the file's name is kept, so a new password or signature is no change.
    given = job.options | {"model": job.model}
    given |= {key: file_name(given[key]) for key in ("model", "weights") if is_url(given.get(key))}
    asked = [software(), given, job.output, job.checksums, job.output_sizes, job.depends_on]
    return text_digest(json.dumps(asked))[:32]


def _read_record(entry: Path) -> dict[str, Any] | None:
    try:
        checksum, _, text = (entry / "record").read_text().partition("\n")
    except (OSError, ValueError):
        return None
    return dict(json.loads(text)) if checksum == text_digest(text) else None


def _put_in_place(job: Job, entry: Path, record: dict[str, Any]) -> bool:
    """Publish an entry's files as a conversion would. Returns `False` if one of them is missing or damaged."""
    checksums, model_files = record["files"], record["report"]["files"]
    if all(digest(job.folder / name) == checksum for name, checksum in checksums.items()):
        return True
    stored = {name: entry / str(index) for index, name in enumerate(checksums)}
    sources = [job.folder / path for key, path in job.inputs() if key in ("model", "weights")]
    check_targets([job.folder / name for name in stored], sources)
    folder = Path(os.path.commonpath([(job.folder / name).parent for name in model_files]))
    staged = {name: (job.folder / name).relative_to(folder).as_posix() for name in model_files}
    with staging(folder, [*sources, stored[model_files[0]]]) as stage:
        for name, file in stored.items():
            try:
                copy = stage.path(staged[name]) if name in staged else stage.attach(job.folder / name, b"", [file])
                shutil.copyfile(file, copy)
            except FileNotFoundError:
                return False
            if digest(copy) != checksums[name]:
                return False
        names = list(staged.values())
        graphs = max(len(record["report"]["models"]), 1)
        publish_result(stage, names[:graphs], names[graphs:])
    return True
