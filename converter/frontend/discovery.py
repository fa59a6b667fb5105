"""Finds the installed frontends through their entry points, and the one that reads a source."""

from __future__ import annotations

import functools
from importlib.metadata import entry_points

from converter.errors import UnreadableModelError, UsageError, suggest
from converter.frontend.contract import Frontend
from converter.ir.rule_table import RuleTable
from converter.system.source import Source


@functools.cache
def frontends() -> tuple[Frontend, ...]:
    """All installed frontends, sorted by framework, with each framework's main frontend first."""
    found = [entry.load() for entry in entry_points(group="converter.frontends")]
    return tuple(sorted(found, key=lambda each: (each.framework, each.name != each.framework, each.name)))


def frontends_of(framework: str) -> list[Frontend]:
    found = [frontend for frontend in frontends() if frontend.framework == framework.lower()]
    if not found:
        known = {frontend.framework: None for frontend in frontends()}
        raise UsageError(f"there is no framework '{framework}'", suggest(framework.lower(), known))
    return found


def rules_for(name: str) -> RuleTable:
    """The `@rule` decorator of a frontend, for plugins. A new rule replaces an older one."""
    # Loading a frontend's rules takes time, so look at the others only if none has this name.
    candidates = [frontend for frontend in frontends() if frontend.name == name and frontend.rule_tables()]
    tables = {table.name: table for frontend in candidates or frontends() for table in frontend.rule_tables()}
    if name not in tables:
        raise UsageError(f"there are no rules for '{name}'", suggest(name, tables))
    return tables[name]


def detect(source: Source, framework: str | None) -> tuple[Frontend, str | None]:
    """The frontend that reads this source, and the format if it was recognised. `framework` is what `--from` says."""
    chosen = frontends_of(framework) if framework else []
    for frontend in (*chosen, *frontends()):
        if (kind := frontend.recognise(source)) is None:
            continue
        if chosen and frontend not in chosen:
            raise UsageError(
                f"{source.name} is a model of {frontend.framework}, not of {chosen[0].framework}",
                f"use --from {frontend.framework}, or leave it out",
            )
        return frontend, kind
    if source.text is None:
        raise UsageError(f"cannot convert an object of type {source.name}", "pass a path, or a framework's model")
    if source.path is None:
        raise UnreadableModelError(f"{source.name} does not exist", "check the path")
    if chosen:
        return chosen[0], None  # let that reader say what is wrong with the file
    raise UnreadableModelError(
        f"{source.name} is not a model in any format that we read, or it is damaged",
        "name its framework with --from, to see what that reader finds wrong",
    )
