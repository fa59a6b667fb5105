"""Edges of arithmetic, at which onnxruntime's kernels differ from the frameworks.

An exact form is slower than the plain operator, so it is written only if the graph shows that the difference can
matter. `analysis.py` finds those places, for all frontends alike.
"""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from converter.ir import symbols
from converter.ir.builder import Builder
from converter.ir.editing import replace_node
from converter.ir.nodes import all_nodes, dims_of, input_at, is_op, setting
from converter.ir.shapes.tracking import contents
from converter.targets.onnxruntime.edges import floats, integers
from converter.targets.onnxruntime.edges.analysis import Edges

ExactForm = Callable[..., floats.Results | None]

_INTEGER_FORMS: dict[str, ExactForm] = {
    "Einsum": integers.einsum,
    "Pow": integers.power,
    "ReduceProd": integers.product,
    "ReduceSum": integers.total,
}
_EXTREMES: dict[str, ExactForm] = dict.fromkeys(("GlobalMaxPool", "ReduceMax", "ReduceMin"), floats.extreme)
# How each framework treats NaN and -inf. An operator is left out if the framework's answer depends on the order of
# the elements, so that there is none to match.
_NON_FINITE_FORMS: dict[str, dict[str, ExactForm]] = {
    "pytorch": _EXTREMES | {"MaxPool": floats.max_pool, "TopK": floats.top_k},
    "tensorflow": _EXTREMES | {"MaxPool": floats.max_pool_skipping_nan},
    "megengine": _EXTREMES,
    "caffe": {"MaxPool": floats.max_pool_skipping_nan},
}


def write_exact_forms(model: ir.Model, framework: str) -> bool:
    """Rewrite a model as it was lowered from `framework`, and return whether anything changed."""
    edges, forms = Edges(model.graph), _NON_FINITE_FORMS.get(framework, {})
    # Decide for all nodes first: an exact form has divisions and tests of its own, which are not the model's.
    chosen = [(node, form) for node in all_nodes(model.graph) if (form := _form_for(node, edges, forms))]
    changed = False
    for node, form in chosen:
        if node.graph is not None and (results := form(Builder.before(node), node, *node.inputs)):
            replace_node(node, results)
            changed = True
    return changed


def _form_for(node: ir.Node, edges: Edges, non_finite_forms: dict[str, ExactForm]) -> ExactForm | None:
    x = input_at(node, 0)
    if node.domain or x is None or not isinstance(x.type, ir.TensorType):
        return None
    if node.op_type.startswith(("Reduce", "Global")) and not _has_known_axes(node, x):
        return None
    if x.type.dtype.is_integer():
        return _INTEGER_FORMS.get(node.op_type) if node.op_type in _INTEGER_FORMS and _may_be_huge(node, x) else None
    y = node.outputs[0]

    def meets_non_finite() -> bool:
        return x in edges.tested or edges.is_fed_infinities(node)

    def is_noticed() -> bool:
        """For a reduction, whose exact form is cheap."""
        return meets_non_finite() or y in edges.magnified or y in edges.returned

    match node.op_type:
        case "Sigmoid" if x.dtype != ir.DataType.DOUBLE and not _is_swish(node) and y in edges.magnified:
            return floats.sigmoid
        case "Tanh" if x.dtype == ir.DataType.FLOAT and y in edges.truncated:
            return floats.rounded_tanh
        case "Tanh" if x.dtype != ir.DataType.DOUBLE and y in edges.near_end_of_domain:
            return floats.tanh
        case "Clip" if None in (input_at(node, 1), input_at(node, 2)) and meets_non_finite():
            return floats.clip
        case "ReduceMean" | "GlobalAveragePool" if sizes := _sizes_that_may_be_zero(node, x):
            # A selection such as x[mask] is often empty, so its mean is always exact.
            return floats.mean if any(map(symbols.UNKNOWN.search, sizes)) or is_noticed() else None
        case "ReduceMax" | "ReduceMin" | "GlobalMaxPool" if not _finds_nan_itself(node, x) and is_noticed():
            return non_finite_forms.get(node.op_type)
        case "MaxPool" if meets_non_finite() or y in edges.magnified:
            return non_finite_forms.get(node.op_type)
        case "TopK" if x.dtype != ir.DataType.DOUBLE and meets_non_finite():
            return non_finite_forms.get(node.op_type)
    return None


def _has_known_axes(node: ir.Node, x: ir.Value) -> bool:
    axes = setting(node, "axes", [])
    return dims_of(x) is not None and axes is not None and bool(axes or not setting(node, "noop_with_empty_axes"))


def _may_be_huge(node: ir.Node, x: ir.Value) -> bool:
    """Sizes cannot be, nor can a sum of values that were widened from a much smaller type."""
    if x.dtype not in (ir.DataType.INT32, ir.DataType.INT64) or (node.op_type != "Pow" and _holds_sizes(x)):
        return False
    cast = x.producer()
    narrow = cast.inputs[0].dtype if is_op(cast, "Cast") and cast.inputs[0] is not None else None
    widened = narrow is not None and (narrow == ir.DataType.BOOL or (narrow.is_integer() and narrow.bitwidth <= 16))
    return not (widened and node.op_type == "ReduceSum")


def _holds_sizes(x: ir.Value) -> bool:
    return x.const_value is None and None not in (contents(x) or [None])


def _is_swish(sigmoid: ir.Node) -> bool:
    """In `x * sigmoid(x)` the tail is an activation near zero, not a probability."""
    return all(is_op(user, "Mul") and sigmoid.inputs[0] in user.inputs for user in sigmoid.outputs[0].consumers()) and (
        not sigmoid.outputs[0].is_graph_output()
    )


def _sizes_that_may_be_zero(node: ir.Node, x: ir.Value) -> list[str]:
    sizes = ((dims_of(x) or ())[axis] for axis in floats.reduced_axes(Builder.before(node), node, x))
    return [symbols.unknown() if size == 0 else str(size) for size in sizes if size == 0 or isinstance(size, str)]


def _finds_nan_itself(node: ir.Node, x: ir.Value) -> bool:
    """Some rules always write the exact form."""
    siblings = (user for user in node.outputs[0].consumers() if is_op(user, "Where"))
    return any(is_op(user.inputs[0].producer() if user.inputs[0] else None, "IsNaN") for user in siblings) and any(
        is_op(user, "ReduceL1") for user in x.consumers()
    )
