"""Converts a model from one opset to another. Each family of operators has its rules in its own module."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from converter.errors import UnsupportedModelError
from converter.ir.functions import inline_functions, lift_constants
from converter.ir.nodes import all_nodes, is_op
from converter.ir.origins import Origin, origins_of
from converter.ir.shapes.inference import infer_shapes
from converter.opsets import (  # noqa: F401  (importing a family registers its rules)
    attention,
    control_flow,
    elementwise,
    grid_sampling,
    indexing,
    legacy,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resampling,
    shaping,
)
from converter.opsets.stepping import Obstacle, apply_final_rules, step_through_versions
from converter.options import LOWEST_OPSET, NEWEST_OPSET
from converter.report import Problem
from converter.system import ort

# The newest opset whose changes have been checked for whether they need a rule.
NEWEST_SOURCE_OPSET = 29
# The IR version that each opset of ai.onnx.ml requires, if that is above 7.
_ML_IR_VERSIONS = {3: 8, 4: 9, 5: 10}


def convert_opset(model: ir.Model, opset: int) -> None:
    """Convert the model to this opset, and set each node's `version` to it. Shapes must already be inferred."""
    graph, source = model.graph, model.opset_imports.get("", opset)
    obstacles = {}
    if source != opset:
        if source > NEWEST_SOURCE_OPSET:
            raise UnsupportedModelError(
                f"the model's opset, {source}, is newer than this release can convert", "leave out --opset"
            )
        if model.functions or any(is_op(node, "Constant") for node in all_nodes(graph)):
            inline_functions(model)
            lift_constants(graph)
            infer_shapes(model)
        obstacles = step_through_versions(graph, source, opset)
    obstacles |= apply_final_rules(graph, opset, skipped=obstacles)
    if obstacles:
        raise _refusal(obstacles, opset)
    model.opset_imports[""] = opset
    for_ml = _ML_IR_VERSIONS.get(model.opset_imports.get("ai.onnx.ml", 0), 0)
    model.ir_version = max(ort.ir_version_for(opset), for_ml)


def _refusal(obstacles: Mapping[ir.Node, Obstacle], opset: int) -> UnsupportedModelError:
    choices = range(LOWEST_OPSET, NEWEST_OPSET + 1)
    problems: dict[Problem, None] = {}
    for node, (nearest, reason) in obstacles.items():
        origin = next(iter(origins_of(node)), Origin(node.op_type, node.name or ""))
        subject = "" if origin.operator == node.op_type else f"it becomes ONNX's {node.op_type}, and "
        hint = f"--opset {nearest}" if nearest in choices else None
        problems[Problem(origin.name, origin.operator, subject + reason, hint)] = None
    allowed = [obstacle.nearest for obstacle in obstacles.values()]
    best, end = (max(allowed), "lowest") if max(allowed) > opset else (min(allowed), "highest")
    hint = f"--opset {best}, the {end} opset that works" if best in choices else "leave out --opset"
    operators = ", ".join(dict.fromkeys(node.op_type for node in obstacles))
    return UnsupportedModelError(f"opset {opset} has nothing equal to this model's {operators}", hint, list(problems))
