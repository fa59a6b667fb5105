"""Chooses the reader for each of PyTorch's formats."""

from __future__ import annotations

from pathlib import Path

from converter.errors import UsageError
from converter.ir.program import Program
from converter.options import SourceOptions
from converter.system.archive import Archive
from converter.system.source import Source

from .files import checkpoints
from .files.detect import FORMATS, recognise
from .files.pt2 import read_pt2
from .graph.input_sizes import interface_of
from .graph.nodes import Export
from .live.installed import require_torch
from .live.user_code import Project
from .program import make_program
from .samples import named_arrays

_FROM_SOURCE = "name the code that builds the model, as in: convert model.py:build --weights {}"


def load(source: Source, options: SourceOptions) -> Program:
    match recognise(source):
        case "source":
            return _from_code(source, options)
        case "module" | "exported-program":
            return _from_object(source.model, source, options, None)
        case "checkpoint":
            return _from_pickle(Path(source.name), source, options)
        case "torchscript":
            return _from_script(source, options)
        case _:
            return _from_export(read_pt2(source.named(Path(source.name))), "pt2", options)


def _from_export(export: Export, kind: str, options: SourceOptions) -> Program:
    names = list(export.inputs.values())
    interface = interface_of(export, options.shapes_for(names))
    return make_program(export, interface, kind, lambda: named_arrays(options.sample, names))


def _from_object(model: object, source: Source, options: SourceOptions, project: Project | None) -> Program:
    from .capture import modules
    from .live import read_fx

    if kind := recognise(Source(model)):  # the user's code may return any format
        FORMATS[kind].check(options)
    match kind:
        case "module":
            return modules.convert_module(model, source, options, project)
        case "exported-program":
            return _from_export(read_fx.read_export(model), "exported-program", options)
        case "torchscript":
            return _from_script(Source(model), options)
    raise UsageError(f"{source.name} gives a {type(model).__name__}", "return a torch.nn.Module from it")


def _from_script(source: Source, options: SourceOptions) -> Program:
    if source.path and not options.trust_code:
        raise UsageError(
            f"{source.name} is TorchScript, and loading it can run code that it holds",
            "pass --trust-code if you trust the file; or convert the model's source, or a .pt2",
        )
    if source.path:
        Archive(source.path).check()
    require_torch("loading TorchScript")
    from .torchscript.loading import convert_script, read_script

    return convert_script(read_script(source.path) if source.path else source.model, options)


def _from_code(source: Source, options: SourceOptions) -> Program:
    project = Project.of(source)
    require_torch("converting PyTorch source")
    with project.entered():
        return _from_object(project.build(), source, options, project)


def _from_pickle(path: Path, source: Source, options: SourceOptions) -> Program:
    key = checkpoints.module_key(path)
    if key is None:
        raise UsageError(f"{path} holds weights (a state dict) and no graph", _FROM_SOURCE.format(path))
    if not options.trust_code:
        raise UsageError(
            f"{path} is a pickled module, and loading it runs the code that it names",
            "pass --trust-code if you trust the file; or " + _FROM_SOURCE.format(path),
        )
    require_torch("loading a pickled module")
    project = Project(source, [Path.cwd(), path.absolute().parent])
    with project.entered():
        loaded = project.unpickle(path)
        return _from_object(loaded[key] if key else loaded, source, options, project)
