"""The manifest: its schema, and the jobs that it asks for."""

from __future__ import annotations

import dataclasses
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, JsonValue, create_model

from converter.errors import UsageError, suggest
from converter.frontend.discovery import frontends_of
from converter.jobs import mace
from converter.jobs.job import INPUT_OPTIONS, OUTPUT_OPTIONS, VARIABLE, Job, as_list
from converter.jobs.overlaps import Use, find_overlaps, uses_of, written_files
from converter.jobs.urls import has_scheme, is_url
from converter.jobs.yaml_document import AnyCase, Document, Strict, Unquoted, as_value
from converter.options import OPTIONS, Option, Options

Checksum = Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]


def _as_json(given: Any) -> Any:
    """An argument of the model may have any type, so here the way that it is written decides."""
    if isinstance(given, dict):
        return {key: _as_json(value) for key, value in given.items()}
    if isinstance(given, list):
        return [_as_json(value) for value in given]
    if isinstance(given, Unquoted) and re.fullmatch(r"[-+]?0[0-9_]+", given):
        return str(given)  # as a number it would lose its leading zeros
    return as_value(given)


def _as_size(given: Any) -> Any:
    """A whole number, `None`, or else the name of a size, even one such as `no`."""
    value = as_value(given)
    return given if isinstance(value, bool) or (isinstance(value, float) and not value.is_integer()) else value


Size = Annotated[int | str | None, BeforeValidator(_as_size)]
Number = Annotated[float, BeforeValidator(as_value)]
_MAPPING_VALUES = {
    "args": Annotated[JsonValue, BeforeValidator(_as_json)],
    "input_shapes": list[Size] | str,
    "input_ranges": tuple[Number, Number],
}


def _written_type(option: Option) -> Any:
    """How an option's value is written in YAML. Paths stay text, since they may be URLs."""
    if option.choices:
        return AnyCase[Literal[option.choices]]  # type: ignore[misc, name-defined]
    if option.container is Sequence:
        return str | list[str]
    if option.container is Mapping:
        return dict[str, _MAPPING_VALUES.get(option.name, str)]  # type: ignore[misc]
    if option.scalar_type is str:
        return str
    return Annotated[option.scalar_type, Field(**option.bounds), BeforeValidator(as_value)]


_FIELDS: dict[str, Any] = {
    name: (_written_type(option) | None, Field(None, alias=name.strip("_"), description=option.help))
    for name, option in OPTIONS.items()
}
if TYPE_CHECKING:
    Settings = Strict
else:
    Settings = create_model(
        "Settings", __base__=Strict, __doc__="The options of the Python API, which mirror the flags.", **_FIELDS
    )


class Defaults(Settings):
    """The keys that all models share."""

    depends_on: str | list[str] | None = Field(
        None, description="What the job's code reads: files, folders, globs and $VARIABLES. It lets the job be cached."
    )


class Model(Defaults):
    """One conversion. `model` and `weights` may be URLs, which need their checksums."""

    model: str
    output: str | None = None
    sha256: Checksum | None = None
    weights_sha256: Checksum | None = None


class Manifest(Strict):
    """What `convert batch` builds. Paths are relative to this file."""

    output_dir: str = "build"
    defaults: Defaults = Defaults.model_validate({})
    models: Annotated[dict[str, Model], Field(min_length=1)]


class Plan(NamedTuple):
    jobs: list[Job]
    notes: list[str]


def read_manifest(path: Path, reports: Mapping[str, Path] | None = None) -> Plan:
    """Read and validate a manifest. One error lists every mistake, each with its line number.

    `reports` are the files that the command itself writes, by flag. No job may use them.
    """
    document, folder = Document(path), path.absolute().parent
    if mace.is_deployment_file(document.data):
        jobs, notes = mace.read_jobs(document, folder)
    else:
        manifest, notes = document.validated(Manifest), []
        if isinstance(given := document.data.get("output_dir"), Unquoted) and given == "~":
            notes.append("output_dir: ~ means the default, build; write ~/ for your home folder")
        jobs = [_job(name, model, manifest, folder) for name, model in manifest.models.items()]
    uses = [Use(None, "the manifest", path.absolute(), "reads")]
    # Several reports may go to one terminal or pipe, such as /dev/stdout.
    files = {flag: file for flag, file in (reports or {}).items() if file.is_file() or not file.exists()}
    uses += [Use(None, flag, file, "writes") for flag, file in files.items()]
    for job in jobs:
        _check_options(job, document)
        if _check_paths(job, document):
            uses += uses_of(job)
    for overlap in find_overlaps(uses):
        (message, hint), writer = overlap.describe(folder), overlap.writer
        if writer.job is None:
            raise UsageError(f"{writer.key} {message}", "name another file")
        document.mistake(("models", writer.job), message, hint)
    document.check()
    outputs = written_files(uses)
    return Plan([dataclasses.replace(job, batch_outputs=outputs) for job in jobs], notes)


def _job(name: str, model: Model, manifest: Manifest, folder: Path) -> Job:
    options = manifest.defaults.model_dump(exclude_none=True) | model.model_dump(exclude_none=True)
    # A model's list adds to that of the defaults: replacing it could silently drop a dependency.
    if lists := [as_list(x.depends_on) for x in (manifest.defaults, model) if x.depends_on is not None]:
        options["depends_on"] = [entry for entries in lists for entry in entries]
    for key in options.keys() & {"model", "output", "depends_on", *INPUT_OPTIONS, *OUTPUT_OPTIONS}:
        given = options[key]
        options[key] = os.path.expanduser(given) if isinstance(given, str) else list(map(os.path.expanduser, given))
    sums = {key: options.pop(field, "") for key, field in (("model", "sha256"), ("weights", "weights_sha256"))}
    checksums = {key: checksum.lower() for key, checksum in sums.items() if checksum}
    suffix = ".cir" if options.get("to") == "ir" else ".onnx"
    output = options.pop("output", posixpath.join(os.path.expanduser(manifest.output_dir), name + suffix))
    source, depends_on = options.pop("model"), options.pop("depends_on", None)
    return Job(name, folder, source, output, options, checksums, depends_on=depends_on)


def _check_paths(job: Job, document: Document) -> bool:
    """Returns whether all of them are valid."""
    mistakes = list(_mistakes_in_paths(job))
    for key, message, hint in mistakes:
        document.mistake(("models", job.name, key), message, hint)
    return not mistakes


def _mistakes_in_paths(job: Job) -> Iterator[tuple[str, str, str]]:
    given = {"model": job.model, "output": job.output, "depends_on": job.declared_paths()}
    given |= {key: job.options.get(key, ()) for key in (*INPUT_OPTIONS, *OUTPUT_OPTIONS)}
    for key, paths in given.items():
        for path in as_list(paths):
            if has_scheme(path) and not (key in ("model", "weights") and is_url(path)):
                yield key, "only model and weights may be URLs, and only http or https", "download the file first"
            elif "\0" in path:
                yield key, "a path cannot hold a null character", "write it in single quotes, or with / in place of \\"
            elif key == "depends_on" and VARIABLE.match(path):
                yield key, f"a variable cannot be part of a path, as in {path}", "list the variable and the path apart"


def _check_options(job: Job, document: Document) -> None:
    place = ("models", job.name)
    given: dict[str, Any] = {"model": job.model, "weights": job.options.get("weights")}
    for key, location in given.items():
        if is_url(location) and key not in job.checksums:
            document.mistake(
                (*place, key), "a URL needs its checksum", f"add {'sha256' if key == 'model' else 'weights_sha256'}"
            )
        if location is None and key in job.checksums:
            document.mistake(
                place, "has a checksum for weights, but no weights", "add the weights, or remove the checksum"
            )
    for key, value in job.options.items():
        try:
            if key == "from_":
                frontends_of(value)
            elif key == "input_shapes":
                Options.of(input_shapes=value)
        except UsageError as error:
            document.mistake((*place, key.strip("_")), error.message, error.hint)
            return
    try:
        Options.of(**job.options)
    except UsageError as error:
        document.mistake(place, error.message, error.hint)


def select(jobs: list[Job], only: list[str], shard: str | None) -> list[Job]:
    """Apply `--only` and `--shard I/N`. Shards take jobs in turn, sorted by name, so all machines split them alike."""
    names = [job.name for job in jobs]
    for name in only:
        if name not in names:
            raise UsageError(f"the manifest has no model '{name}'", suggest(name, names))
    names = sorted(set(only) or names)
    if shard is not None:
        index, _, count = (part.strip() for part in shard.partition("/"))
        if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
            raise UsageError(f"--shard cannot be {shard}", "write I/N, with I from 1 to N, as in 2/4")
        names = names[int(index) - 1 :: int(count)]
    return [job for job in jobs if job.name in names]
