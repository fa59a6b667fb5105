"""Every way a conversion can fail, each with its exit status."""

from __future__ import annotations

import contextlib
import difflib
import errno
import re
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from converter.report import Problem, Report
from converter.report.redaction import redacted

if TYPE_CHECKING:
    from onnx_ir import Model


class ConversionError(Exception):
    """The base of all our errors. It has a message, a hint on what to try next, and the problems of single nodes."""

    exit_status = 1

    def __init__(self, message: str, hint: str | None = None, problems: Sequence[Problem] = ()) -> None:
        message, hint = redacted(message), hint and redacted(hint)  # either may quote a URL with a password
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.problems = tuple(problems)
        self.report: Report | None = None

    def __str__(self) -> str:
        # A name from a model may hold a line break. Only an indented line of text may continue the message.
        message, lines = re.sub(r"\n(?!  +[^\s:])", r"\\n", self.message), []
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
        return "\n".join([message, *map(one_line, lines)])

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


class InternalError(ConversionError):
    """A bug in this package. The exception that it raised is the `__cause__`."""


class PluginError(ConversionError):
    """A plugin's rule or delegate raised an exception, which is the `__cause__`."""


class RuleCrash(Problem):
    """A rule raised one of `BAD_VALUE_ERRORS`. Either the node is invalid, or the rule has a bug."""


REPORT_BUG = "run again with --debug, and report the traceback"
OWN_PACKAGES = ("converter", "converter_frontends")

# A reader or a rule raises these if a value in a file is invalid: a stride of 0, an axis past the rank, a missing key.
# A bug can raise them too, so the message must allow for both. Any other exception is a bug, and exits with 1.
BAD_VALUE_ERRORS = (ArithmeticError, LookupError, ValueError)


def damaged(path: object, why: str, hint: str | None = None) -> UnreadableModelError:
    hint = hint or "download or save it again; if its framework loads it, report this as a bug"
    return UnreadableModelError(f"{path} is damaged or cut short: {why}", hint)


def missing_extra(extra: str, purpose: str) -> SetupError:
    message = f"{purpose} needs the '{extra}' extra, which is not installed or does not import"
    return SetupError(message, how_to_install(extra))


def how_to_install(extra: str) -> str:
    from importlib.metadata import distributions

    # These extras bring torchvision. Unless torch is pinned, pip takes the newest one, and replaces torch to match it.
    kept = distributions(name="torch") if extra in ("transformers", "diffusers") else ()
    pin = next((f" torch=={torch.version}" for torch in kept), "")
    return f"pip install '.[{extra}]'{pin} in a checkout of model-convert"


def unexpected(error: Exception) -> ConversionError:
    return InternalError(f"a bug in convert: {type(error).__name__}: {first_line(error)}", REPORT_BUG)


def is_ours(module: str) -> bool:
    return module.partition(".")[0] in OWN_PACKAGES


@contextlib.contextmanager
def plugin_errors(
    module: str,
    name: str | None = None,
    kind: type[ConversionError] = PluginError,
    hint: str = "fix the plugin; --debug shows the traceback",
) -> Iterator[None]:
    """Blame an exception on the plugin whose module has this name, and give the plugin's last line in the traceback.

    Without `name`, the plugin is named by its file, and an exception that never passed through it is left alone.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, ConversionError | MemoryError) or is_ours(type(error).__module__):
            raise
        places: list[tuple[str | None, int | None]] = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__") == module
        ]
        if not places and name is None:
            raise
        if not places and isinstance(error, SyntaxError):
            places = [(error.filename, error.lineno)]
        name, where = name or places[-1][0], " at {}:{}".format(*places[-1]) if places else ""
        raise kind(f"the plugin {name} raised {type(error).__name__}{where}: {first_line(error)}", hint) from error


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint for a name that is not among the known ones."""
    names = list(known)
    if near := difflib.get_close_matches(name, names, n=3):
        return "did you mean " + " or ".join(f"'{candidate}'" for candidate in near) + "?"
    if not names:
        return "leave it out: there is none to choose from"
    return "use one of " + ", ".join(f"'{candidate}'" for candidate in names[:12]) + (", ..." * (len(names) > 12))


def one_line(text: str) -> str:
    return text.replace("\n", "\\n")


def first_line(error: BaseException) -> str:
    """The first line of an exception's message, short enough to quote."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:400]


@contextlib.contextmanager
def reporting() -> Iterator[Report]:
    """Yield a new report, and record the block's time in it. An error from the block gets the report attached."""
    report, start = Report(), time.perf_counter()
    try:
        with as_conversion_errors():
            yield report
    except ConversionError as error:
        error.record_in(report)
        raise
    finally:
        report.seconds = round(time.perf_counter() - start, 3)


@contextlib.contextmanager
def as_conversion_errors() -> Iterator[None]:
    """Let only a `ConversionError` out. An exception that neither the input nor the environment explains is a bug."""
    try:
        with environment_errors():
            yield
    except ConversionError:
        raise
    except Exception as error:
        raise unexpected(error) from error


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
