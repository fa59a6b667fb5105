"""Finds the installed frontends through their entry points, and the one that reads a source."""

from __future__ import annotations

import functools
import zipfile
from importlib.metadata import EntryPoint, entry_points

from converter.errors import SetupError, UnreadableModelError, UsageError, first_line, suggest
from converter.frontend.contract import Frontend
from converter.ir.rule_table import RuleTable
from converter.system.source import Source

_ARCHIVE_MAGIC = {
    b"\x1f\x8b\x08": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "rar",
}


# Each call reads a file of every installed package.
_all_entry_points = functools.cache(entry_points)


def installed(group: str) -> list[EntryPoint]:
    return list(_all_entry_points().select(group=group))


@functools.cache
def frontends() -> tuple[Frontend, ...]:
    """All installed frontends, sorted by framework, with each framework's main frontend first."""
    found = [_load(entry) for entry in installed("converter.frontends")]
    return tuple(sorted(found, key=lambda each: (each.framework, each.name != each.framework, each.name)))


def _load(entry: EntryPoint) -> Frontend:
    try:
        frontend: Frontend = entry.load()
    except (ImportError, AttributeError) as error:
        raise SetupError(
            f"the frontend {entry.module} does not load: {first_line(error)}",
            "reinstall the package that it comes from",
        ) from error
    return frontend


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
    wrapping = [frontend for frontend in frontends() if frontend.wraps_others and source.text is None]
    for frontend in (*chosen, *wrapping, *frontends()):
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
        is_url = "://" in source.name
        hint = "download it first, or name the URL in a manifest for `convert batch`" if is_url else "check the path"
        raise UnreadableModelError(f"{source.name} does not exist" + " as a file" * is_url, hint)
    if archive := _archive_format(source):
        raise UnreadableModelError(
            f"{source.name} is an archive ({archive}), and not a model in a format that we read",
            "unpack it, and name the model's file or folder",
        )
    if chosen:
        return chosen[0], None  # let that reader say what is wrong with the file
    raise UnreadableModelError(
        f"{source.name} is not a model in any format that we read, or it is damaged",
        "name its framework with --from, to see what that reader finds wrong",
    )


def _archive_format(source: Source) -> str | None:
    head = source.head()
    if head.startswith(b"PK\x03\x04") and zipfile.is_zipfile(source.name):
        return "zip"
    if head[257:262] == b"ustar":
        return "tar"
    return next((name for magic, name in _ARCHIVE_MAGIC.items() if head.startswith(magic)), None)
