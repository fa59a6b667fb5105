"""Facts about files and variables, which the cache can check again without running a job.

A fact is named `KIND:SUBJECT`, and its value is a checksum of the subject's state:

- `path:` a file, or all the files in a folder. A path that does not exist has a state too.
- `glob:` all that a pattern matches.
- `namesakes:` the names of the files beside a model that share its stem, such as a checkpoint's index.
- `caffe:` the files beside a Caffe model among which its reader looks for the weights or the prototxt.
- `is-folder:` whether an output is an existing folder, which changes the names of the files that are written.
- `variable:` an environment variable.
"""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from converter.jobs.checksums import digest, text_digest
from converter.jobs.job import Job

Facts = Mapping[str, str]

CACHE_ENTRY = re.compile("[0-9a-f]{32}-[0-9a-f]{32}")


class Observer:
    """Finds the present value of a job's facts. `describe` gives the state of one file; by default, its content."""

    def __init__(self, job: Job, describe: Callable[[Path], object] = digest) -> None:
        self._folder, self._describe = job.folder, describe
        self._batch_outputs = set(job.batch_outputs)

    def observe(self, fact: str) -> str:
        kind, _, subject = fact.partition(":")
        return text_digest(json.dumps(self._state(kind, subject)))

    def _state(self, kind: str, subject: str) -> object:
        path = self._folder / subject
        match kind:
            case "path":
                return self._content(path)
            case "glob":
                return [(name, state) for name in self._matches(subject) if (state := self._match_state(name))]
            case "namesakes":
                stem = path.name.partition(".")[0]
                return [other.name for other in self._beside(path) if other.name.startswith(f"{stem}.")]
            case "caffe":
                return list(self._caffe_candidates(path))
            case "is-folder":
                return os.path.isdir(path)
            case _:
                return os.environ.get(subject)

    def _content(self, path: Path) -> object:
        if not os.path.isdir(path):
            return self._file_state(path)
        # An output may be named after the folder that a link leads to.
        return os.path.basename(os.path.realpath(path)) if path.is_symlink() else "", list(self._files_under(path))

    def _file_state(self, path: Path) -> object:
        try:
            return self._describe(path)
        except OSError as error:
            return f"unreadable: {error.errno}"

    def _files_under(self, top: Path) -> Iterator[tuple[str, object]]:
        """The name and state of each file and empty folder. Links are followed, but no folder is entered twice."""
        entered: dict[str, str] = {}
        for parent, folders, files in os.walk(top, followlinks=True):
            place = Path(parent).relative_to(top)
            if (first := entered.setdefault(os.path.realpath(parent), place.as_posix())) != place.as_posix():
                folders.clear()
                yield place.as_posix(), f"the same as {first}"
                continue
            if not folders and not files:
                yield place.as_posix(), "empty"
            folders[:] = sorted(name for name in folders if name[0] != "." and not _is_generated(name))
            for file in self._without_outputs(Path(parent, name) for name in sorted(files)):
                yield (place / file.name).as_posix(), self._file_state(file)

    def _matches(self, pattern: str) -> list[str]:
        names = glob.glob(pattern, root_dir=self._folder, recursive=True)
        return sorted(name for name in names if not any(map(_is_generated, Path(name).parts)))

    def _match_state(self, name: str) -> object:
        path = self._folder / name
        if os.path.isdir(path):
            return list(self._files_under(path))
        return [self._file_state(file) for file in self._without_outputs([path])]

    def _caffe_candidates(self, model: Path) -> Iterator[tuple[str, object]]:
        for other in self._beside(model):
            if other.name.lower().endswith((".caffemodel", ".caffemodel.h5")):
                yield other.name, None
            elif other.suffix.lower() == ".prototxt" and model.suffix != ".prototxt":
                yield other.name, self._file_state(other)  # only its content tells a net from a solver

    def _beside(self, path: Path) -> Iterator[Path]:
        # If the folder is missing or cannot be listed, `os.walk` yields nothing.
        _, _, files = next(os.walk(path.parent), ("", [], []))
        return self._without_outputs(path.parent / name for name in sorted(files))

    def _without_outputs(self, files: Iterable[Path]) -> Iterator[Path]:
        """Leave out what the batch writes: a fresh checkout lacks these files, and must still find its results."""
        names = {os.path.basename(output) for output in self._batch_outputs}
        return (file for file in files if file.name not in names or os.path.realpath(file) not in self._batch_outputs)


def _is_generated(folder_name: str) -> bool:
    return folder_name == "__pycache__" or bool(CACHE_ENTRY.fullmatch(folder_name))
