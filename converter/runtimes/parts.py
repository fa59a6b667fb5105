"""Turns some of a graph's nodes into a separate model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import cast

import onnx
import onnx_ir as ir

from converter.formats.onnx_writer import Location, to_proto
from converter.ir.naming import fresh_names
from converter.ir.nodes import operands, with_inner
from converter.ir.program import Arrays
from converter.ir.weights import Weight
from converter.system import ort

# Takes a part's inputs by name, and returns its outputs by name.
Kernel = Callable[[Arrays], Arrays]


def give_unique_names(graph: ir.Graph) -> None:
    """Make every name unique, because parts pass values to each other by name."""
    for thing, name in fresh_names(graph).items():
        if isinstance(thing, ir.Node) or thing.const_value is None:
            thing.name = name


def inputs_of(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """The inputs of a group of nodes: the outside values, except weights, that they or their subgraphs read."""
    made = {value for node in nodes for value in node.outputs}
    return list({x: None for node in nodes for x in operands(node) if x not in made and x.const_value is None})


def outputs_of(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """The outputs of a group of nodes: their results that are graph outputs or that other nodes read."""
    inside = {inner for node in nodes for inner in with_inner(node)}
    results = (value for node in nodes for value in node.outputs)
    return [y for y in results if y.is_graph_output() or any(user not in inside for user, _ in y.uses())]


def as_model(nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], opsets: Mapping[str, int]) -> ir.Model:
    """A read-only model of these nodes, for writing to a file. The nodes stay in their own graph."""
    view = ir.GraphView(inputs_of(nodes), outputs, nodes=nodes, name="part", opset_imports=dict(opsets))
    return ir.Model(cast(ir.Graph, view), ir_version=ort.ir_version_for(opsets.get("", 0)), producer_name="convert")


def with_weights_as_inputs(
    model: ir.Model, chosen: Callable[[ir.Value, Weight], bool]
) -> tuple[onnx.ModelProto, dict[str, Weight]]:
    """Serialize a model with the chosen weights of its main graph turned into inputs. Also returns those weights."""
    names, main, weights = fresh_names(model.graph), set(model.graph), {}

    def place(value: ir.Value, weight: Weight) -> Location | None:
        if not (chosen(value, weight) and any(user in main for user, _ in value.uses())):
            return None
        weights[names[value]] = weight
        return Location("", 0)

    proto = to_proto(model, place, names)
    kept = [tensor for tensor in proto.graph.initializer if tensor.name not in weights]
    proto.graph.ClearField("initializer")
    proto.graph.initializer.extend(kept)
    declared = {value.name for value in proto.graph.input}
    for name, weight in weights.items():
        if name not in declared:
            proto.graph.input.append(onnx.helper.make_tensor_value_info(name, weight.dtype.value, weight.dims))
    return proto, weights
