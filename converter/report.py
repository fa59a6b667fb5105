"""What a conversion says of itself, also when it fails."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from converter.errors import ConversionError, Problem, SetupError


@dataclass
class TensorInfo:
    name: str
    type: str
    shape: list[int | str | None] | None


@dataclass
class Comparison:
    """One converted value against the source's, at its worst over the samples."""

    name: str
    agrees: bool
    relative_error: float | None = None  # the largest difference over the largest expected value
    absolute_error: float | None = None
    cosine_similarity: float | None = None
    top1_agreement: float | None = None
    message: str | None = None  # how it differs, or why its agreement proves nothing
    operator: str | None = None  # for an inner value, its layer's


@dataclass
class Verification:
    status: str = "skipped"
    reason: str | None = None
    max_error: float | None = None
    first_divergence: Problem | None = None
    tolerance: float | None = None
    cosine_similarity: float | None = None
    top1_agreement: float | None = None
    samples: int = 0
    cause: str | None = None  # of a failure: the step of the conversion that brought it
    outputs: list[Comparison] = field(default_factory=list)
    layers: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Compression:
    """What `--precision` or `--quantize` did. The error after it is the verification's."""

    bytes_before: int
    bytes_after: int = 0
    error_before: float | None = None
    error_after: float | None = None
    unchanged: list[str] = field(default_factory=list)  # large float weights that were left as they were


@dataclass
class ModelReport:
    inputs: list[TensorInfo] = field(default_factory=list)
    outputs: list[TensorInfo] = field(default_factory=list)
    nodes: int = 0
    verification: Verification = field(default_factory=Verification)
    compression: Compression | None = None


@dataclass
class Report(ModelReport):
    """With several models, `models` has each one's own figures."""

    status: str = "ok"
    source: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    opset: int | None = None
    models: dict[str, ModelReport] = field(default_factory=dict)
    constraints: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    error: str | None = None
    exit_status: int = 0
    seconds: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it."""
        entries = dataclasses.asdict(self)
        return {key: entries[key] for key in ("status", "source", "files", "opset")} | entries

    def add_model(self, name: str, model: ModelReport, *, several: bool) -> ModelReport:
        """Returns where that model's figures go from now on."""
        if several:
            return self.models.setdefault(name, model)
        vars(self).update(vars(model))
        return self

    def sum_up_models(self) -> None:
        """Several models have their nodes in all, and the worst of their verifications."""
        if self.models:
            self.nodes = sum(model.nodes for model in self.models.values())
            self.verification = max(
                (model.verification for model in self.models.values()),
                key=lambda result: (("passed", "skipped", "failed").index(result.status), result.max_error or 0),
            )

    def fail(self, error: ConversionError) -> None:
        self.status, self.error, self.exit_status = "failed", str(error), error.exit_status
        self.problems = list(error.problems) or [Problem("", "", error.message, error.hint)]
        if self.verification.status == "skipped" and not self.verification.reason:
            self.verification.reason = "the conversion failed"
        error.report = self


@contextlib.contextmanager
def reporting() -> Iterator[Report]:
    """Times what runs inside, and gives an error that leaves it the report so far."""
    report, start = Report(), time.perf_counter()
    try:
        with environment_errors():
            yield report
    except ConversionError as error:
        report.fail(error)
        raise
    finally:
        report.seconds = round(time.perf_counter() - start, 3)


@contextlib.contextmanager
def environment_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        hint = "free some space, or write elsewhere with -o" if full else "check the path and its permissions"
        raise SetupError(
            ": ".join(filter(None, [str(error.filename or ""), error.strerror or str(error)])), hint
        ) from error
    except MemoryError as error:
        raise SetupError(
            "out of memory", "use a machine with more, or leave out verification with --no-verify"
        ) from error
