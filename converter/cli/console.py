"""Terminal output. Names from a model are printed as plain text, with no markup or control characters."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

import typer

from converter.errors import ConversionError, one_line
from converter.report.text import printable


def say(text: str = "", *, error: bool = False) -> None:
    typer.echo(printable(text), err=error)


def print_error(error: ConversionError) -> None:
    typer.echo(typer.style("error: ", fg="red", bold=True) + printable(str(error)), err=True)


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. The last cell of each row is not padded, so it may be long."""
    cells = [[one_line(printable(str(cell))) for cell in row] for row in rows]
    widths = [max(len(row[i]) for row in cells if i < len(row) - 1) for i in range(max(map(len, cells), default=1) - 1)]
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row[:-1], widths, strict=False)]
        colour = {"passed": "green", "verified": "green", "ok": "green", "failed": "red", "unverified": "yellow"}
        typer.echo("  ".join([*(typer.style(c, fg=colour.get(c.strip())) for c in padded), *row[-1:]]).rstrip())


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function that takes a step's name, the amount done and the total (0 if unknown). Needs a terminal."""
    if not sys.stderr.isatty():
        yield lambda step, done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        tasks = {"": bar.add_task("", total=None)}

        def show(step: str, done: int, total: int) -> None:
            if step not in tasks:
                bar.remove_task(tasks.popitem()[1])
                tasks[step] = bar.add_task(one_line(printable(step)), total=total or None)
            bar.update(tasks[step], completed=done)

        yield show


@contextlib.contextmanager
def showing(step: str) -> Iterator[None]:
    """On a terminal, show this step and the time that it has taken while the block runs."""
    with progress_bar() as progress:
        progress(step, 0, 0)
        yield
