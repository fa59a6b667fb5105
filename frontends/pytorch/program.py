"""Turns a captured model into a `Program`: the lowered graph, with a reference and inputs for verification."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from onnx_ir import DataType

from converter.ir.program import MAIN, Answers, Arrays, NoReference, Program

from .graph.input_sizes import Interface
from .graph.nodes import Export
from .live.installed import has_torch
from .lowering.model import lower_export
from .samples import set_samples

# Calls the source model once for each set of inputs, one call after the other. Returns each call's results in order.
Eager = Callable[[Sequence[Arrays]], Sequence[Sequence[Any]]]


def make_program(
    export: Export, interface: Interface, kind: str, sample: Callable[[], Arrays | None], eager: Eager | None = None
) -> Program:
    """The reference outputs come from `eager`, or else from replaying the graph in PyTorch.

    Intermediate values always come from replaying.
    """
    model = lower_export(export, interface)
    program = Program("pytorch", kind, {MAIN: model})
    output_names = [str(value.name) for value in model.graph.outputs]
    del output_names[len(output_names) - len(interface.state) :]
    declared = {name: export.graph.declared.get(key) for key, name in export.inputs.items()}
    types = {name: tensor.dtype if tensor else DataType.INT64 for name, tensor in declared.items()}

    cached: dict[Hashable, Answers] = {}  # each sample is run to see whether it works, and again to compare outputs

    def answer(inputs: Arrays, inner: Sequence[str] = ()) -> Answers:
        key = (*inner, *((name, x.dtype, x.shape, x.tobytes()) for name, x in inputs.items()))
        if key not in cached:
            cached[key] = run(inputs, inner)
        return cached[key]

    def run(inputs: Arrays, inner: Sequence[str]) -> Answers:
        if not has_torch():
            raise NoReference("torch is not installed here; verify with --expect FILE.npz")
        from . import replay

        return named(*replay.replay(export, inputs, inner) if inner or not eager else (eager([inputs])[0], {}))

    def named(outputs: Sequence[Any], values: Arrays) -> Answers:
        from . import replay

        return Answers(dict(zip(output_names, replay.as_arrays(outputs), strict=True)), values)

    def reference(_: str, runs: Sequence[Arrays], inner: Sequence[str]) -> list[Answers]:
        if eager and interface.state:
            return [named(outputs, {}) for outputs in eager(runs)]
        return [answer(inputs, inner) for inputs in runs]

    program.reference = reference
    set_samples(program, interface, types, sample, answer)
    return program
