"""Turns run-time checks into standard operators that fail in onnxruntime when a condition is false.

Each check counts its violations, and uses the count as an index into the vector [1]. Gather fails for any index but 0.
The vector passes from check to check, and one output is multiplied by it. That changes no value, and keeps a
runtime from dropping the checks as unused.
"""

from __future__ import annotations

import math

import onnx_ir as ir

from converter.errors import UnsupportedModelError
from converter.ir import checks
from converter.ir.builder import Builder, Value
from converter.ir.editing import remove_if_unused
from converter.ir.nodes import all_nodes, bodies, dims_of, is_op
from converter.ir.origins import SOURCE_TENSORS, Origin
from converter.ir.shapes.inference import refine
from converter.targets.onnxruntime.fused.operators import is_cached_attention

_EXPAND_OPSET = 8
_MULTIPLIED_TYPES = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT32, ir.DataType.INT64)
_TYPICAL_SIZE = 64  # stands for a dynamic size when outputs are compared by size


def spell_out_checks(model: ir.Model) -> None:
    nested = [(body, node) for node in all_nodes(model.graph) for body in bodies(node)]
    for graph, owner in [(model.graph, None), *nested]:
        if own := list(filter(checks.is_check, graph)):
            _spell_out(graph, owner, own)


def drop_checks(model: ir.Model) -> None:
    for check in checks.checks_in(model.graph):
        checks.unmark(check)
        remove_if_unused(check)


def _spell_out(graph: ir.Graph, owner: ir.Node | None, own: list[ir.Node]) -> None:
    # The runtime copies the output that carries the checks, so take the smallest. If there is none, onnxruntime still
    # runs nodes whose results are unused.
    computed = [y for y in graph.outputs if isinstance(y.type, ir.TensorType) and y.producer() is not None]
    carrier = min(computed, key=_likely_elements, default=None)
    dtype = carrier.dtype if carrier and dims_of(carrier) and carrier.dtype in _MULTIPLIED_TYPES else ir.DataType.INT64
    passed: Value | None = None
    distinct = {check.inputs[0]: check for check in reversed(own) if not checks.always_holds(check.inputs[0])}
    for check in own:
        if distinct.get(check.inputs[0]) is check:
            b = Builder.before(check)
            b.origins = [Origin(checks.CHECK, checks.text_of(check))]
            passed = b.Gather(passed or b.const([1], dtype), _count_false(b, _condition(b, check, owner)), axis=0)
    if passed and carrier:
        _tie_to_output(graph, carrier, passed, own[0].version)
    for check in own:
        checks.unmark(check)
        remove_if_unused(check)


def _condition(b: Builder, check: ir.Node, owner: ir.Node | None) -> Value:
    condition = check.inputs[0]
    assert condition is not None and check.graph is not None
    if condition.const_value is None:
        return condition
    if owner is None:
        raise UnsupportedModelError(
            f"the model requires {checks.text_of(check)}, which is false for every input",
            "check the model and --input-shape",
        )
    # This body always raises. onnxruntime would evaluate a constant check while it loads the model, and fail then.
    unknown = b.cast([*check.graph.inputs, *filter(None, owner.inputs)][0], ir.DataType.BOOL)
    return b.And(unknown, b.Not(unknown))


def _count_false(b: Builder, condition: Value) -> Value:
    """As an int64 vector of one element."""
    negation = condition.producer()
    flags = b.Cast(negation.inputs[0] if is_op(negation, "Not") else b.Not(condition), to=ir.DataType.INT64)
    dims = dims_of(flags)
    if dims == (1,):
        return flags
    flat = flags if dims is not None and len(dims) == 1 else b.Reshape(flags, [-1])
    return flat if dims_of(flat) == (1,) else b.ReduceSum(flat, keepdims=1)


def _tie_to_output(graph: ir.Graph, old: Value, passed: Value, opset: int | None) -> None:
    b = Builder.at_end(graph, opset)
    b.origins = [Origin(checks.CHECK, "all passed")]
    if dims_of(old) and old.dtype == passed.dtype:
        new = b.Mul(old, passed)  # more runtimes take this than an Expand to a computed shape
    elif dims_of(old) and b.opset >= _EXPAND_OPSET:
        new = b.Expand(old, passed)
    else:  # Expand would give a scalar an axis
        new = b.Reshape(old, b.Mul(b.Shape(old), passed))
    new.shape = None
    refine(new, dims_of(old))
    new.name, new.doc_string, old.name = old.name, old.doc_string, None
    new.metadata_props.update(
        {key: old.metadata_props.pop(key) for key in old.metadata_props.keys() - {SOURCE_TENSORS}}
    )
    while old.is_graph_output():
        graph.outputs[graph.outputs.index(old)] = new


def _likely_elements(value: Value) -> float:
    dims = dims_of(value)
    if dims is None or is_cached_attention(value.producer()):  # a cache is updated in place, and must not be copied
        return math.inf
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in dims)
