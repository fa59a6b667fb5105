"""Input axes that have the same name. We take them to be equal sizes, and no runtime checks that they are."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from converter.ir import symbols
from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, fed_inputs, set_dims
from converter.ir.shapes.inference import forget_shapes, infer_shapes

Axis = tuple[ir.Value, int]


def shared_sizes(graph: ir.Graph) -> dict[str, list[Axis]]:
    """The input axes that share a name, by that name."""
    axes: dict[str, list[Axis]] = {}
    for value in fed_inputs(graph):
        for axis, size in enumerate(dims_of(value) or ()):
            if isinstance(size, str) and not symbols.is_ours(size):
                axes.setdefault(size, []).append((value, axis))
    return {name: same for name, same in axes.items() if len(same) > 1}


@contextlib.contextmanager
def sizes_kept_apart(model: ir.Model) -> Iterator[None]:
    """Inside, axes with one name count as unrelated sizes. The rewritten model then needs no check."""
    repeats = [axis for axes in shared_sizes(model.graph).values() for axis in axes[1:]]
    named = {value: value.shape for value, _ in repeats}
    for value, axis in repeats:
        set_dims(value, [None if at == axis else size for at, size in enumerate(dims_of(value) or ())])
    if repeats:
        forget_shapes(model.graph)
        infer_shapes(model)
    yield
    for value, shape in named.items():
        value.shape = shape


def require_shared_sizes(graph: ir.Graph, opset: int) -> None:
    """Add a run-time check for each name. Call this after the optimiser, which would prove the checks true."""
    shared = shared_sizes(graph)
    if not shared:
        return
    # All shapes go into one vector, so that a model with many inputs needs only one more node for each.
    starts: dict[ir.Value, int] = {}
    length = 0
    for value in {value: None for axes in shared.values() for value, _ in axes}:
        starts[value], length = length, length + len(dims_of(value) or ())
    b = Builder.at_end(graph, opset)
    sizes = b.Concat(*map(b.Shape, starts), axis=0) if len(starts) > 1 else b.Shape(*starts)
    for name, axes in shared.items():
        first, *others = (starts[value] + axis for value, axis in axes)
        b.require(b.Equal(b.Gather(sizes, others, axis=0), b.Gather(sizes, [first], axis=0)), _text(name, axes))


def _text(name: str, axes: list[Axis]) -> str:
    places = [f"{value.name}.shape[{axis}]" for value, axis in axes]
    return " == ".join(places[:3]) + " == ..." * (len(places) > 3) + f" (all named {name})"
