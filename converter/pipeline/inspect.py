"""`inspect` and `operators`: what a model contains, and what can be converted."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_ir as ir

from converter.errors import UnsupportedModelError, one_line
from converter.frontend.discovery import detect, frontends, frontends_of
from converter.frontend.plugins import load_installed
from converter.ir.checks import constraints_of
from converter.ir.naming import fresh_names
from converter.ir.nodes import NESTED, all_nodes, captured_values
from converter.ir.origins import origins_of
from converter.ir.program import Program
from converter.ir.weights import Weight, weight_of
from converter.options import NEWEST_OPSET, Options
from converter.pipeline.describe import describe_model, describe_value
from converter.pipeline.target import inspect_for, read_with_profile
from converter.report import Problem, Target, TensorInfo
from converter.report.text import tensor_text
from converter.system.source import Source


@dataclass
class Inspection:
    """A model's description. If only part of it converts, this describes that part, and `problems` lists the rest."""

    source: dict[str, str]
    inputs: list[TensorInfo] = field(default_factory=list)
    outputs: list[TensorInfo] = field(default_factory=list)
    nodes: int = 0
    operators: dict[str, int] = field(default_factory=dict)  # counts by source operator, most common first
    parameters: int = 0
    bytes: int = 0
    weight_files: dict[str, int] = field(default_factory=dict)  # bytes by file, for weights that stay on disk
    models: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    target: Target | None = None  # with `--target`, if the model has no `problems`
    graph: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"status": "ok", **dataclasses.asdict(self)}


def inspect_model(source: Source, options: Options, with_graph: bool) -> Inspection:
    problems: list[Problem] = []
    target = None
    try:
        program, profile = read_with_profile(source, options)
        target = inspect_for(program, profile) if profile.name else None
    except UnsupportedModelError as error:
        (frontend, kind), problems = detect(source, options.source.from_), list(error.problems)
        if not problems:
            raise
        program = Program(frontend.framework, kind or "", {"model": error.partial} if error.partial else {})
    result = Inspection({"framework": program.framework, "format": program.format}, problems=problems, target=target)
    result.models, result.constraints = list(program.models), list(program.constraints)
    operators = Counter(problem.operator for problem in problems)
    weights: dict[Weight, None] = {}
    for model in program.models.values():
        described, nodes = describe_model(model), list(all_nodes(model.graph))
        result.inputs += described.inputs
        result.outputs += described.outputs
        result.nodes += described.nodes
        result.constraints += [text for text in constraints_of(model.graph) if text not in result.constraints]
        if program.framework == "onnx":
            operators.update(node.op_type for node in nodes)
        else:
            operators.update(origin.operator for origin in origins_of(*nodes))
        read = [*(value for node in nodes for value in node.inputs), *model.graph.outputs]
        # Skip constants with no name and no file: our rules made them, so they are not the model's parameters.
        weights.update(
            (w, None) for x in read if x and isinstance(w := x.const_value, Weight) and (x.name or w.files())
        )
    result.operators = dict(operators.most_common())
    for weight in weights:
        result.parameters += weight.size
        result.bytes += weight.nbytes
        for file in weight.files()[:1]:
            name = os.path.relpath(file)
            result.weight_files[name] = result.weight_files.get(name, 0) + weight.nbytes
    if with_graph:
        lines = (_graph_lines(name, model.graph, fresh_names(model.graph)) for name, model in program.models.items())
        result.graph = "\n".join(one_line(line) for model_lines in lines for line in model_lines)
    return result


def _graph_lines(title: str, graph: ir.Graph, names: dict[ir.Value | ir.Node, str], indent: str = "") -> Iterator[str]:
    def declared(value: ir.Value) -> str:
        return tensor_text(dataclasses.replace(describe_value(value), name=names[value]))

    def operand(value: ir.Value | None) -> str:
        weight = weight_of(value)
        if value is None or weight is None:
            return "_" if value is None else names[value]
        return str(weight.numpy().tolist()) if weight.size <= 8 and not value.name else f"<{declared(value)}>"

    outer = [names[value] for value in captured_values(graph) if weight_of(value) is None] if indent else []
    yield f"{indent}{title}({', '.join(map(declared, graph.inputs))})" + (
        f" captures {', '.join(outer)}" if outer else ""
    )
    for node in graph:
        nested = {a.name: a for a in node.attributes.values() if a.type in NESTED}
        settings = [f"{name}={_short(a.value)}" for name, a in sorted(node.attributes.items()) if name not in nested]
        operator = ".".join(filter(None, (node.domain, node.op_type)))
        call = f"{operator}({', '.join([*map(operand, node.inputs), *settings])})"
        origins = ", ".join(f"{origin.operator} {origin.name}" for origin in origins_of(node))
        yield f"{indent}  {', '.join(map(declared, node.outputs))} = {call}" + (f"  # {origins}" if origins else "")
        for name, attribute in nested.items():
            for body in [attribute.value] if attribute.type == ir.AttributeType.GRAPH else attribute.value:
                yield from _graph_lines(name, body, names, indent + "    ")
    yield f"{indent}  return {', '.join(map(operand, graph.outputs))}"


def _short(value: object) -> str:
    text = str(list(value) if isinstance(value, tuple) else value)
    return text if len(text) <= 60 else text[:57] + "..."


def supported_operators(framework: str | None = None) -> dict[str, list[str]]:
    """The operators of each rule table. ONNX needs no rules, so all its standard operators are listed."""
    load_installed()
    chosen = frontends_of(framework) if framework else frontends()
    listed = {table.name: sorted(table.rules) for frontend in chosen for table in frontend.rule_tables()}
    if any(frontend.name in ("onnx", "ir") for frontend in chosen):
        schemas = onnx.defs.get_all_schemas_with_history()
        listed["onnx"] = sorted({s.name for s in schemas if s.domain == "" and s.since_version <= NEWEST_OPSET})
    return listed
