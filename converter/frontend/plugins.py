"""Rules that users add: `--plugin FILE.py`, and packages with a `converter.plugins` entry point."""

from __future__ import annotations

import contextlib
import functools
import os
import runpy
from collections.abc import Iterator
from pathlib import Path

from converter.errors import SetupError, UsageError, plugin_errors
from converter.frontend.discovery import frontends, installed
from converter.options import SourceOptions
from converter.system.guest import running_user_code
from converter.system.source import Source

_MODULE_NAME = "convert_plugin"


@functools.cache
def load_installed() -> None:
    for entry in sorted(installed("converter.plugins"), key=lambda entry: entry.name):
        with plugin_errors(entry.module, f"'{entry.name}'", SetupError, "fix or uninstall it"):
            entry.load()


@contextlib.contextmanager
def plugins_applied(source: Source, options: SourceOptions) -> Iterator[None]:
    """Add the rules of `--plugin` files for the length of the block. No other conversion sees them."""
    load_installed()
    if not options.plugins:
        yield
        return
    tables = [table for frontend in frontends() for table in frontend.rule_tables()]
    with running_user_code(), contextlib.ExitStack() as restore:
        for table in tables:
            restore.callback(setattr, table, "rules", dict(table.rules))
        for path in map(Path, options.plugins):
            _run(path)
            source.named(path, may_be_empty=True)
        yield


def _run(path: Path) -> None:
    if not path.is_file():
        raise UsageError(f"the plugin {path} does not exist", "check the path")
    # Return to the current folder at once, since the model's path may be relative.
    with plugin_errors(_MODULE_NAME, str(path), UsageError), contextlib.chdir(os.curdir):
        runpy.run_path(str(path), run_name=_MODULE_NAME)
