"""`convert operators`"""

from __future__ import annotations

from typing import Annotated

import typer

from converter.cli.console import print_table
from converter.cli.running import Outcome, command_with


@command_with()
def command(
    framework: Annotated[
        str | None, typer.Option("--from", metavar="FRAMEWORK", help="List only this framework's operators.")
    ] = None,
) -> Outcome:
    """List the operators and layers that have a rule."""
    from converter.pipeline.inspect import supported_operators

    tables = supported_operators(framework)
    return Outcome({"operators": tables}, lambda: print_table((name, op) for name in tables for op in tables[name]))
