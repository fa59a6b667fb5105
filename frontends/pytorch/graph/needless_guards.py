"""Finds the guards that `torch.export` needed only to write down a shape. The graph is right without them.

Exporting `x[:, :128]` at a length of 8 records `length < 128`, and declares that the result has the size `length`.
The slice itself is right at any length, unless the graph goes on to use that declared size as a number.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from converter.ops.tensors import TO_THE_END

from . import aliasing
from .expressions import Expressions
from .nodes import Graph, Node, names_in

_SYMBOL = re.compile(r"\b[su]\d+\b")
_SIZE_READERS = aliasing.aten("sym_size sym_numel sym_stride sym_storage_offset")
_RESHAPES = aliasing.aten("view reshape _unsafe_view")


class Cut(NamedTuple):
    """One bound of a slice. Both parts are Python text on the graph's symbols."""

    size: str
    bound: str
    cut_nothing: bool  # off the sample


def symbols_in(size: int | str) -> set[str]:
    return set(_SYMBOL.findall(str(size)))


def loose_cuts(graph: Graph) -> list[Cut]:
    """The slices that cut nothing off the sample, along an axis whose size the graph never reads."""
    read = set(_read_symbols(graph))
    return [cut for cut in _cuts(graph) if cut.cut_nothing and symbols_in(cut.size) and not symbols_in(cut.size) & read]


def layout_tests(graph: Graph) -> Iterator[str]:
    """Comparisons that slices and reshapes make, only to find out whether their result has the input's strides."""
    yield from (f"({cut.size}) != ({cut.bound})" for cut in _cuts(graph))
    for node in graph.nodes:
        if node.family in _RESHAPES:
            before, after = _sizes(graph, *node.reads()[:1]), _sizes(graph, *node.outputs[:1])
            yield from (f"({old}) != ({new})" for old, new in zip(before, after, strict=False) if old != new)


def _cuts(graph: Graph) -> Iterator[Cut]:
    expressions = Expressions(graph)
    for node in graph.nodes:
        if node.family != "aten.slice" or len(node.args) < 3 or not isinstance(axis := node.args[1], int):
            continue
        before, after = _sizes(graph, *node.reads()[:1]), _sizes(graph, *node.outputs[:1])
        for bound in node.args[2:4] if -len(before) <= axis < len(before) == len(after) else ():
            if bound not in (None, 0, TO_THE_END):
                text = expressions.text(abs(bound) if isinstance(bound, int) else bound, expressions.declared_size)
                yield Cut(str(before[axis]), text, before[axis] == after[axis])


def _sizes(graph: Graph, name: str | None = None) -> tuple[int | str, ...]:
    return graph.declared[name].sizes if name in graph.declared else ()


def _read_symbols(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        for body in node.args:
            if isinstance(body, Graph):
                yield from _read_symbols(body)
        if node.family in _SIZE_READERS:
            yield from (symbol for size in _read_sizes(graph, node) for symbol in symbols_in(size))


def _read_sizes(graph: Graph, node: Node) -> tuple[int | str, ...]:
    sizes = _sizes(graph, *node.reads()[:1])
    axis = node.args[1] if node.family == "aten.sym_size" and len(node.args) > 1 else None
    return (sizes[axis],) if isinstance(axis, int) and -len(sizes) <= axis < len(sizes) else sizes


def false_assertions(graph: Graph) -> set[str]:
    """The conditions that torchvision's `nms` keeps at least two boxes. Export assumes that, and it is often false."""
    kept = {name for node in graph.nodes if node.family == "torchvision.nms" for name in node.outputs}
    counts = {
        x for node in graph.nodes if node.family == "aten.sym_size" and node.reads()[0] in kept for x in node.outputs
    }
    comparisons = (node for node in graph.nodes if node.operator == "python.ge" and list(node.args[1:]) == [2])
    return {name for node in comparisons if counts.intersection(node.reads()) for name in node.outputs if name}


def only_reshaped(graph: Graph) -> set[str]:
    """The tensors whose rank does not matter, since all their readers give them a new shape."""
    reshaped = {name for node in graph.nodes if node.family in _RESHAPES for name in node.reads()}
    others = {name for node in graph.nodes if node.family not in _RESHAPES for name in node.reads()}
    return reshaped - others - set(names_in(graph.outputs))
