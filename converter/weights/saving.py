"""Saves a model after moving its weights. An in-place edit leaves a valid model even if the process is killed."""

from __future__ import annotations

import contextlib
import functools
import glob
import itertools
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from converter.errors import UsageError
from converter.formats.onnx_file import aligned, stream
from converter.formats.onnx_writer import Location
from converter.system.locks import locked
from converter.system.publishing import Stage, check_targets, limit_access, replace, staging, sync
from converter.weights.model_file import Entry, ModelFile
from converter.weights.ownership import check_data_files

_INTERIM = ".moving-"


def save(
    model: ModelFile,
    output: Path | None,
    moving: Sequence[Entry],
    data: str,
    append: bool = False,
    limit: int | None = None,
) -> list[Path]:
    """Write the `moving` weights to `data`, and the graph. Returns the files written."""
    in_place = output is None or os.path.abspath(output) == os.path.abspath(model.path)
    target = model.path if output is None else output
    folder = target.parent
    if append and not (folder / data).is_file():
        raise UsageError(f"there is no {folder / data} to append to", "leave out --append to make it")
    if append and ((folder / data).is_symlink() or (folder / data).stat().st_nlink > 1):
        raise UsageError(
            f"{folder / data} is a link, so appending to it would change another file", "name a new file with --data"
        )
    elsewhere = folder.resolve() != model.path.parent.resolve()
    stays = {entry: entry.location for entry in model.entries if entry.location}
    start = (folder / data).stat().st_size if append else 0
    # Other weights must move too if the new graph cannot reach their file, or if that file will be overwritten.
    going = set(moving) | (set(stays) if elsewhere else set())
    while True:
        places = _allocate([entry for entry in model.entries if entry in going], data, start, limit)
        files = list({place.file: None for place in places.values()})
        fresh = [name for name in files if not (append and name == data)]
        overwritten = {entry for entry, old in stays.items() if in_place and old.file in fresh} - going
        if not overwritten:
            break
        going |= overwritten
    check_targets([target, *(folder / name for name in files)], [])
    check_targets(
        [folder / name for name in fresh] + [target] * (not in_place), [model.path] if in_place else model.source.files
    )
    in_use = {path.resolve() for path in model.source.files}

    with staging(folder, model.source.files) as stage, _appending(folder / data, start if append else None) as commit:
        for name in files:
            offsets = {entry.weight: place.offset for entry, place in places.items() if place.file == name}
            stream(stage.path(name) if name in fresh else folder / name, offsets)
        for entry, place in places.items():
            entry.location = place
        model.write_graph(stage.path(target.name))
        check = functools.partial(check_data_files, stage, target.name, fresh)
        commit()
        if in_place:
            _replace_in_place(model, stage, fresh, in_use, check)
        else:
            stage.publish([target.name], fresh, check)
    return [target, *(folder / name for name in files)]


def _allocate(entries: Sequence[Entry], data: str, start: int, limit: int | None) -> dict[Entry, Location]:
    """Assign files and offsets.

    At `limit` a new file starts (`data.1` and so on); a larger weight gets its own file.
    """
    places, number, end = {}, 0, start
    for entry in entries:
        offset = aligned(end, entry.weight.nbytes)
        if limit is not None and end and offset + entry.weight.nbytes > limit:
            number, offset = number + 1, 0
        places[entry], end = Location(f"{data}.{number}" if number else data, offset), offset + entry.weight.nbytes
    return places


@contextlib.contextmanager
def _appending(path: Path, size: int | None) -> Iterator[Callable[[], None]]:
    """On failure, truncate the file back to `size`, unless the yielded `commit` function has been called."""
    with contextlib.ExitStack() as undo:

        def commit() -> None:
            if size is not None:
                sync(path)
            undo.pop_all()

        if size is not None:
            undo.callback(os.truncate, path, size)
        yield commit


def _replace_in_place(
    model: ModelFile, stage: Stage, fresh: Sequence[str], in_use: set[Path], check: Callable[[], None]
) -> None:
    """Never overwrite a data file that the current graph reads.

    First switch the graph to a temporary copy of the new data.
    """
    folder, graph = stage.folder, model.path.name
    interim = {
        name: next(
            free for n in itertools.count() if (folder / (free := f"{name}{_INTERIM}{n}")).resolve() not in in_use
        )
        for name in fresh
        if (folder / name).resolve() in in_use
    }
    moves = [(name, name) for name in fresh if name not in interim]
    if interim:
        for name, other in interim.items():
            shutil.copyfile(stage.path(name), stage.path(other))
        for entry in model.entries:
            if entry.location and entry.location.file in interim:
                entry.location = entry.location._replace(file=interim[entry.location.file])
        model.write_graph(stage.path(graph + _INTERIM))
        moves += [*((other, other) for other in interim.values()), (graph + _INTERIM, graph)]
    moves += [*((name, name) for name in interim), (graph, graph)]
    for staged, name in moves:
        if name == graph:
            shutil.copymode(model.path, stage.path(staged))
        limit_access(stage.path(staged), folder / name, model.source.files)
        sync(stage.path(staged))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        check()
        for staged, name in moves:
            replace(stage.path(staged), folder / name)
            sync((folder / name).parent)
        still_read = {entry.location.file for entry in ModelFile(model.path).entries if entry.location}
        for name in fresh:
            for left in glob.glob(f"{glob.escape(name)}{_INTERIM}*", root_dir=folder):
                if left not in still_read:
                    os.unlink(folder / left)
