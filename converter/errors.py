"""Every way a conversion can fail, each with its exit status."""

from __future__ import annotations

import contextlib
import difflib
import errno
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from converter.report import Problem, Report

if TYPE_CHECKING:
    from onnx_ir import Model


class ConversionError(Exception):
    """The base of all our errors. It has a message, a hint on what to try next, and the problems of single nodes."""

    exit_status = 1

    def __init__(self, message: str, hint: str | None = None, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.problems = tuple(problems)
        self.report: Report | None = None

    def __str__(self) -> str:
        lines = [self.message]
        grouped: dict[tuple[str, str], list[Problem]] = {}
        for problem in self.problems:
            grouped.setdefault((problem.operator, problem.message), []).append(problem)
        for first, *others in grouped.values():
            where = f", {len(others) + 1} nodes, first at" if others else " at"
            lines.append(f"  {first.operator}{where} '{first.name}': {first.message}")
            if first.hint:
                lines.append(f"    try: {first.hint}")
        if self.hint:
            lines.append(f"  try: {self.hint}")
        return "\n".join(lines)

    def record_in(self, report: Report | None = None) -> Report:
        """Mark a report as failed with this error, and keep it as `self.report`. Defaults to the existing report."""
        report = self.report = report or self.report or Report()
        report.status, report.error, report.exit_status = "failed", str(self), self.exit_status
        report.problems = list(self.problems) or [Problem("", "", self.message, self.hint)]
        if report.verification.status == "skipped" and not report.verification.reason:
            report.verification.reason = "the conversion failed"
        return report


class UsageError(ConversionError):
    """An argument is wrong, or a flag that this model needs is missing."""

    exit_status = 2


class UnreadableModelError(ConversionError):
    """The model is missing, cut short, damaged or past a limit."""

    exit_status = 3


class UnsupportedModelError(ConversionError):
    """The model was read, but cannot be converted."""

    exit_status = 4
    partial: Model | None = None  # the part that could be converted, for `inspect`


class VerificationError(ConversionError):
    """The converted model's outputs differ from the source model's."""

    exit_status = 5


class SetupError(ConversionError):
    """The environment is at fault: a missing extra, a full disk, no permission."""

    exit_status = 6


class Refusal(UnsupportedModelError):
    """Raised by a rule for a node that it cannot convert exactly. The caller adds the node's name to the message."""


# A reader or a rule raises these if a value in the file is invalid: a stride of 0, an axis past the rank, a missing
# key. Any other exception is a bug in this package, and exits with 1.
BAD_VALUE_ERRORS = (ArithmeticError, LookupError, ValueError)


def damaged(path: object, why: str, hint: str = "download or save it again") -> UnreadableModelError:
    return UnreadableModelError(f"{path} is damaged or cut short: {why}", hint)


def missing_extra(extra: str, purpose: str) -> SetupError:
    return SetupError(
        f"{purpose} needs the '{extra}' extra, which is not installed or does not import",
        f"pip install '.[{extra}]' in a checkout of model-convert",
    )


def unexpected(error: Exception) -> ConversionError:
    message = f"a bug in convert: {type(error).__name__}: {first_line(error)}"
    return ConversionError(message, "run again with --debug, and report the traceback")


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint for a name that is not among the known ones."""
    names = list(known)
    if near := difflib.get_close_matches(name, names, n=3):
        return "did you mean " + " or ".join(f"'{candidate}'" for candidate in near) + "?"
    if not names:
        return "leave it out: there is none to choose from"
    return "use one of " + ", ".join(f"'{candidate}'" for candidate in names[:12]) + (", ..." * (len(names) > 12))


def first_line(error: BaseException) -> str:
    """The first line of an exception's message, short enough to quote."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:400]


@contextlib.contextmanager
def reporting() -> Iterator[Report]:
    """Yield a new report, and record the block's time in it. An error from the block gets the report attached."""
    report, start = Report(), time.perf_counter()
    try:
        with environment_errors():
            yield report
    except ConversionError as error:
        error.record_in(report)
        raise
    finally:
        report.seconds = round(time.perf_counter() - start, 3)


@contextlib.contextmanager
def environment_errors() -> Iterator[None]:
    """Turn a full disk, a missing permission or a lack of memory into a `SetupError`."""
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
            "out of memory", "use a machine with more memory, or skip verification with --no-verify"
        ) from error
