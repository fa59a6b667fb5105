"""Checks the files of all jobs against each other, so that no job writes a file that another one writes or reads."""

from __future__ import annotations

import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from converter.jobs.job import Job

# Only results have these suffixes, so such a file may be written into a model's folder without changing the model.
_RESULT_SUFFIXES = (".onnx", ".cir", ".data", ".onnx_data", ".html", ".xml", ".md", ".npz")
_IGNORES_CASE = sys.platform in ("darwin", "win32")
_SAMPLE_OPTIONS = ("sample", "calibration", "expect")


class Use(NamedTuple):
    """A path that a job or the command itself uses."""

    job: str | None
    key: str  # the manifest's key or the command's flag that names the path
    path: Path
    how: Literal["reads", "writes", "fills"]  # a job fills a folder if it may write any file there

    @property
    def user(self) -> str:
        return self.key if self.job is None else f"'{self.job}'"


class Overlap(NamedTuple):
    writer: Use
    other: Use

    def describe(self, folder: Path) -> tuple[str, str]:
        """What the writer does wrong, and a hint. Paths are shown relative to `folder`."""
        path, other_path = (x.path.relative_to(folder) if x.path.is_relative_to(folder) else x.path for x in self)
        if self.other.how != "reads":
            clash = "does" if path == other_path else f"writes {other_path}"
            why = "" if path == other_path else _why(self.writer.path, self.other.path)
            return f"writes {path}, as {self.other.user} {clash}{why}", f"give it its own {self.writer.key.strip('-')}"
        reader = self.other.key if self.other.job is None else f"the {self.other.key} of {self.other.user}"
        clash = f"which is {reader}"
        if path != other_path:
            clash = f"which would change {other_path}, {reader}{_why(self.writer.path, self.other.path)}"
        return f"writes {path}, {clash}", "write it elsewhere; to convert another job's result, use a second manifest"


def _why(path: Path, other: Path) -> str:
    real, other_real = Path(os.path.realpath(path)), Path(os.path.realpath(other))
    if real == other_real:
        return " (they are the same file)"
    if _folded(real) == _folded(other_real):
        return " (macOS and Windows take these names for one file)"
    return ""


def uses_of(job: Job) -> Iterator[Use]:
    declared = (("depends_on", path) for path in job.declared_paths())
    for key, name in (*job.inputs(), *declared):
        yield Use(job.name, key, job.folder / name, "reads")
        if key == "model" and os.path.isfile(data := job.folder / f"{name}.data"):
            yield Use(job.name, "weights", data, "reads")
    yield from _model_files(job)
    for key in ("report", "save_expect"):
        if key in job.options:
            yield Use(job.name, key, job.folder / job.options[key], "writes")


def _model_files(job: Job) -> Iterator[Use]:
    """The files that `pipeline/output_paths` will choose, as far as they are known without reading the model."""
    output, options, source = job.folder / job.output, job.options, job.folder / job.model
    to_ir = options.get("to", "ir" if job.output.endswith(".cir") else "onnx") == "ir"
    is_folder = job.output.endswith(("/", os.sep)) or os.path.isdir(output)
    is_hub = job.is_on_hub or (os.path.isfile(source / "config.json") and not os.path.exists(source / "metadata.json"))
    # A .cir file may or may not hold a Hugging Face model, so both layouts count for it.
    if not to_ir and (is_hub or job.stem_and_suffix[1] == ".cir") and (is_folder or output.suffix != ".onnx"):
        if is_hub or is_folder:
            yield Use(job.name, "output", output / "onnx", "fills")
            yield Use(job.name, "output", output / "config.json", "writes")
        if is_hub:
            return
    if is_folder:
        output /= job.stem_and_suffix[0] + (".cir" if to_ir else ".onnx")
    yield Use(job.name, "output", output, "writes")
    if not to_ir and not options.get("inline_weights"):
        data = output.parent / options.get("data", f"{output.name}.data")
        yield Use(job.name, "data" if "data" in options else "output", data, "writes")


def written_files(uses: Iterable[Use]) -> list[str]:
    """The real paths of the files that are written."""
    return sorted({os.path.realpath(use.path) for use in uses if use.how == "writes"})


def find_overlaps(uses: Sequence[Use]) -> list[Overlap]:
    """At most one overlap for each writer and each other job, since a graph's clash repeats for its data file."""
    readers: dict[object, Use] = {}
    source_folders: dict[Path, list[Use]] = {}
    for use in (use for use in uses if use.how == "reads"):
        readers |= dict.fromkeys((*_places(use.path), *_inode(use.path)), use)
        if use.key != "depends_on" and os.path.isdir(use.path):
            source_folders.setdefault(_folded(Path(os.path.realpath(use.path))), []).append(use)

    writers: dict[Path, Use] = {}
    writers_below: dict[Path, Use] = {}  # for each folder, a writer of something in it
    found: dict[tuple[str, str], Overlap] = {}
    for use in (use for use in uses if use.how != "reads"):
        places = _places(use.path)
        others = [readers.get(inode) for inode in _inode(use.path)]
        for place in places:
            others += [readers.get(place), writers_below.get(place), *map(writers.get, (place, *place.parents))]
            others += [folder for folder in source_folders.get(place.parent, ()) if _is_read_by(use, folder)]
        for other in filter(None, others):
            found.setdefault((use.user, other.user), Overlap(use, other))
        for place in places:
            writers.setdefault(place, use)
            writers_below |= dict.fromkeys(place.parents, use)
    return list(found.values())


def _is_read_by(written: Use, folder: Use) -> bool:
    """Whether a job that reads this folder would take a new file in it as input."""
    suffix = written.path.suffix.lower()
    return written.how == "writes" and (
        suffix == ".npz" if folder.key in _SAMPLE_OPTIONS else suffix not in _RESULT_SUFFIXES
    )


def _places(path: Path) -> list[Path]:
    """Where the path is, and where it leads if it is a link."""
    itself = Path(os.path.realpath(path.parent), path.name)
    return list({_folded(place): None for place in (itself, Path(os.path.realpath(path)))})


def _folded(path: Path) -> Path:
    """The same path for all the names of one file, which may differ in letter case and in the encoding of accents."""
    return Path(unicodedata.normalize("NFC", str(path)).casefold()) if _IGNORES_CASE else path


def _inode(path: Path) -> list[tuple[int, int]]:
    """What the hard links of an existing file share."""
    return [(status.st_dev, status.st_ino) for status in map(os.stat, filter(os.path.isfile, [path]))]
