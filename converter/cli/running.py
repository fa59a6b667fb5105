"""What all commands share: their flags, `--json`, `--debug`, and turning errors into exit statuses."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import typer

from converter.cli import flags
from converter.cli.console import print_error, say
from converter.errors import ConversionError, environment_errors, unexpected
from converter.options import OPTIONS, Option
from converter.report.redaction import redacted

_INTERRUPTED = 130


class Outcome(NamedTuple):
    data: Mapping[str, Any]  # what --json prints
    show: Callable[[], None]  # prints it for people
    status: int = 0


def _option(name: str, kind: Any, spelling: str, default: Any = None, **settings: Any) -> inspect.Parameter:
    annotation = Annotated[kind, typer.Option(spelling, show_default=False, **settings)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _flag_for(option: Option) -> inspect.Parameter:
    shown = {"metavar": option.metavar or "|".join(option.choices) or None, "rich_help_panel": option.group.title}
    kind: Any = list[str] if option.container else option.scalar_type
    return _option(option.name, kind | None, option.flag, help=option.help, **shown)


def command_with(*names: str) -> Callable[[Callable[..., Outcome]], Callable[..., None]]:
    """Turn a function that returns an `Outcome` into a command. The named options become flags and `**options`."""

    def decorate(function: Callable[..., Outcome]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(as_json: bool, debug: bool, **given: Any) -> None:
            try:
                with _stdout_to_stderr(), environment_errors():
                    given |= {name: flags.parsed(OPTIONS[name], given[name]) for name in names}
                    outcome = function(**given)
            except KeyboardInterrupt:
                raise typer.Exit(_INTERRUPTED) from None
            except Exception as error:
                if debug:
                    say(redacted(traceback.format_exc().rstrip()), error=True)
                outcome = _failure(error)
            if as_json:
                print(json.dumps(outcome.data))
            else:
                outcome.show()
            raise typer.Exit(outcome.status)

        own = [p for p in inspect.signature(function, eval_str=True).parameters.values() if p.kind != p.VAR_KEYWORD]
        parameters = [
            *own,
            *(_flag_for(OPTIONS[name]) for name in names),
            _option("as_json", bool, "--json", False, help="Print the result as JSON, and nothing else."),
            _option("debug", bool, "--debug", False, help="Show tracebacks."),
        ]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _failure(error: Exception) -> Outcome:
    if not isinstance(error, ConversionError):
        error = unexpected(error)
    print_error(error)
    return Outcome(error.record_in().to_dict(), lambda: None, error.exit_status)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Whatever a model's code or a native library prints must not mix with the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
