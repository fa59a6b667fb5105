"""Detects the source's format, and has its frontend read it and translate it to the IR."""

from __future__ import annotations

import contextlib
import dataclasses
import struct
from pathlib import Path

from google.protobuf.message import DecodeError

from converter.errors import (
    REPORT_BUG,
    ConversionError,
    InternalError,
    RuleCrash,
    UnreadableModelError,
    first_line,
)
from converter.formats.onnx_writer import free_constants
from converter.frontend.contract import Frontend
from converter.frontend.discovery import detect
from converter.frontend.plugins import plugins_applied
from converter.ir.editing import remove_unused
from converter.ir.naming import make_weight_names_unique
from converter.ir.nodes import dims_of
from converter.ir.program import Program
from converter.ir.shapes.inference import infer_shapes
from converter.options import SourceOptions
from converter.samples.npz import npz_files
from converter.system import limits
from converter.system.guest import alone, running_user_code
from converter.system.source import Source


def read_program(source: Source, options: SourceOptions) -> Program:
    frontend, kind = detect(source, options.from_)
    if kind:
        frontend.formats[kind].check(options)
    if isinstance(options.sample, Path) and options.sample.is_dir():  # capture needs one; verification takes them all
        options = dataclasses.replace(options, sample=npz_files(options.sample)[0])
    # Only stored data can be damaged. If reading source code or a framework's live object crashes, the bug is ours.
    may_be_damaged = source.path is not None or frontend.framework == "onnx"
    try:
        with plugins_applied(source, options), _turn_to_read(frontend, options, is_live=not may_be_damaged):
            program = frontend.load(source, options)
        for model in program.models.values():
            free_constants(model)
            remove_unused(model.graph)
            make_weight_names_unique(model.graph)
            infer_shapes(model)
            for value in (*model.graph.inputs, *model.graph.outputs):
                limits.check(f"the rank of '{value.name}'", len(dims_of(value) or ()), limits.RANK)
    except ConversionError as error:
        # The graph of a Hugging Face folder is not stored: torch has just made it.
        graph_is_valid = not may_be_damaged or frontend.name == "huggingface"
        if graph_is_valid and any(isinstance(problem, RuleCrash) for problem in error.problems):
            problems = [dataclasses.replace(x, hint=None) if isinstance(x, RuleCrash) else x for x in error.problems]
            raise InternalError(f"a bug in convert: {error.message}", REPORT_BUG, problems) from error
        if error.problems:
            error.message = f"{source.name}: {error.message}"
        raise
    # Readers report a bad value with a ValueError. A failed lookup or division is a check that is missing: our bug.
    except (ValueError, DecodeError, EOFError, RecursionError, struct.error) as error:
        if not may_be_damaged:
            raise
        raise UnreadableModelError(
            f"either {source.name} is not a valid {frontend.framework} model, or its reader has a bug: "
            f"{type(error).__name__}: {first_line(error)}",
            "save the model again; if its framework loads it, report this as a bug, with what --debug shows",
        ) from error
    return program


def _turn_to_read(
    frontend: Frontend, options: SourceOptions, *, is_live: bool
) -> contextlib.AbstractContextManager[None]:
    """Other threads wait while a model's code runs, or while torch traces, which changes its global state."""
    if is_live or options.trust_code:
        return running_user_code()
    return alone() if frontend.framework == "pytorch" else contextlib.nullcontext()
