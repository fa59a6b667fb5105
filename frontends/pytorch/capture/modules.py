"""Converts a live `nn.Module`: finds example inputs for it, captures it, and explains why where that fails."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from onnx_ir import DataType

from converter.errors import ConversionError, UnsupportedModelError, UsageError, first_line
from converter.ir import dtypes
from converter.ir.program import Arrays, Program
from converter.ir.state import declare_state
from converter.options import Dims, SourceOptions
from converter.samples.generate import random_inputs, trial_sizes
from converter.samples.npz import read_sample
from converter.samples.sizes import at_sizes, sizes_in
from converter.system.source import Source

from ..live.calls import Call, Method
from ..live.load_weights import copy_for_loading, load_weights
from ..live.user_code import Project, located
from ..program import make_program
from .eager import run_eagerly
from .questions import FixedSizeError
from .trace import Capture, capture

_WIDER = {DataType.INT32: DataType.INT64} | dict.fromkeys((DataType.UINT8, DataType.FLOAT16), DataType.FLOAT)


def convert_module(module: Any, source: Source, options: SourceOptions, project: Project | None) -> Program:
    """`project` is where the module's code came from; a module without one is the caller's, and is not changed."""
    module, notes = _unwrapped(module), []
    if options.weights:
        module = module if project else copy_for_loading(module)
        notes += load_weights(
            module, source.named(options.weights), options.weights_prefix, options.ignore_weights, source
        )
    elif options.weights_prefix or options.ignore_weights:
        flag = "--weights-prefix" if options.weights_prefix else "--ignore-weights"
        raise UsageError(f"{flag} needs --weights", f"name the checkpoint, or leave {flag} out")
    if any(part.training for part in module.modules()):
        notes.append("the module was in training mode, and was converted as in eval mode")
    method = Method(module, options.method)
    if options.sample is None:
        call, shapes, attempts = _made_up_call(method, options)
    else:
        call = Call(method, method.bind(read_sample(options.sample), options.args))
        shapes = options.shapes_for(list(call.sample))
        attempts = _stretched(call.sample, shapes)
    given = None if options.sample is None else call.sample
    types = {name: dtypes.named(kind) for name, kind in options.types_for(list(call.sample)).items()}
    attempts = (_in_types_that_run(call, inputs, types) for inputs in attempts)
    captured = _first_capture(call, shapes, attempts, given)

    def eager(runs: Sequence[Arrays]) -> list[list[Any]]:
        with project.entered() if project else contextlib.nullcontext():
            return run_eagerly(call, runs, captured.changed)

    program = make_program(captured.export, captured.interface, "source", lambda: given, eager)
    declare_state(program, captured.state)
    program.notes += notes
    return program


def _unwrapped(module: Any) -> Any:
    """The module inside wrappers that add nothing to it. Its weights and inputs have the names that users know."""
    while not (module._forward_hooks or module._forward_pre_hooks):
        if type(module) in (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel):
            module = module.module
        elif "_orig_mod" in module._modules:  # of `torch.compile`
            module = module._orig_mod
        else:
            break
    return module


def _made_up_call(method: Method, options: SourceOptions) -> tuple[Call, dict[str, Dims], Iterator[Arrays]]:
    names = method.parameters or list(options.input_shapes)
    if "" in options.input_shapes:
        names = [name for name in method.required if name not in options.args] or names[:1]
    shapes = options.shapes_for(names)
    named = options.types_for(list(shapes) or names)
    types = {name: dtypes.named(named.get(name, "float32")) for name in shapes}
    call = Call(method, method.bind({name: np.empty(0) for name in shapes}, options.args))
    if not shapes and method.parameters and not options.args:
        raise UsageError(f"{method.name}() needs example inputs", f"give --sample, or --input-shape {names[0]}=...")
    if set(call.sample) != set(shapes):  # a method that takes *args names them by position
        shapes = dict(zip(call.sample, shapes.values(), strict=True))
        types = dict(zip(call.sample, types.values(), strict=True))
    return call, shapes, (random_inputs(shapes, types, sizes) for sizes in trial_sizes(shapes))


def _stretched(sample: Arrays, shapes: Mapping[str, Dims]) -> Iterator[Arrays]:
    """The sample, and then larger ones if it has a size of 0 or 1: `squeeze` treats those in a special way.

    Doubling all sizes keeps sums among them, such as total = past + new.
    """
    sizes = sizes_in(sample, shapes)
    yield sample
    if min(sizes.values(), default=2) < 2:
        yield at_sizes(sample, shapes, {name: max(size, 2) for name, size in sizes.items()})
        yield at_sizes(sample, shapes, {name: max(2 * size, 2) for name, size in sizes.items()})


def _in_types_that_run(call: Call, inputs: Arrays, types: Mapping[str, DataType]) -> Arrays:
    """Tries the inputs as they are, as `--input-type` says, and wider. The pipeline casts to what the model takes."""
    widened = {name: _WIDER.get(dtype, dtype) for name, dtype in types.items()}
    if all(inputs[name].dtype == dtype.numpy() for name, dtype in widened.items()):
        return inputs
    choices = (
        inputs | {name: inputs[name].astype(dtype.numpy()) for name, dtype in chosen.items()}
        for chosen in (dict[str, DataType](), types, widened)
    )
    return next((choice for choice in choices if _failure(call, choice) is None), inputs)


def _first_capture(call: Call, shapes: Mapping[str, Dims], attempts: Iterator[Arrays], given: Arrays | None) -> Capture:
    """Captures on the first inputs that the model takes."""
    errors: list[ConversionError] = []
    for inputs in attempts:
        try:
            captured = capture(call, inputs, shapes)
        except FixedSizeError as error:
            if given is None:
                raise
            errors.append(error)
        except (ConversionError, MemoryError):
            if not errors or given is None:
                raise
        except Exception as error:  # the model's own code may raise anything
            failure = _failure(call, inputs)
            if failure is None:
                raise not_traced(error) from error
            errors.append(_does_not_run(inputs, shapes, failure))
            if given is not None and len(errors) == 1:
                break
        else:
            if given is None or captured.interface.assumes_nothing_against(sizes_in(given, shapes)):
                return captured
    raise errors[0]


def _does_not_run(inputs: Arrays, shapes: Mapping[str, Dims], failure: Exception) -> UsageError:
    described = ", ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in inputs.items())
    chosen = "".join(f", {name} = {size}" for name, size in sizes_in(inputs, shapes).items())
    error = UsageError(
        f"the model does not run on its example inputs ({described}{chosen}): "
        f"{type(failure).__name__}: {first_line(failure)}{located(failure)}",
        "give inputs that it takes, with --sample or with --input-shape and --input-type",
    )
    error.__cause__ = failure
    return error


def _failure(call: Call, inputs: Arrays) -> Exception | None:
    try:
        run_eagerly(call, [inputs])
    except Exception as error:  # the model's own code may raise anything
        return error
    return None


def not_traced(error: Exception) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"the model cannot be traced: {type(error).__name__}: {first_line(error)}{located(error)}",
        "give fixed sizes with --input-shape, or change that line; --debug shows the traceback",
    )
