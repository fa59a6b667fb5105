"""`convert inspect MODEL`"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from converter.cli import flags
from converter.cli.console import print_table, say, showing
from converter.cli.convert import Model, interface_rows
from converter.cli.running import Outcome, command_with
from converter.errors import UnsupportedModelError
from converter.options import SourceOptions
from converter.report import ModelReport
from converter.report.text import size_text

if TYPE_CHECKING:
    from converter.pipeline.inspect import Inspection


@command_with(*flags.of_groups(SourceOptions), "target")
def command(
    model: Model,
    graph: Annotated[
        bool, typer.Option("--graph", help="Also print the translated graph, with each node's source layer.")
    ] = False,
    **options: Any,
) -> Outcome:
    """Show a model's inputs, outputs, operators and weights, and what cannot be converted."""
    from converter.api import inspect

    with showing("reading"):
        found = inspect(model, graph=graph, **options)

    def show() -> None:
        print_table(_summary(found))
        if found.problems:
            say("\n" + str(UnsupportedModelError("cannot be converted:", None, found.problems)))
        if target := found.target:
            for title, problems in (("refused by", target.refused), ("left to the CPU by", target.on_cpu)):
                if problems:
                    say("\n" + str(UnsupportedModelError(f"{title} {target.runtime}:", None, problems)))
        if found.graph:
            say("\n" + found.graph)

    return Outcome(found.to_dict(), show)


def _summary(found: Inspection) -> Iterator[tuple[str, str]]:
    yield "format", f"{found.source['framework']}, {found.source['format']}"
    if len(found.models) > 1:
        yield "models", ", ".join(found.models)
    yield from interface_rows(ModelReport(found.inputs, found.outputs))
    yield from (("needs", constraint) for constraint in found.constraints)
    if target := found.target:
        counts = {"refused": len(target.refused), "on the CPU": len(target.on_cpu)}
        verdict = ", ".join(f"{count} {what}" for what, count in counts.items() if count) or "every layer fits"
        yield "target", f"{target.runtime}: {verdict}"
        yield from (("note", note) for note in target.notes)
    yield "weights", f"{found.parameters:,} parameters, {size_text(found.bytes)}"
    yield from (("", f"{size_text(size)} in {file}") for file, size in found.weight_files.items())
    width = len(str(max(found.operators.values(), default=0)))
    for index, (operator, count) in enumerate(found.operators.items()):
        yield "" if index else "operators", f"{count:>{width}} {operator}"
