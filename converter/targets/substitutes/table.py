"""The table of substitutes, and those that serve any operator."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import bodies, detach
from converter.ir.rule_table import RuleTable
from converter.ir.weights import weight_of
from converter.opsets.function_bodies import expand
from converter.opsets.tables import Results, rebuilt

# By the operator that is missing. A substitute that only some limits need is not listed here.
substitute = RuleTable("substitutes")


@contextlib.contextmanager
def held(values: Sequence[Value | None]) -> Iterator[ir.Node]:
    """A node outside the graph that reads these values. Its inputs follow when they are replaced."""
    holder = ir.Node("", "Identity", values)
    try:
        yield holder
    finally:
        detach(holder)


def by_definition(b: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    """The function body that ONNX defines for the operator."""
    if bodies(node):
        return None
    with held(copies := rebuilt(b, node)) as holder:
        copy = copies[0].producer()
        return holder.inputs if copy is None or expand(copy) else None


def in_type(wide: ir.DataType, *narrow: ir.DataType) -> Callable[..., Results]:
    """A substitute that casts the inputs of the `narrow` types to `wide`, and the results back."""

    def widened(b: Builder, node: ir.Node, *inputs: Value | None) -> Results:
        def widen(x: Value) -> Value:
            weight = weight_of(x)
            return b.cast(x, wide) if weight is None else b.const(weight, wide, name=x.name)

        results = rebuilt(b, node, [widen(x) if x is not None and x.dtype in narrow else x for x in inputs])
        return [b.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]

    return widened
