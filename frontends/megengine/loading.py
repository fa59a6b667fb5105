"""Loads a MegEngine file, and refuses input sizes that its graph does not support."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from converter.errors import UnreadableModelError, UnsupportedModelError
from converter.ir.program import MAIN, Program
from converter.ir.state import declare_state
from converter.options import Dims, SourceOptions
from converter.system.source import Source

from .network import Lowered, Network

_SYMBOLIC_HINT = (
    "keep the traced size, or trace the model again: at the size you need, or with symbolic_shape=True and no size "
    "written as a number"
)


def load(source: Source, options: SourceOptions, kind: str | None) -> Program:
    if source.path is None or kind is None:
        raise UnreadableModelError(
            f"{source.name} is neither a MegEngine graph nor a traced module, or its start is corrupt",
            "save one with jit.trace(...).dump(path), or with megengine.save(trace_module(...), path)",
        )
    network = _read(source.path, options, kind)
    model, first_state = _lower_at_given_sizes(network, options)
    reference = network.reference(Path(__file__).with_name("reference.py"), options)
    program = Program("megengine", kind, {MAIN: model}, notes=network.notes, reference=reference)
    declare_state(program, first_state)
    return program


def _read(path: Path, options: SourceOptions, kind: str) -> Network:
    if kind == "mge":
        from .mge.lowering import DumpedGraph

        return DumpedGraph(path, options)
    from .traced.lowering import TracedModule

    return TracedModule(path, options)


def _lower_at_given_sizes(network: Network, options: SourceOptions) -> Lowered:
    given = options.shapes_for(list(network.inputs))
    traced = {name: tuple(shape) for name, (_, shape) in network.inputs.items() if shape is not None}
    if not given or len(traced) < len(network.inputs):
        return network.lower(options)
    try:
        lowered = network.lower(options)
    except UnsupportedModelError as refusal:
        if _refusal_at(network, options, {}):
            raise
        message = "the graph does not work at the sizes that --input-shape gives"
        raise UnsupportedModelError(message, _SYMBOLIC_HINT, refusal.problems) from refusal
    _check_dynamic_axes(network, options, given)
    return lowered


def _check_dynamic_axes(network: Network, options: SourceOptions, given: Mapping[str, Dims]) -> None:
    """Refuse a dynamic axis if the graph has its traced size built in as a constant.

    Lowering with a symbolic size does not reveal that, so lower again with other fixed sizes.
    """
    axes = [axis for name, shape in given.items() for axis in zip(shape, network.inputs[name][1] or (), strict=True)]
    dynamic = {size: was for size, was in axes if isinstance(size, str) and isinstance(was, int)}

    def refusal_with(changed: Mapping[str, int]) -> UnsupportedModelError | None:
        sizes = dynamic | dict(changed)
        shapes = {name: tuple(sizes[s] if isinstance(s, str) else s for s in shape) for name, shape in given.items()}
        return _refusal_at(network, options, shapes)

    if not dynamic or not refusal_with({name: 2 * was for name, was in dynamic.items()}):
        return
    # Doubling can also fail because of an upper bound, such as a position table, so try halving too. Axes traced with
    # the same size change together, since they may have to stay equal.
    for was in dict.fromkeys(dynamic.values()):
        names = [name for name in dynamic if dynamic[name] == was]
        refusal = refusal_with(dict.fromkeys(names, 2 * was))
        if refusal and (was < 2 or refusal_with(dict.fromkeys(names, was // 2))):
            listed = " and ".join(f"'{name}'" for name in names)
            message = (
                f"{listed} cannot be dynamic: the graph has the traced size {was} built in, and fails at {2 * was}"
            )
            raise UnsupportedModelError(message, _SYMBOLIC_HINT, refusal.problems)


def _refusal_at(
    network: Network, options: SourceOptions, shapes: Mapping[str, tuple[int | str | None, ...]]
) -> UnsupportedModelError | None:
    try:
        network.lower(replace(options, input_shapes=shapes))
    except UnsupportedModelError as refusal:
        return refusal
    return None
