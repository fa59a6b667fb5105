"""Decides whether a job's result may be cached, and what it then depends on.

Nothing watches the job. Our own readers open only the files that the job names, the files in a folder that it names,
and files beside those, so all of these become facts. The user's code could read anything, so a job that runs it is
cached only if the manifest lists what it reads under `depends_on`.
"""

from __future__ import annotations

import glob
import os
import re
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import entry_points
from pathlib import Path

from converter.errors import is_ours
from converter.jobs.checksums import own_folders
from converter.jobs.facts import Facts, Observer
from converter.jobs.job import VARIABLE, Job
from converter.system.source import Source

_PINNED = re.compile(r"hf:.*@[0-9a-f]{40}")


def why_not_cached(job: Job) -> str | None:
    if job.is_on_hub and not _PINNED.fullmatch(job.model):
        return "it names no commit, as in hf:ORG/NAME@COMMIT"
    if (adapter := job.options.get("adapter", "")).startswith("hf:") and not _PINNED.fullmatch(adapter):
        return "its adapter names no commit, as in hf:ORG/NAME@COMMIT"
    if job.depends_on is None and (code := _user_code(job)):
        return f"it runs {code}, which may read anything; list what that reads under depends_on"
    return None


def why_not_cached_after_reading(source: Source) -> str | None:
    """A model may itself name a repository, as an adapter names its base model."""
    unpinned = [name for name in source.hub_repositories if not _PINNED.fullmatch(name)]
    return f"it reads {unpinned[0]}, and names no commit of it" if unpinned else None


def _user_code(job: Job) -> str | None:
    if job.code:
        return "the model's Python source"
    for option, code in (
        ("plugins", "a plugin"),
        ("trust_code", "trusted code from the model's files"),
        ("reference_python", "the program in reference_python"),
    ):
        if job.options.get(option):
            return code
    other_frontends = [x for x in entry_points(group="converter.frontends") if not is_ours(x.module)]
    installed = [*entry_points(group="converter.plugins"), *other_frontends]
    return f"the installed plugin '{installed[0].name}'" if installed else None


class Dependencies:
    """Create this before the job runs, and call `facts` after it. `scratch` holds the job's downloads."""

    def __init__(self, job: Job, scratch: Path) -> None:
        self._job, self._scratch, self._started = job, scratch, time.time_ns()
        self._contents, self._stamps = Observer(job), Observer(job, _stamp)
        self._named = {path: None for _, path in job.inputs()}
        on_disk = [*_facts_of_named_paths(job), *_facts_of_declared_paths(job)]
        self._stamps_before = {fact: self._stamps.observe(fact) for fact in on_disk}
        # Read the variables now, since the job's code may change them.
        variables = [f"variable:{match[1]}" for match in map(VARIABLE.fullmatch, job.depends_on or ()) if match]
        self._variables = {fact: self._contents.observe(fact) for fact in variables}
        self._output_was_folder = os.path.isdir(job.folder / job.output)

    def facts(self, read: Iterable[Path], framework: str) -> Facts | None:
        """`read` are the files that the readers recorded. Returns `None` if a file changed while the job ran."""
        job = self._job
        found = self._other_files([*(() if job.is_on_hub else read), *_local_modules()])
        wanted = [fact for fact in self._stamps_before if framework == "caffe" or not fact.startswith("caffe:")]
        facts = {fact: self._contents.observe(fact) for fact in (*wanted, *(f"path:{name}" for name in found))}
        if any(self._stamps.observe(fact) != self._stamps_before[fact] for fact in wanted):
            return None
        if not all(_is_older(job.folder / name, self._started) for name in found):
            return None
        # If the job made the folder, it did so for the model's sake, and would write the same files to an existing one.
        if not job.output.endswith(("/", os.sep)) and os.path.isdir(job.folder / job.output) == self._output_was_folder:
            facts[f"is-folder:{job.output}"] = self._contents.observe(f"is-folder:{job.output}")
        return dict(sorted((facts | self._variables).items()))

    def _other_files(self, files: Iterable[Path]) -> set[str]:
        """The names of those files that are neither named by the job nor downloaded."""
        named = {self._job.folder / path for path in self._named}
        scratch = (self._scratch, self._scratch.resolve())
        return {self._name(file) for file in files if file not in named and not any(map(file.is_relative_to, scratch))}

    def _name(self, file: Path) -> str:
        """A relative name if the file moves with the project, so that the cache serves a checkout in any folder."""
        folder = self._job.folder
        if any(os.path.isabs(path) and file.is_relative_to(Path(path).parent) for path in self._named):
            return str(file)
        if file.is_relative_to(folder):
            return str(file.relative_to(folder))  # `relpath` would drop a `..`, which is wrong after a link
        return os.path.relpath(file, folder) if file.parts[:2] == folder.parts[:2] else str(file)


def unmatched(job: Job) -> list[str]:
    """The paths and patterns under `depends_on` that match nothing. They may be optional files, or typing mistakes."""
    return [
        entry
        for entry in job.declared_paths()
        if not os.path.exists(job.folder / entry) and not glob.glob(entry, root_dir=job.folder, recursive=True)
    ]


def _facts_of_named_paths(job: Job) -> Iterator[str]:
    if (adapter := job.options.get("adapter")) and not adapter.startswith("hf:"):
        yield f"path:{adapter}"
    for key, path in job.inputs():
        yield f"path:{path}"
        if key == "model" and not job.code and os.path.isfile(job.folder / path):
            yield f"namesakes:{path}"
            if "weights" not in job.options:
                yield f"caffe:{path}"


def _facts_of_declared_paths(job: Job) -> Iterator[str]:
    for entry in job.declared_paths():
        yield f"path:{entry}"  # a real name may look like a pattern, as in `run[1].json`
        if glob.escape(entry) != entry:
            yield f"glob:{entry}"


def _local_modules() -> Iterator[Path]:
    """The files of loaded modules that no version number covers: editable installs, and modules on PYTHONPATH."""
    versioned = (Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix, "DLLs"), *own_folders())
    for module in list(sys.modules.values()):
        name = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if not isinstance(name, str) or re.search(r"[/\\](site|dist)-packages[/\\]", name):
            continue
        if os.path.isabs(name) and os.path.isfile(name) and not any(map(Path(name).is_relative_to, versioned)):
            yield Path(name)


def _stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does. Unlike a checksum it costs nothing, but it does not survive a checkout."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_older(path: Path, nanoseconds: int) -> bool:
    return path.exists() and max(path.stat().st_ctime_ns, path.lstat().st_ctime_ns) < nanoseconds
