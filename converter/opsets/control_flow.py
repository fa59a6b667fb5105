"""Scan, and optional values."""

from __future__ import annotations

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.opsets.tables import Results, down, up


@up(9)("Scan")
def without_batch_axis(b: Builder, node: ir.Node, lengths: Value | None, *inputs: Value) -> Results:
    """In opset 8 every input has a batch axis. Add an outer Scan that iterates over that axis."""
    if lengths is not None:
        raise Refusal(f"opset {b.opset} has no input 'sequence_lens'")
    settings = {**node.attributes, "directions": None, "scan_input_directions": setting(node, "directions")}
    results = b.scan([], inputs, lambda *rows: b.node("Scan", rows, settings, len(node.outputs)))
    del node.attributes["body"]  # the new Scan owns the body now
    return results


@down(18)("OptionalHasElement")
def of_a_plain_value(b: Builder, node: ir.Node, x: Value | None = None) -> Results:
    return None if x is not None and isinstance(x.type, ir.OptionalType | None) else b.const(x is not None)


@down(18)("OptionalGetElement")
def from_a_plain_value(b: Builder, node: ir.Node, x: Value) -> Results:
    return None if isinstance(x.type, ir.OptionalType | None) else x
