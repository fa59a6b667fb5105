"""Reads a live `ExportedProgram`, or any FX graph of ATen calls."""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils._sympy.printers import PythonPrinter

from converter.errors import Refusal
from converter.ir.weights import ArrayWeight, Weight, constant

from ..graph.inline_blocks import inline_blocks
from ..graph.names import Path, argument_name, joined, output_names, stateful
from ..graph.nodes import Declared, Export, Graph, Layout, Node, Ref, Stored, flatten
from .tensors import constant_argument, element_type, to_array


def read_export(program: Any) -> Export:
    graph, _ = read_graph(program.graph_module)
    export = Export(graph, {}, {}, {}, [], list(getattr(program, "_guards_code", ())))
    tensors, tied = {**program.state_dict, **program.constants}, dict[Any, Weight]()
    signature = program.module_call_graph[0].signature
    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.USER_INPUT and isinstance(spec.arg, ConstantArgument):
            export.fixed[spec.arg.name] = spec.arg.value
        elif spec.kind == InputKind.USER_INPUT:
            export.inputs[spec.arg.name] = argument_name(spec.arg.name, signature.forward_arg_names or ())
        elif spec.kind in (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
            x = tensors[spec.target]
            memory = (x.device, x.data_ptr(), x.dtype, x.shape, x.stride(), x.is_conj())
            export.weights[spec.arg.name] = Stored(spec.target, tied.setdefault(memory, ArrayWeight(to_array(x))))
        else:
            export.fixed[spec.arg.name] = None
    specs = program.graph_signature.output_specs
    if changed := [spec.target for spec in specs if spec.kind == OutputKind.BUFFER_MUTATION]:
        raise stateful(changed[0])
    graph.outputs = [y for y, spec in zip(graph.outputs, specs, strict=True) if spec.kind == OutputKind.USER_OUTPUT]
    export.output_names = output_names(_paths(signature.out_spec))
    for symbol, bounds in program.range_constraints.items():
        lower, upper = (int(x) if x.is_Integer else None for x in (bounds.lower, bounds.upper))
        export.ranges[str(symbol)] = lower, upper
    return export


def _paths(spec: Any) -> list[Path]:
    if spec.is_leaf():
        return [()]
    children = spec.children() if hasattr(spec, "children") else spec.children_specs  # as in PyTorch 2.7
    return joined(getattr(spec.context, "_fields", spec.context), [_paths(child) for child in children])


def read_graph(module: Any) -> tuple[Graph, list[Any]]:
    """Returns the graph and the tensors that it holds as attributes, which become its last inputs."""
    graph, constants = Graph([], [], []), []
    held: dict[str, Graph] = {}

    def read(x: Any) -> Any:
        if isinstance(x, torch.fx.Node):
            return held.get(x.name) or Ref(x.name)
        if isinstance(x, list | tuple):
            return [read(part) for part in x]
        return constant_argument(x)

    calls: dict[str, Node] = {}
    for node in module.graph.nodes:
        example = node.meta.get("val")
        _declare(graph, node.name, example)
        if node.op == "placeholder":
            graph.inputs.append(node.name)
        elif node.op == "output":
            graph.outputs = flatten(read(node.args[0]))
        elif node.op == "get_attr":
            attribute = operator.attrgetter(node.target)(module)
            if isinstance(attribute, torch.Tensor):
                graph.inputs.append(node.name)
                constants.append(constant(to_array(attribute)))
            elif isinstance(attribute, torch.fx.GraphModule):
                held[node.name] = read_graph(attribute)[0]
        elif node.op != "call_function":
            raise Refusal(f"the graph calls '{node.target}', which is not an operator", "capture it with torch.export")
        elif node.target is operator.getitem and node.args[0].name in calls:
            _name_result(graph, calls[node.args[0].name], node.args[1], node.name)
        else:
            path, _ = next(reversed((node.meta.get("nn_module_stack") or {}).values()), ("", ""))
            # This is PyTorch's name for a call outside any module.
            path = "" if path.startswith("_empty_nn_module_stack") else path
            several = isinstance(example, list | tuple) or any(user.target is operator.getitem for user in node.users)
            writes = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
            returns = bool(node.users) or (example is not None and not writes)
            call = Node(
                _operator_name(node.target),
                read(node.args),
                {key: read(value) for key, value in node.kwargs.items()},
                [node.name] if returns and not several else [],
                path,
                node.meta.get("stack_trace") or "",
            )
            graph.nodes.append(call)
            if several:
                calls[node.name] = call
    return inline_blocks(graph), constants


def _name_result(graph: Graph, call: Node, position: int, name: str) -> None:
    call.outputs += [None] * (position + 1 - len(call.outputs))
    if earlier := call.outputs[position]:
        graph.nodes.append(Node("python.same", [Ref(earlier)], {}, [name], call.module))
    else:
        call.outputs[position] = name


def _operator_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    kind = "higher_order" if isinstance(target, torch._ops.HigherOrderOperator) else "python"
    return f"{kind}.{target.__name__.lstrip('_')}"


def _declare(graph: Graph, name: str, example: Any) -> None:
    if isinstance(example, torch.SymInt) and (hint := _hint(example)) is not None:
        graph.hints[name] = hint
    if not isinstance(example, torch.Tensor):
        return
    layout = None
    if example.layout == torch.strided:
        hints = [[_hint(x) for x in part] for part in (example.shape, example.stride(), [example.storage_offset()])]
        layout = Layout.known(*hints)
    graph.declared[name] = Declared(element_type(example.dtype), tuple(map(_size, example.shape)), layout)


def _hint(size: Any) -> int | None:
    return size if isinstance(size, int) else size.node.hint


def _size(size: Any) -> int | str:
    if isinstance(size, int):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_number else as_text(expression)


@functools.lru_cache(maxsize=1024)
def as_text(expression: Any) -> str:
    return str(PythonPrinter().doprint(expression))
