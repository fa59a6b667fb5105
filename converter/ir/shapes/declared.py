"""The shapes that a source file declares for its outputs. They may be stale, so no rewrite relies on them."""

from __future__ import annotations

import json
from collections.abc import Sequence

import onnx_ir as ir

from converter.ir import symbols
from converter.ir.nodes import all_nodes, dims_of, set_dims
from converter.ir.symbols import Dim

_KEY = "convert.declared_shape"


def set_declared(value: ir.Value, dims: Sequence[Dim | None]) -> None:
    value.metadata_props[_KEY] = json.dumps(list(dims))


def is_damaged(key: str, text: str) -> bool:
    """Whether a `metadata_props` entry has our key, but does not hold a shape."""
    if key != _KEY:
        return False
    try:
        dims = json.loads(text)
    except (ValueError, RecursionError):
        return True
    return not isinstance(dims, list) or not all(
        isinstance(size, str | None) or (type(size) is int and abs(size) < 2**63) for size in dims
    )


def restore_declared_shapes(model: ir.Model) -> None:
    """Fill unknown output sizes from the declared shapes, unless they contradict a proven size. Call this last."""
    for node in all_nodes(model.graph):
        for value in node.outputs:
            declared = value.metadata_props.pop(_KEY, None)
            if declared is not None and value.is_graph_output():
                set_dims(value, _merged(dims_of(value), json.loads(declared)))


def _merged(proven: Sequence[Dim] | None, declared: Sequence[Dim | None]) -> Sequence[Dim | None]:
    if proven is None or len(proven) != len(declared):
        return declared if proven is None else proven
    pairs = list(zip(proven, declared, strict=True))
    if any(isinstance(stated, int) and size != stated and not symbols.is_ours(size) for size, stated in pairs):
        return proven
    return [stated if symbols.is_ours(size) else size for size, stated in pairs]
