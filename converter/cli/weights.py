"""`convert weights list|externalize|inline`"""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from converter.cli.console import print_table, showing
from converter.cli.running import Outcome, command_with
from converter.report.text import size_text

app = typer.Typer(help="List an ONNX file's weights, or move them out or in.", no_args_is_help=True)

Model = Annotated[str, typer.Argument(metavar="MODEL", help="An ONNX file.")]
Output = Annotated[str | None, typer.Option("-o", "--output", metavar="OUT", help="Default: edit MODEL in place.")]


@app.command("list")
@command_with()
def list_command(model: Model) -> Outcome:
    """List the weights, and where they are stored."""
    from converter.weights import list_weights

    weights = list_weights(model)
    rows = [
        (w.name, f"{w.type}{w.shape}", size_text(w.bytes), f"{w.location} at {w.offset}" if w.location else "inline")
        for w in weights
    ]
    total = ("total", "", size_text(sum(weight.bytes for weight in weights)), "")
    return Outcome({"weights": list(map(dataclasses.asdict, weights))}, lambda: print_table([*rows, total]))


@app.command()
@command_with()
def externalize(
    model: Model,
    output: Output = None,
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="The data file, beside the model. Default: OUT.data.")
    ] = None,
    tensor: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Move this weight. Default: all of 1 KiB or more.")
    ] = None,
    append: Annotated[bool, typer.Option("--append", help="Add to an existing data file.")] = False,
    update: Annotated[bool, typer.Option("--update", help="Also move weights that are already external.")] = False,
    max_file_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Start a new data file at this size.")
    ] = None,
) -> Outcome:
    """Move weights to a data file."""
    from converter import weights

    with showing("writing"):
        files = weights.externalize(
            model, output, data=data, tensors=tensor, append=append, update=update, max_file_size=max_file_size
        )
    return _written(files)


@app.command()
@command_with()
def inline(model: Model, output: Output = None) -> Outcome:
    """Put all weights into the model's own file."""
    from converter import weights

    with showing("writing"):
        return _written(weights.inline(model, output))


def _written(files: list[Path]) -> Outcome:
    rows = [("wrote", f"{file} ({size_text(file.stat().st_size)})") for file in files]
    return Outcome({"status": "ok", "files": list(map(str, files))}, lambda: print_table(rows))
