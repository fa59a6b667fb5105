"""Traces an encoder on one image or sound, and makes the graph loop over all of them.

Many encoders loop over their images in Python, since each has its own size. With one image, those loops have one turn.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import torch
from onnx_ir import DataType

from ...pytorch.graph.input_sizes import Interface
from ...pytorch.graph.nodes import Export, Node, Ref
from .examples import Inputs
from .part import Function, Part, Tensors

_ITEM = "item"


@dataclasses.dataclass(frozen=True)
class _Packed:
    """An input in which the items lie end to end, each as long as the product of its row in `grid`, times `scale`."""

    axis: int
    grid: str
    scale: int


def looped(part: Part, inputs: Inputs) -> Part | None:
    """The part with a loop. `None` if the inputs do not show where each item lies. Its one output must be a matrix."""
    packed = {name: found for name in inputs.shapes if (found := _packing(name, inputs))}
    rows = [name for name in inputs.shapes if name not in packed]
    if len({inputs.shapes[name][0] for name in rows}) != 1:
        return None
    return dataclasses.replace(
        part,
        traced=functools.partial(_one_item, part.function, packed),
        example=part.example | {_ITEM: np.array(0)},
        finish=functools.partial(_make_loop, rows[0]),
    )


def _packing(name: str, inputs: Inputs) -> _Packed | None:
    first = inputs.examples[0]
    grids = [grid for grid, x in first.items() if x.dtype.kind == "i" and x.ndim <= 2 and grid != name]
    for grid in grids if inputs.shapes[name][0] not in {inputs.shapes[grid][0] for grid in grids} else ():
        totals = [x[grid].reshape(len(x[grid]), -1).prod(1).sum() for x in inputs.examples]
        for axis, size in enumerate(first[name].shape):
            scale = int(size // max(totals[0], 1))
            if [x[name].shape[axis] for x in inputs.examples] == [total * scale for total in totals]:
                return _Packed(axis, grid, scale)
    return None


def _one_item(function: Function, packed: dict[str, _Packed], model: Any, item: Any, **tensors: Any) -> Tensors:
    def share(name: str) -> Any:
        if name not in packed:
            return tensors[name].index_select(0, item[None])
        grid = tensors[packed[name].grid]
        lengths = (grid.prod(1) if grid.dim() == 2 else grid) * packed[name].scale
        start, length = (x.index_select(0, item[None])[0] for x in (lengths.cumsum(0) - lengths, lengths))
        return tensors[name].index_select(packed[name].axis, start + torch.arange(length.item()))

    return function(model, **{name: share(name) for name in tensors})


def _make_loop(counted: str, export: Export, interface: Interface) -> None:
    """Edit the captured graph in place. The loop has a turn for each row of the input `counted`."""
    graph, keys = export.graph, {name: key for key, name in export.inputs.items()}
    item, (features,) = keys[_ITEM], graph.outputs
    declared, outer = graph.declared[features.name], [key for key in graph.inputs if key != item]

    def call(operator: str, result: str, *args: Any, **kwargs: Any) -> Node:
        return Node(operator, list(args), kwargs, [result])

    def body(nodes: list[Node], *outputs: str) -> Any:
        inputs = [item, "so_far", *outer]
        return dataclasses.replace(graph, inputs=inputs, nodes=nodes, outputs=list(map(Ref, outputs)))

    count = call("aten.sym_size.int", "item_count", Ref(keys[counted]), 0)
    goes_on = body([count, call("aten.lt.Scalar", "has_more", Ref(item), Ref("item_count"))], "has_more")
    advance = call("aten.add.Scalar", "next_item", Ref(item), 1)
    append = call("aten.cat.default", "appended", [Ref("so_far"), features], 0)
    turn = body([*graph.nodes, advance, append], "next_item", "appended")
    arguments = [goes_on, turn, [Ref("first_item"), Ref("no_features")], list(map(Ref, outer))]
    graph.nodes = [
        call("aten.zeros.default", "first_item", [], dtype=DataType.INT64),
        call("aten.zeros.default", "no_features", [0, declared.sizes[1]], dtype=declared.dtype),
        Node("higher_order.while_loop", arguments, {}, ["last_item", "all_features"], "items"),
    ]
    graph.inputs, graph.outputs = outer, [Ref("all_features")]
    del export.inputs[item], interface.shapes[_ITEM]
