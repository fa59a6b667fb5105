"""What a frontend must offer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from converter.errors import UsageError
from converter.ir.rule_table import RuleTable
from converter.options import OPTIONS, SourceOptions, flag
from converter.system.source import Source

if TYPE_CHECKING:
    from converter.ir.program import Program


@dataclass(frozen=True)
class Format:
    """One kind of source that a frontend reads."""

    description: str  # for messages, such as "a SavedModel"
    options: Sequence[str] = ()  # which of the `per_format` options it accepts
    hint: str = "leave it out"  # shown if the user gives another `per_format` option

    def check(self, options: SourceOptions) -> None:
        """Refuse an option that this format would ignore."""
        for name in options.given(name for name, option in OPTIONS.items() if option.per_format):
            if name not in self.options:
                raise UsageError(f"{flag(name)} does not apply to {self.description}", self.hint)


@dataclass(frozen=True)
class Frontend:
    """Reads one family of formats. Its package exports one, and imports its readers and rules only when called."""

    name: str
    framework: str  # what `--from` and the report call it; several frontends may share one
    formats: Mapping[str, Format]
    # Returns a key of `formats`, or `None` if the source is not this frontend's.
    recognise: Callable[[Source], str | None]
    load: Callable[[Source, SourceOptions], Program]
    rule_tables: Callable[[], Sequence[RuleTable]] = tuple
    # Its live objects may also be another framework's, as a Keras model may be a torch module. It is asked first.
    wraps_others: bool = False
