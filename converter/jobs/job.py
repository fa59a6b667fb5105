"""One conversion of a batch, and how it ended."""

from __future__ import annotations

import os
import re
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from converter.errors import ConversionError
from converter.jobs.urls import file_name, is_url
from converter.options import OPTIONS
from converter.report import Report

# How long a job may take to clean up after it is told to stop.
GRACE_SECONDS = 2

# The options whose values are paths, by whether a job reads or writes them.
OUTPUT_OPTIONS = ("data", "report", "save_expect")
INPUT_OPTIONS = tuple(
    name
    for name, option in OPTIONS.items()
    if (name == "sample" or Path in typing.get_args(option.annotation)) and name not in OUTPUT_OPTIONS
)

# An entry of `depends_on` that names an environment variable: `$NAME` or `${NAME}`.
VARIABLE = re.compile(r"\$\{?(\w+)\}?")


@dataclass(frozen=True)
class Job:
    name: str
    folder: Path  # the manifest's folder; all relative paths start here
    model: str = field(repr=False)  # a URL may hold a password, and Dask logs the arguments of a failed task
    output: str
    options: dict[str, Any] = field(repr=False)  # `weights` may be such a URL too
    checksums: dict[str, str] = field(default_factory=dict)  # SHA-256, of `model` and of `weights`
    output_sizes: list[int] = field(default_factory=list)  # each output's number of elements, from a MACE file
    depends_on: list[str] | None = None  # what the user's code reads; `None` if the manifest does not say
    batch_outputs: list[str] = field(default_factory=list, repr=False)  # the real paths that the whole batch writes

    @property
    def is_on_hub(self) -> bool:
        return self.model.startswith("hf:") and not os.path.exists(self.folder / self.model)

    @property
    def code(self) -> str | None:
        """The file or module, if the model is `file.py:callable` or `package.module:callable`."""
        if is_url(self.model) or self.is_on_hub or os.path.exists(self.folder / self.model):
            return None
        return self.model.rpartition(":")[0] or None

    @property
    def stem_and_suffix(self) -> tuple[str, str]:
        """Of the model's name. If the output is a folder, the file in it is named after the stem."""
        if self.code and not self.code.endswith(".py"):
            return self.code.rpartition(".")[2], ".py"
        if os.path.isdir(self.folder / self.model):
            return os.path.basename(os.path.realpath(self.folder / self.model)), ""
        if self.is_on_hub:
            return re.split("[/:]", self.model.partition("@")[0])[-1], ""
        path = Path(file_name(self.model) if is_url(self.model) else self.code or self.model)
        return path.stem, path.suffix

    def inputs(self) -> Iterator[tuple[str, str]]:
        """The local files and folders that the job names as input, each with its key in the manifest."""
        given = {"model": self.code or self.model} | {key: self.options.get(key, ()) for key in INPUT_OPTIONS}
        if self.code and not self.code.endswith(".py"):
            del given["model"]
        for key, paths in given.items():
            yield from ((key, path) for path in as_list(paths) if not is_url(path))

    def declared_paths(self) -> list[str]:
        """The files, folders and patterns under `depends_on`."""
        return [entry for entry in self.depends_on or () if not VARIABLE.fullmatch(entry)]


@dataclass
class Result:
    report: dict[str, Any]  # as `--json` gives it, with files relative to the job's folder
    cached: bool = False

    @classmethod
    def failure(cls, error: ConversionError) -> Result:
        return cls(error.record_in().to_dict())

    @classmethod
    def skipped(cls, why: str) -> Result:
        report = Report(status="skipped", error=why)
        report.verification.reason = why
        return cls(report.to_dict())

    @property
    def status(self) -> str:
        return str(self.report["status"])

    @property
    def unverified(self) -> str | None:
        """If the model was built but not verified, the reason."""
        verification = self.report["verification"]
        return verification["reason"] if self.status == "ok" and verification["status"] == "skipped" else None

    def to_dict(self, job: Job) -> dict[str, Any]:
        files = [os.path.relpath(job.folder / file) for file in self.report["files"]]
        return {"cached": self.cached, **self.report, "files": files}


def as_list(given: str | Sequence[str]) -> list[str]:
    """A manifest may give one value in place of a list."""
    return [given] if isinstance(given, str) else list(given)
