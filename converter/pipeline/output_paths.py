"""Which files a conversion writes, and which it must leave alone."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from converter.errors import UsageError
from converter.formats.onnx_file import data_name
from converter.ir.program import Program
from converter.options import OPTIONS, CompressionOptions, Options, OutputOptions
from converter.pipeline.side_files import PIPELINE_INDEX, final_side_files, state_file, type_suffix
from converter.system.source import Source


class ModelFiles(NamedTuple):
    graph: str  # relative to the layout's folder
    data: str  # relative to the graph's folder

    @property
    def data_path(self) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.graph), self.data))

    @property
    def state(self) -> str:
        return state_file(self.graph)


@dataclass(frozen=True)
class Layout:
    folder: Path
    models: dict[str, ModelFiles]
    side_files: dict[str, bytes]

    @property
    def graphs(self) -> list[str]:
        """The graph files: one for each model, or one .cir file for them all."""
        return list({files.graph: None for files in self.models.values()})

    def paths(self) -> list[Path]:
        """Every file that the conversion may write."""
        data = {files.graph: files.data_path for files in self.models.values()}
        return [self.folder / name for name in (*data, *data.values(), *self.side_files)]


def plan_layout(
    source: Source,
    program: Program,
    output: str | os.PathLike[str] | None,
    options: OutputOptions,
    compression: CompressionOptions,
    start: Path = Path(),
) -> Layout:
    """The layout's paths are relative to `start`, the folder in which the command started."""
    suffix = ".cir" if options.to == "ir" else ".onnx"
    several = options.to != "ir" and len(program.models) > 1
    hub_layout = options.to != "ir" and (several or bool(program.side_files))
    path = Path(_stem(source) + ("" if several else suffix) if output is None else output)
    is_folder = (
        (start / path).is_dir()
        or os.fspath(output or "").endswith(("/", os.sep))
        or (hub_layout and path.suffix != suffix)
    )
    if several and (options.data or not is_folder):
        raise UsageError(
            f"this converts to several models: {', '.join(program.models)}", "name a folder with -o, and no --data"
        )
    data = options.data and data_name(options.data)
    if is_folder and hub_layout:  # as Optimum and transformers.js expect
        stems = {name: name + type_suffix(compression) for name in program.models}
        models = {name: ModelFiles(f"onnx/{stem}.onnx", data or f"{stem}.onnx_data") for name, stem in stems.items()}
        if PIPELINE_INDEX in program.side_files:
            models = {name: ModelFiles(f"{name}/model.onnx", "model.onnx_data") for name in program.models}
        side_files = final_side_files(program.side_files, compression, inline_weights=options.inline_weights)
        return Layout(path, models, side_files)
    if is_folder:
        path /= _stem(source) + suffix
    return Layout(path.parent, dict.fromkeys(program.models, ModelFiles(path.name, data or f"{path.name}.data")), {})


def with_absolute_paths(options: Options) -> Options:
    """Fix the files that the options name, since a model's code may change the current folder before they are used."""
    names = ("weights", "sample", "calibration", "expect", "save_expect", "report")
    groups = {type(group): group for group in vars(options).values()}
    given = {name: getattr(groups[OPTIONS[name].group], name) for name in names}
    return options.changed(**{name: path.absolute() for name, path in given.items() if isinstance(path, Path)})


def given_files(options: Options) -> list[Path]:
    """The files of inputs and expected outputs that the options name."""
    paths = options.source.sample, options.compression.calibration, options.verification.expect
    named = [path for path in paths if isinstance(path, Path)]
    return [file for path in named for file in (path.glob("*.npz") if path.is_dir() else [path])]


def _stem(source: Source) -> str:
    if source.path is not None:
        return source.path.resolve().name if source.path.is_dir() else source.path.stem
    if source.text is None:
        return "model"
    if source.text.startswith("hf:"):
        return re.split("[/:]", source.text.partition("@")[0])[-1]
    return re.split(r"[./\\]", source.text.rpartition(":")[0].removesuffix(".py"))[-1] or "model"
