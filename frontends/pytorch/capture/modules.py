"""Converts a live `nn.Module`: finds example inputs for it, captures it, and explains why where that fails."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from onnx_ir import DataType
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from converter.errors import ConversionError, UnsupportedModelError, UsageError, first_line
from converter.ir import dtypes
from converter.ir.program import Arrays, Program
from converter.options import Dims, SourceOptions
from converter.samples.generate import random_inputs, trial_sizes
from converter.samples.npz import read_sample
from converter.samples.sizes import at_sizes, sizes_in
from converter.system.source import Source
from frontends.pytorch.capture.branches import settle_branches
from frontends.pytorch.capture.export import capture, run_eagerly
from frontends.pytorch.graph.input_sizes import interface_of
from frontends.pytorch.graph.nodes import Export
from frontends.pytorch.live.calls import Call, Method
from frontends.pytorch.live.load_weights import copy_for_loading, load_weights
from frontends.pytorch.live.user_code import Project, located
from frontends.pytorch.program import make_program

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
    export, example = _first_capture(call, shapes, attempts, given)

    def eager(inputs: Arrays) -> list[Any]:
        with project.entered() if project else contextlib.nullcontext():
            return run_eagerly(call, inputs)

    interface = interface_of(export, shapes)
    settle_branches(export, interface, example, eager)
    program = make_program(export, interface, "source", lambda: given, eager)
    program.notes += notes
    return program


def _unwrapped(module: Any) -> Any:
    while isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    return module._modules.get("_orig_mod", module)  # of `torch.compile`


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
    """Capture fixes a size of 0 or 1. Doubling all sizes keeps sums among them, such as total = past + new."""
    sizes = sizes_in(sample, shapes)
    yield at_sizes(sample, shapes, {name: max(size, 2) for name, size in sizes.items()})
    if min(sizes.values(), default=2) < 2:
        yield at_sizes(sample, shapes, {name: max(2 * size, 2) for name, size in sizes.items()})


def _in_types_that_run(call: Call, inputs: Arrays, types: Mapping[str, DataType]) -> Arrays:
    """Tries the inputs as they are, as `--input-type` says, and wider. The pipeline casts to what the model takes.

    Capture does not check types, so only running the model tells that it takes no int32 ids or uint8 image.
    """
    widened = {name: _WIDER.get(dtype, dtype) for name, dtype in types.items()}
    if all(inputs[name].dtype == dtype.numpy() for name, dtype in widened.items()):
        return inputs
    choices = (
        inputs | {name: inputs[name].astype(dtype.numpy()) for name, dtype in chosen.items()}
        for chosen in (dict[str, DataType](), types, widened)
    )
    return next((choice for choice in choices if _failure(call, choice) is None), inputs)


def _first_capture(
    call: Call, shapes: Mapping[str, Dims], attempts: Iterator[Arrays], given: Arrays | None
) -> tuple[Export, Arrays]:
    """Captures on the first inputs that the model takes, and gives those too."""
    refused: list[tuple[Arrays, Exception]] = []
    for inputs in attempts:
        try:
            return capture(call, inputs, shapes), inputs
        except ConversionError:
            raise
        except Exception as error:  # the model's own code may raise anything
            failure = _failure(call, inputs)
            if failure is None:
                raise _not_captured(error) from error
            refused.append((inputs, failure))
    inputs, failure = refused[0]
    reason = f"{type(failure).__name__}: {first_line(failure)}{located(failure)}"
    sizes = sizes_in(inputs, shapes)
    if given is not None and _failure(call, given) is None:
        sampled = sizes_in(given, shapes)
        if changed := [name for name in sizes if sizes[name] != sampled[name]]:
            raise UnsupportedModelError(
                f"the dimension {' or '.join(map(repr, changed))} cannot be dynamic; at 2: {reason}",
                "write the sample's size in its place in --input-shape, or give a sample in which it is 2 or more",
            ) from failure
    described = ", ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in inputs.items())
    chosen = "".join(f", {name} = {size}" for name, size in sizes.items())
    raise UsageError(
        f"the model does not run on its example inputs ({described}{chosen}): {reason}",
        "give inputs that it takes, with --sample or with --input-shape and --input-type",
    ) from failure


def _failure(call: Call, inputs: Arrays) -> Exception | None:
    try:
        run_eagerly(call, inputs)
    except Exception as error:
        return error
    return None


def _not_captured(error: Exception) -> UnsupportedModelError:
    if isinstance(error, GuardOnDataDependentSymNode):
        return UnsupportedModelError(
            f"the model has a branch or a size in Python that depends on a tensor's value{located(error)}, "
            "and a graph would keep only one outcome",
            "write the branch with torch.cond or torch.where, and a loop with torch.while_loop; "
            "state what always holds with torch._check",
        )
    return UnsupportedModelError(
        f"torch.export cannot capture the model: {type(error).__name__}: {first_line(error)}{located(error)}",
        "change that line so that torch.export.export takes it; --debug shows the traceback",
    )
