"""The `convert` command. Each subcommand is a file that parses, calls the library, and prints."""

from __future__ import annotations

import gc
import io
import json
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from converter.cli import batch, convert, doctor, inspect, operators, run, verify, weights
from converter.cli.console import print_error
from converter.cli.short_help import short_help
from converter.errors import UsageError

_DEFAULT = "MODEL"


class _ConvertByDefault(TyperGroup):
    """Converts if no subcommand is given. Its help shows both the conversion options and the subcommands."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {*self.commands, *(flag for parameter in self.get_params(ctx) for flag in parameter.opts)}
        return super().parse_args(ctx, [_DEFAULT, *args] if args and args[0] not in own else args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        typer.echo(short_help(name for name in self.commands if name != _DEFAULT))

    def print_whole_help(self, ctx: Any) -> None:
        default = self.commands[_DEFAULT]
        whole = TyperGroup(
            name=self.name,
            commands=dict(self.commands),
            params=[*default.params, *self.params],
            help=default.help,
            subcommand_metavar="| COMMAND ...",
            rich_markup_mode=self.rich_markup_mode,
        )
        typer.echo(whole.get_help(typer.Context(whole, info_name=ctx.info_name)))


app = typer.Typer(cls=_ConvertByDefault, no_args_is_help=True, pretty_exceptions_enable=False)
app.command(_DEFAULT, hidden=True)(convert.command)
app.command("inspect")(inspect.command)
app.command("operators")(operators.command)
app.command("verify")(verify.command)
app.add_typer(weights.app, name="weights")
app.command("run")(run.command)
app.command("runtimes")(run.runtimes)
app.command("batch")(batch.command)
app.command("doctor")(doctor.command)


def _whole_help(ctx: typer.Context, asked: bool) -> None:
    if asked:
        assert isinstance(ctx.command, _ConvertByDefault)
        ctx.command.print_whole_help(ctx)
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", help="Show the version.", callback=lambda on: _version(on)),
    help_all: bool = typer.Option(False, "--help-all", help="Explain every option.", callback=_whole_help),
) -> None:
    pass


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("model-convert", version("model-convert"))
        raise typer.Exit


def main() -> None:
    # Collect garbage rarely: a graph is many long-lived objects, and scanning them again and again frees nothing.
    gc.set_threshold(1_000_000, 30, 30)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model's names may not fit the terminal's encoding
    try:
        # On Windows, typer would replace a pattern such as `--keep-fp32 "model*"` with the files that match it.
        status = app(standalone_mode=False, windows_expand_args=False)
    except typer.TyperException as parse_error:
        error = UsageError(parse_error.format_message(), "convert --help")
        if error.message:  # empty if there were no arguments; the help has then been shown
            print_error(error)
        if "--json" in sys.argv:
            print(json.dumps(error.record_in().to_dict()))
        status = error.exit_status
    gc.freeze()  # skips the collection at exit
    sys.exit(status)
