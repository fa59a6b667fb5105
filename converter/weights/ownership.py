"""Which existing data files a run may replace: those of the graph that it replaces, if no other model reads them."""

from __future__ import annotations

import filecmp
from collections.abc import Iterable
from pathlib import Path

from converter.errors import UnreadableModelError, UsageError
from converter.formats.onnx_reader import parse_in_place
from converter.system.publishing import Stage
from converter.weights.model_file import data_locations

_SEARCHED_BYTES = 16 << 20


def check_data_files(stage: Stage, graph: str, names: Iterable[str]) -> None:
    """Refuse staged data files that would change a file that is not this graph's own."""
    for name in names:
        data = stage.folder / name
        why = why_not_replaceable(stage.folder / graph, data)
        if why and not filecmp.cmp(stage.path(name), data, shallow=False):
            raise UsageError(
                f"{data} would be replaced, but {why}", "name another data file with --data, or write to another folder"
            )


def why_not_replaceable(graph: Path, data: Path) -> str | None:
    if not data.exists():
        return None
    # A graph names its data files relative to its own folder, and cannot reach above it.
    folders = [folder for folder in data.parents if folder.is_relative_to(graph.parent)]
    itself = graph.parent.resolve() / graph.name  # if the graph is a link, what it points to is another model
    for other in sorted(file for folder in folders for file in folder.glob("*.[oO][nN][nN][xX]")):
        if other.resolve() != itself and _reads(other, data):
            return f"it holds the weights of {other.name}"
    # A file that is named after the graph is its own even if the graph is gone, as it may be after a kill.
    if data.name.startswith((f"{graph.name}.data", f"{graph.name}_data")) or _reads(graph, data):
        return None
    return f"it is not a data file of {graph.name}"


def _reads(graph: Path, data: Path) -> bool:
    try:
        if not graph.is_file():
            return False
        # Searching for the name is much faster than parsing, and rules out most graphs.
        if graph.stat().st_size < _SEARCHED_BYTES and data.name.encode(errors="replace") not in graph.read_bytes():
            return False
        locations = data_locations(parse_in_place(graph))
        return any((graph.parent / location).resolve() == data.resolve() for location in locations)
    except (UnreadableModelError, OSError, ValueError):  # it is not a model that we can read
        return False
