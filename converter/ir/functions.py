"""Inlines function calls, and replaces Constant nodes with constant values."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from converter.errors import UnreadableModelError
from converter.ir.editing import replace_node
from converter.ir.nodes import all_nodes, input_at, is_op, schema_for, with_inner
from converter.ir.origins import origins_of, set_origins
from converter.ir.shapes.inference import copied
from converter.ir.weights import Weight, constant
from converter.system import limits

_AGAIN = "export the model again"


def constant_of(attributes: Iterable[ir.Attr], name: str | None) -> ir.Value:
    """The value of a Constant node with these attributes."""
    given = list(attributes)
    if len(given) != 1:
        raise UnreadableModelError(f"the Constant '{name}' has {len(given)} values", _AGAIN)
    kind, data = given[0].type.name, given[0].value
    if kind == "TENSOR":
        return constant(data if isinstance(data, Weight) else data.numpy(), name)
    return constant(np.array(data, {"FLOAT": np.float32, "INT": np.int64}.get(kind.removesuffix("S"), object)), name)


def lift_constants(graph: ir.Graph) -> None:
    for node in all_nodes(graph):
        if is_op(node, "Constant"):
            replace_node(node, [constant_of(node.attributes.values(), node.outputs[0].name)])


def copy_body(call: ir.Node, function: ir.Function) -> tuple[list[ir.Node], list[ir.Value | None]]:
    """Insert a copy of the function's nodes before the call. Returns the new nodes and the function's results."""
    assert call.graph is not None
    copier = _Copier(call, function)
    nodes = copier.nodes(function)
    call.graph.insert_before(call, nodes)
    return nodes, [copier.values[output] for output in function.outputs]


class _Copier:
    def __init__(self, call: ir.Node, function: ir.Function) -> None:
        self.values = {formal: input_at(call, index) for index, formal in enumerate(function.inputs)}
        defaults = {name: default for name, default in function.attributes.items() if default.value is not None}
        self._arguments = defaults | dict(call.attributes)
        self._origins = origins_of(call)
        self._version = call.version

    def nodes(self, originals: Iterable[ir.Node]) -> list[ir.Node]:
        copies = []
        for node in originals:
            attributes = [copy for copy in map(self._attribute, node.attributes.values()) if copy is not None]
            if is_op(node, "Constant"):
                self.values[node.outputs[0]] = constant_of(attributes, None)
                continue
            inputs = [None if value is None else self.values[value] for value in node.inputs]
            outputs = [self._fresh(value) for value in node.outputs]
            copy = ir.Node(
                node.domain, node.op_type, inputs, attributes, overload=node.overload, outputs=outputs,
                version=self._version,
            )  # fmt: skip
            set_origins(copy, self._origins)
            copies.append(copy)
        return copies

    def _fresh(self, value: ir.Value) -> ir.Value:
        copy = self.values[value] = ir.Value(name=value.name, type=copied(value.type))
        return copy

    def _attribute(self, attribute: ir.Attr) -> ir.Attr | None:
        name = attribute.name
        if attribute.ref_attr_name:
            if attribute.ref_attr_name not in self._arguments:
                return None
            attribute = self._arguments[attribute.ref_attr_name]
        if attribute.type == ir.AttributeType.GRAPH:
            return ir.AttrGraph(name, self._graph(attribute.value))
        if attribute.type == ir.AttributeType.GRAPHS:
            return ir.AttrGraphs(name, [self._graph(body) for body in attribute.value])
        return ir.Attr(name, attribute.type, attribute.value)

    def _graph(self, body: ir.Graph) -> ir.Graph:
        # A subgraph passed as an attribute may read the caller's values. Those must not be copied.
        for node in all_nodes(body):
            self.values.update((x, x) for x in node.inputs if x is not None and x not in self.values)
        inputs = [self._fresh(value) for value in body.inputs]
        nodes = self.nodes(body)
        outputs: list[ir.Value] = []
        for original in body.outputs:
            value = self.values.get(original, original)
            if value is None or value.const_value is not None:
                nodes.append(ir.Node("", "Identity", [value], version=self._version))
                value = nodes[-1].outputs[0]
            outputs.append(value)
        return ir.Graph(inputs, outputs, nodes=nodes, name=body.name)


def inline_functions(model: ir.Model) -> None:
    """Replace every call of a local function by its body, and drop the functions."""
    # A standard operator takes priority over a local function with the same name and domain.
    functions = {
        key: function
        for key, function in model.functions.items()
        if schema_for(function.name, model.opset_imports.get(function.domain, 0), function.domain) is None
    }
    if not functions:
        return
    _check_size(model.graph, functions)
    for function in functions.values():
        _adopt_opsets(model, function)
    pending = list(all_nodes(model.graph))
    while pending:
        call = pending.pop()
        if call.graph is not None and call.op_identifier() in functions:
            nodes, results = copy_body(call, functions[call.op_identifier()])
            replace_node(call, results)
            if call.graph is not None:
                raise UnreadableModelError(f"a call of '{call.op_type}' uses an output that the function lacks", _AGAIN)
            pending += [inner for node in nodes if node.graph for inner in with_inner(node)]
    used = {"", *(node.domain for node in all_nodes(model.graph))}
    for function in functions.values():
        if function.domain not in used:
            model.opset_imports.pop(function.domain, None)
    model.functions.clear()


def _check_size(graph: ir.Graph, functions: Mapping[ir.OperatorIdentifier, ir.Function]) -> None:
    calls = {key: [node.op_identifier() for node in all_nodes(function.graph)] for key, function in functions.items()}
    sizes: dict[ir.OperatorIdentifier, int] = {}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            sizes[key] = 1 + sum(sizes[callee] for callee in calls.get(key, ()))
    except graphlib.CycleError as error:
        raise UnreadableModelError(f"the function '{error.args[1][0][1]}' calls itself", _AGAIN) from error
    total = sum(sizes.get(node.op_identifier(), 1) for node in all_nodes(graph))
    limits.check("the number of nodes, with functions inlined,", total, limits.NODES)


def _adopt_opsets(model: ir.Model, function: ir.Function) -> None:
    """A function may import a different opset than its model only if its operators are the same in both."""
    for node in all_nodes(function.graph):
        own = function.opset_imports.get(node.domain) or model.opset_imports.get(node.domain, 1)
        outer = model.opset_imports.setdefault(node.domain, own)
        here, there = (schema_for(node.op_type, opset, node.domain) for opset in (own, outer))
        if (here and here.since_version) != (there and there.since_version):
            raise UnreadableModelError(
                f"the function '{function.name}' uses {node.op_type} of opset {own}, and the model has opset {outer}",
                "export the model and its functions at one opset",
            )
