"""What a decoder's run-time checks say about the length of its mask."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir import symbols
from converter.ir.checks import is_check
from converter.ir.shapes.tracking import contents
from converter.ir.symbols import Dim
from converter.passes.matching import either_order, producer_of


def checked_sizes(graph: ir.Graph) -> dict[Dim, tuple[str, ir.Node]]:
    """For a check such as `total == past + new`: the name on the left and the check, by the size on the right."""
    found: dict[Dim, tuple[str, ir.Node]] = {}
    for check in filter(is_check, graph):
        equal = producer_of(check.inputs[0], "Equal")
        for left, right in either_order(equal) if equal else ():
            match contents(left), contents(right):
                case (str(name),), (str(size),) if not symbols.is_ours(name):
                    found[size] = name, check
    return found
