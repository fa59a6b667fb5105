"""The manifest: its schema, and the jobs that it asks for."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import Field, JsonValue, create_model

from converter.errors import UsageError, suggest
from converter.frontend.discovery import frontends_of
from converter.jobs import mace
from converter.jobs.job import Job, is_url
from converter.jobs.yaml_errors import AnyCase, Document, Strict
from converter.options import OPTIONS, Option, Options

Checksum = Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]


def _written_type(option: Option) -> Any:
    """How an option's value is written in YAML. Paths stay text, since they may be URLs."""
    if option.choices:
        return AnyCase[Literal[option.choices]]  # type: ignore[misc, name-defined]
    if option.container is Sequence:
        return str | list[str]
    if option.container is Mapping:
        values = {"args": JsonValue, "input_shapes": list[int | str | None] | str, "input_ranges": tuple[float, float]}
        return dict[str, values.get(option.name, str)]  # type: ignore[misc]
    return Annotated[option.scalar_type, Field(**option.bounds)]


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


class Model(Settings):
    """One conversion. `model` and `weights` may be URLs, which need their checksums."""

    model: str
    output: str | None = None
    sha256: Checksum | None = None
    weights_sha256: Checksum | None = None


class Manifest(Strict):
    """What `convert batch` builds. Paths are relative to this file."""

    output_dir: str = "build"
    defaults: Settings = Settings.model_validate({})
    models: Annotated[dict[str, Model], Field(min_length=1)]


class Plan(NamedTuple):
    jobs: list[Job]
    notes: list[str]


def read_manifest(path: Path) -> Plan:
    """Read and validate a manifest. One error lists every mistake, each with its line number."""
    document, folder = Document(path), path.absolute().parent
    if mace.is_deployment_file(document.data):
        jobs, notes = mace.read_jobs(document, folder)
    else:
        manifest, notes = document.validated(Manifest), []
        jobs = [_job(name, model, manifest, folder) for name, model in manifest.models.items()]
    outputs: dict[str, str] = {}
    for job in jobs:
        _check(job, document)
        if (other := outputs.setdefault(os.path.normpath(folder / job.output), job.name)) != job.name:
            document.mistake(("models", job.name), f"writes {job.output}, as '{other}' does", "give it its own output")
    document.check()
    return Plan(jobs, notes)


def _job(name: str, model: Model, manifest: Manifest, folder: Path) -> Job:
    options = manifest.defaults.model_dump(exclude_none=True) | model.model_dump(exclude_none=True)
    sums = {key: options.pop(field, "") for key, field in (("model", "sha256"), ("weights", "weights_sha256"))}
    default = posixpath.join(manifest.output_dir, name + (".cir" if options.get("to") == "ir" else ".onnx"))
    checksums = {key: checksum.lower() for key, checksum in sums.items() if checksum}
    return Job(name, folder, options.pop("model"), options.pop("output", default), options, checksums)


def _check(job: Job, document: Document) -> None:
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
