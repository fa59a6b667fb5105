"""Turns the declared options into flags, and the flags' text back into option values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from converter.errors import UsageError
from converter.options import OPTIONS, Option, OptionGroup


def of_groups(*groups: type[OptionGroup]) -> list[str]:
    return [name for name, option in OPTIONS.items() if option.group in groups]


def parsed(option: Option, given: Any) -> Any:
    """A flag's value as `Options` takes it: repeated NAME=VALUE flags become a mapping."""
    if option.container is not Mapping or given is None:
        return given
    hint = f"write {option.metavar}" + (", with a string in double quotes" if option.name == "args" else "")
    values = {}
    for text in given:
        name, equals, value = text.rpartition("=") if option.per_input else text.partition("=")
        if not option.per_input and not (equals and name):
            raise UsageError(f"{option.flag} {text} has no name", hint)
        if name.strip() in values:
            raise UsageError(f"{option.flag} is given twice for '{name}'", "give it once")
        try:
            values[name.strip()] = option.parse(value)
        except ValueError as error:
            raise UsageError(f"{option.flag} cannot read '{value}'", hint) from error
    return values
