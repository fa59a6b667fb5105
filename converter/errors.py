"""Every way a conversion can fail, each with its exit status."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx_ir import Model

    from converter.report import Report


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong, in the source model's own names."""

    name: str
    operator: str
    message: str
    hint: str | None = None


class ConversionError(Exception):
    """The base of all our errors: a cause, the next step to try, and the problems behind it."""

    exit_status = 1

    def __init__(self, message: str, hint: str | None = None, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.problems = tuple(problems)
        self.report: Report | None = None

    def __str__(self) -> str:
        lines = [self.message]
        alike: dict[tuple[str, str], list[Problem]] = {}
        for problem in self.problems:
            alike.setdefault((problem.operator, problem.message), []).append(problem)
        for first, *others in alike.values():
            where = f", {len(others) + 1} nodes, first at" if others else " at"
            lines.append(f"  {first.operator}{where} '{first.name}': {first.message}")
            if first.hint:
                lines.append(f"    try: {first.hint}")
        if self.hint:
            lines.append(f"  try: {self.hint}")
        return "\n".join(lines)


class UsageError(ConversionError):
    """Wrong use, or a flag that this model needs is missing."""

    exit_status = 2


class UnreadableModelError(ConversionError):
    """The model is missing, cut short, damaged or past a limit."""

    exit_status = 3


class UnsupportedModelError(ConversionError):
    """The model was read, and cannot be converted."""

    exit_status = 4
    partial: Model | None = None  # what could be lowered, for `inspect`


class VerificationError(ConversionError):
    """The converted model gives other answers than its source."""

    exit_status = 5


class SetupError(ConversionError):
    """The environment is at fault: a missing extra, a full disk, no permission."""

    exit_status = 6


class Refusal(UnsupportedModelError):
    """Raised by a rule for what it cannot honour. The message need not name the node."""


# What code meets when a file's parts contradict each other in a way that it does not check by name.
NONSENSE = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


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
    """What a library's exception says, short enough to quote."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:400]
