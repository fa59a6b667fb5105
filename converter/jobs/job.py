"""One conversion of a batch, and how it ended."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from converter.errors import ConversionError
from converter.report import Report

# How long a job may take to clean up after it is told to stop.
GRACE_SECONDS = 2


@dataclass(frozen=True)
class Job:
    name: str
    folder: Path  # the manifest's folder; all relative paths start here
    model: str = field(repr=False)  # a URL may hold a password, and Dask logs the arguments of a failed task
    output: str
    options: dict[str, Any] = field(repr=False)  # `weights` may be such a URL too
    checksums: dict[str, str] = field(default_factory=dict)  # SHA-256, of `model` and of `weights`
    output_sizes: list[int] = field(default_factory=list)  # each output's number of elements, from a MACE file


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


def is_url(text: object) -> bool:
    return isinstance(text, str) and text.lower().startswith(("http://", "https://"))
