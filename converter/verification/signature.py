"""Compares what the converted model declares of its inputs and outputs with the source's types, ranks and sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from converter.ir import dtypes
from converter.ir.nodes import dims_of
from converter.ir.ports import Interface, Port


def signature_differences(
    interface: Interface, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
) -> Iterator[str]:
    """The shapes of outputs are left to the samples."""
    for port, value in zip([*interface.inputs, *interface.outputs], [*inputs, *outputs], strict=True):
        if port.outer_dtype and value.dtype and value.dtype != port.outer_dtype:
            ours, theirs = dtypes.name_of(value.dtype), dtypes.name_of(port.outer_dtype)
            yield f"'{value.name}' is {ours}, and in the source {theirs}"
    for port, value in zip(interface.inputs, inputs, strict=True):
        yield from _shape_differences(port, value)


def _shape_differences(port: Port, value: ir.Value) -> Iterator[str]:
    ours, theirs = dims_of(value), port.dims
    if ours is None or theirs is None:
        return
    if len(ours) != len(theirs):
        yield f"'{value.name}' has {len(ours)} axes, and in the source {len(theirs)}"
        return
    for axis, size in enumerate(ours):
        wanted = theirs[port.permutation[axis] if port.permutation else axis]
        if isinstance(size, int) and size != wanted:
            own = "dynamic (if that is meant, say so with --input-shape)" if isinstance(wanted, str) else wanted
            yield f"axis {axis} of '{value.name}' is fixed at {size}, and in the source it is {own}"
