"""From what the user named to lowered models: detect, read, lower."""

from __future__ import annotations

import dataclasses
import struct
from pathlib import Path

from google.protobuf.message import DecodeError

from converter.errors import NONSENSE, ConversionError, UnreadableModelError, UsageError, first_line
from converter.frontend import SOURCE_OPTIONS, detect
from converter.ir.editing import remove_unused
from converter.ir.naming import make_weight_names_unique
from converter.ir.program import Program
from converter.ir.serialization import free_constants
from converter.ir.shapes import infer_shapes
from converter.options import Options, flag
from converter.plugins import plugins_applied
from converter.source import Source
from converter.verification.recordings import npz_files


def read_program(source: Source, options: Options) -> Program:
    frontend = detect(source, options.from_)
    for option in options.given(SOURCE_OPTIONS):
        if option not in frontend.honours:
            raise UsageError(f"{flag(option)} does not apply to a model from {frontend.name}", "leave it out")
    if isinstance(options.sample, Path) and options.sample.is_dir():  # capture needs one; verification takes them all
        options = dataclasses.replace(options, sample=npz_files(options.sample)[0])
    try:
        with plugins_applied(source, options):
            program = frontend.load(source, options)
        for model in program.models.values():
            free_constants(model)
            remove_unused(model.graph)
            make_weight_names_unique(model.graph)
            infer_shapes(model)
    except ConversionError as error:
        if error.problems:
            error.message = f"{source.name}: {error.message}"
        raise
    except (*NONSENSE, DecodeError, EOFError, RecursionError, struct.error) as error:
        if source.path is None:
            raise
        raise UnreadableModelError(
            f"{source.name} cannot be read as a model of {frontend.name}: {type(error).__name__}: {first_line(error)}",
            "save the model again; if its framework loads it, report this as a bug, with what --debug shows",
        ) from error
    return program
