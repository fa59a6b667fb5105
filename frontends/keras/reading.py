"""Reads a Keras file of any format into a model with its weights."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from converter.errors import BAD_VALUE_ERRORS, UnreadableModelError, UnsupportedModelError, UsageError, first_line
from converter.system import limits
from converter.system.archive import Archive
from converter.system.source import Source, decode_text, read_text

from ..common import hdf5
from ..common.checks import expect
from ..common.unused_weights import refuse_unused
from .archive_weights import ArchiveWeights
from .config import parse_layer
from .h5_weights import bind_weights, layers_with_weights, listed_names
from .model import Layer

_WEIGHTS = "model.weights.h5"


class Saved(NamedTuple):
    model: Layer
    config: Any  # the parsed JSON, unchanged


def read_model(
    source: Source, path: Path, form: str, weights: Path | None = None, ignored: Sequence[str] = ()
) -> Saved:
    """`form` is the format that `recognise` returned. A JSON architecture needs `weights`.

    `ignored` is the value of `--ignore-weights`.
    """
    try:
        if form == "h5":
            return _read_h5(path)
        if form == "keras json":
            return _read_json(source, path, weights, ignored)
        return _read_folder(source, path) if path.is_dir() else _read_archive(Archive(path))
    except (*BAD_VALUE_ERRORS, RecursionError) as error:
        raise UnreadableModelError(
            f"{path} is not a valid Keras model ({type(error).__name__}: {first_line(error)})",
            "download or save it again",
        ) from error


def _json_object(text: str) -> Any:
    return expect(json.loads(text), dict, "a JSON document")


def _parse(config: Any, version: str) -> Layer:
    numbers = tuple(map(int, expect(version, str, "the Keras version").split(".")[:2]))
    if numbers[0] not in (2, 3):
        raise UnsupportedModelError(
            f"the model was saved by Keras {version}, and we read the files of Keras 2 and 3",
            "save it again with one of those",
        )
    model = parse_layer(config, numbers)
    if model.graph is None:
        raise UnsupportedModelError(
            f"'{model.kind}' is a subclassed model: the file holds its weights, but its architecture is Python code",
            "export a SavedModel with model.export(), or pass the live model to converter.convert()",
        )
    limits.check("the number of layer calls", _call_count(model, 0), limits.NODES)
    return model


def _call_count(layer: Layer, depth: int) -> int:
    """The number of layer calls once all nested models are inlined."""
    limits.check("the nesting of layers", depth, limits.NESTING)
    counts = {part.name: _call_count(part, depth + 1) for part in layer.parts()}
    return 1 + sum(counts[name] for name, _ in layer.graph.calls) if layer.graph else 1 + sum(counts.values())


def _read_h5(path: Path) -> Saved:
    contents = hdf5.read_file(path)
    attributes = contents.groups[""]
    if "model_config" not in attributes:
        raise UnsupportedModelError(
            f"{path} holds only weights, and no architecture",
            "save the whole model with model.save(), or convert the file of model.to_json() with --weights",
        )
    config = _json_object(expect(attributes["model_config"], str, "the model config"))
    model = _parse(config, attributes["keras_version"])
    _bind_h5(model, contents, "model_weights")
    return Saved(model, config)


def _bind_h5(model: Layer, contents: hdf5.Contents, root: str) -> None:
    if contents.groups[root].get("backend") == "theano" and any("Conv" in layer.kind for layer in model.walk()):
        raise UnsupportedModelError(
            "the model was saved on Theano, whose convolutions flip their kernels",
            "load it with Keras 2.2 on TensorFlow, and save it again",
        )
    bind_weights(model, contents, root)


def _read_json(source: Source, path: Path, weights: Path | None, ignored: Sequence[str]) -> Saved:
    if weights is None:
        raise UsageError(f"{path} holds only an architecture", "name the file of model.save_weights() with --weights")
    config = _json_object(read_text(path))
    model = _parse(config, config.get("keras_version", "3.16"))  # only Keras 2 states its version
    contents = _read_weights(source, source.named(weights))
    root = "model_weights" if "model_weights" in contents.groups else ""
    if listed_names(contents, root, "layer_names"):
        _bind_h5(model, contents, root)
        own = {layer.name for layer in model.parts()}
        unused = [name for name in layers_with_weights(contents, root) if name not in own]
    else:
        archive = ArchiveWeights(contents, lambda _: None)
        archive.bind(model)
        unused = archive.unused()
    refuse_unused(weights, unused, ignored)
    return Saved(model, config)


def _read_weights(source: Source, path: Path) -> hdf5.Contents:
    """Read one file, or all the shards that a `.weights.json` lists."""
    if path.suffix != ".json":
        return hdf5.read_file(path)
    listed = expect(_json_object(read_text(path))["weight_map"], dict, "the map of shards").values()
    names = {expect(name, str, "a shard's name") for x in listed for name in (x if isinstance(x, list) else [x])}
    whole = hdf5.Contents({"": {}}, {})
    for name in sorted(names):
        shard = hdf5.read_file(source.beside(path, name))
        whole.groups.update(shard.groups)
        whole.datasets.update(shard.datasets)
    return whole


def _read_archive(archive: Archive) -> Saved:
    def text(name: str) -> str | None:
        return decode_text(archive.read(name), f"'{name}' in {archive.path}") if name in archive.entries else None

    return _read_parts(text, hdf5.read_entry(archive, _WEIGHTS))


def _read_folder(source: Source, folder: Path) -> Saved:
    def text(name: str) -> str | None:
        return read_text(source.beside(folder, name, may_be_empty=True)) if (folder / name).exists() else None

    return _read_parts(text, hdf5.read_file(source.beside(folder, _WEIGHTS)))


def _read_parts(text: Callable[[str], str | None], contents: hdf5.Contents) -> Saved:
    config, metadata = (_json_object(text(name) or "{}") for name in ("config.json", "metadata.json"))
    model = _parse(config, metadata["keras_version"])
    ArchiveWeights(contents, lambda name: text(f"assets/{name}")).bind(model)
    return Saved(model, config)
