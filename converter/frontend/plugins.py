"""Rules that users add: `--plugin FILE.py`, and packages with a `converter.plugins` entry point."""

from __future__ import annotations

import contextlib
import functools
import runpy
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path

from converter.errors import ConversionError, SetupError, UsageError, first_line
from converter.frontend.discovery import frontends
from converter.options import SourceOptions
from converter.system.source import Source


@functools.cache
def load_installed() -> None:
    for entry in sorted(entry_points(group="converter.plugins"), key=lambda entry: entry.name):
        try:
            entry.load()
        except Exception as error:
            raise SetupError(
                f"the plugin '{entry.name}' does not load: {first_line(error)}", "fix or uninstall it"
            ) from error


@contextlib.contextmanager
def plugins_applied(source: Source, options: SourceOptions) -> Iterator[None]:
    """Add the rules of `--plugin` files for the length of the block, so that later conversions do not see them."""
    load_installed()
    tables = [table for frontend in frontends() for table in frontend.rule_tables()] if options.plugins else []
    before = [dict(table.rules) for table in tables]
    try:
        for path in map(Path, options.plugins):
            _run(path)
            source.named(path, may_be_empty=True)
        yield
    finally:
        for table, rules in zip(tables, before, strict=True):
            table.rules = rules


def _run(path: Path) -> None:
    if not path.is_file():
        raise UsageError(f"the plugin {path} does not exist", "check the path")
    try:
        runpy.run_path(str(path), run_name="convert_plugin")
    except ConversionError:
        raise
    except Exception as error:
        raise UsageError(
            f"the plugin {path} raised {type(error).__name__}: {first_line(error)}", "--debug shows the traceback"
        ) from error
