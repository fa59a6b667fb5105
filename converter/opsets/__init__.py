"""From one opset to another, a version at a time. Each family of operators has its rules in a module of its own."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import onnx
import onnx_ir as ir

from converter.errors import Problem, Refusal, UnsupportedModelError, first_line
from converter.ir import runtime
from converter.ir.builder import Builder
from converter.ir.editing import remove_unused, replace_node
from converter.ir.functions import inline_functions, lift_constants
from converter.ir.nodes import all_nodes, is_op
from converter.ir.origins import Origin, origins_of
from converter.ir.shapes import infer_shapes
from converter.opsets import (  # noqa: F401  (importing a family registers its rules)
    attention,
    control_flow,
    elementwise,
    indexing,
    legacy,
    normalization,
    pooling,
    quantization,
    reductions,
    resampling,
    shaping,
)
from converter.opsets.changes import rule_for
from converter.opsets.expansion import fold_small
from converter.opsets.fitting import fit

# The IR version that each opset of ai.onnx.ml came with, where it is above 7.
_ML_IR_VERSIONS = {3: 8, 4: 9, 5: 10}


class _Obstacle(NamedTuple):
    version: int  # of the change that the node cannot cross
    reason: str


def convert_opset(model: ir.Model, opset: int) -> None:
    """Rewrite the model, whose shapes are inferred, for this opset; stamps each node with it."""
    graph, source = model.graph, model.opset_imports.get("", opset)
    if source != opset:
        if source > onnx.defs.onnx_opset_version():
            raise UnsupportedModelError(f"the model's opset, {source}, is newer than any we know", "upgrade onnx")
        if model.functions or any(is_op(node, "Constant") for node in all_nodes(graph)):
            inline_functions(model)
            lift_constants(graph)
            infer_shapes(model)
        if obstacles := _cross_versions(graph, source, opset):
            raise _refusal(obstacles, source, opset)
    for node in all_nodes(graph):
        if node.domain == "":
            node.version = opset
            pooling.mend_ceil_mode(node)
            normalization.mend_deprecated(node)
    model.opset_imports[""] = opset
    model.ir_version = max(
        runtime.ir_version_for(opset), _ML_IR_VERSIONS.get(model.opset_imports.get("ai.onnx.ml", 0), 0)
    )


def _cross_versions(graph: ir.Graph, source: int, target: int) -> dict[ir.Node, _Obstacle]:
    downward = target < source
    obstacles: dict[ir.Node, _Obstacle] = {}
    nodes = [node for node in all_nodes(graph) if node.domain == ""]
    for version in range(source, target, -1) if downward else range(source + 1, target + 1):
        near, far = (version, version - 1) if downward else (version - 1, version)
        changed, folded = _changed_at(version), False
        stuck: dict[ir.Node, _Obstacle] = {}
        while True:
            waiting = [n for n in nodes if n.op_type in changed and ((n.version or near) >= version) == downward]
            waiting = [node for node in waiting if node not in obstacles and node not in stuck]
            if not waiting and stuck and not folded:
                # What a rule needs as a constant may be computed from constants.
                fold_small(all_nodes(graph))
                remove_unused(graph)
                stuck, folded = {}, True
            elif not waiting:
                break
            else:
                stuck |= _step_all(waiting, version, near, far)
                if all(node.graph is not None for node in waiting) and not stuck:
                    break  # no node was replaced, so there are no new ones
            nodes = [node for node in all_nodes(graph) if node.domain == ""]
        obstacles |= stuck
    return {node: obstacles[node] for node in nodes if node in obstacles}


def _step_all(nodes: Iterable[ir.Node], version: int, near: int, far: int) -> dict[ir.Node, _Obstacle]:
    stuck = {}
    for node in nodes:
        if node.graph is None:
            continue
        node.version = near
        try:
            _step(node, version, far)
        except Refusal as refusal:
            stuck[node] = _Obstacle(version, refusal.message)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            stuck[node] = _Obstacle(version, f"its inputs or settings are not as expected: {first_line(error)}")
    return stuck


def _step(node: ir.Node, version: int, far: int) -> None:
    rule = rule_for(node.op_type, version, downward=far < version)
    results = rule(Builder.before(node, opset=far), node, *node.inputs) if rule else None
    if results is None:
        fit(node, far)
        return
    replace_node(node, [results] if isinstance(results, ir.Value) else results)
    if node.graph is not None:
        raise Refusal(f"opset {far} cannot give all its outputs")


@functools.cache
def _changed_at(version: int) -> frozenset[str]:
    """The operators that have a new definition in this opset."""
    return frozenset(name for name, since in _definitions() if since == version)


@functools.cache
def _definitions() -> list[tuple[str, int]]:
    return [(s.name, s.since_version) for s in onnx.defs.get_all_schemas_with_history() if s.domain == ""]


def _refusal(obstacles: Mapping[ir.Node, _Obstacle], source: int, target: int) -> UnsupportedModelError:
    problems = {}
    for node, (version, reason) in obstacles.items():
        origin = next(iter(origins_of(node)), Origin(node.op_type, node.name or ""))
        subject = "" if origin.operator == node.op_type else f"it needs ONNX's {node.op_type}, and "
        hint = f"--opset {version} or above" if target < source else f"--opset {version - 1} or below"
        problems[Problem(origin.name, origin.operator, subject + reason, hint)] = None
    operators = ", ".join(dict.fromkeys(node.op_type for node in obstacles))
    versions = [obstacle.version for obstacle in obstacles.values()]
    if target < source:
        hint = f"--opset {max(versions)}, the lowest opset that works"
    else:
        hint = (
            f"--opset {min(versions) - 1}, the highest opset that works" if min(versions) > 13 else "leave out --opset"
        )
    return UnsupportedModelError(f"opset {target} has nothing equal to this model's {operators}", hint, list(problems))
