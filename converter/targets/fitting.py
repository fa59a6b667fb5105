"""Fits a model to a profile: replaces the nodes that can be replaced, and lists those that are left."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ir.editing import remove_if_unused, remove_unused, replace_node
from converter.ir.nodes import all_nodes, bodies, dims_of, fed_inputs, operands, static_dims, with_inner
from converter.ir.origins import Origin, origins_of
from converter.report import Problem
from converter.targets.facts import is_size_arithmetic
from converter.targets.profile import Limit, Profile
from converter.targets.substitutes import substitute_for
from converter.targets.substitutes.table import held

# A substitute's own nodes may need substitutes. This also ends a circle of them.
_DEEPEST = 4
_WRAPPED = "convert.wrapped_for"  # marks a node that is inside its own workaround, with the profile's name
_ELSEWHERE = "choose another --target, or end the graph before this layer with --output-tensor"


def fit(model: ir.Model, profile: Profile) -> bool:
    """Returns whether anything changed."""
    fitter = _Fitter(model, profile)
    unfit = [node for node in all_nodes(model.graph) if fitter.limit_of(node)]
    changed = [node.graph is not None and fitter.replace(node, _DEEPEST) for node in unfit]
    if unfit:
        remove_unused(model.graph)
    return any(changed)


def misfits(model: ir.Model, profile: Profile) -> list[Problem]:
    """What the runtime refuses, gets wrong or leaves to the CPU, by source layer."""
    return list(dict.fromkeys(_Fitter(model, profile).problems(model.graph)))


def dynamic_inputs(model: ir.Model, profile: Profile) -> list[Problem]:
    """The inputs that keep a runtime that needs fixed sizes from taking any of the model."""
    inputs = [x for x in fed_inputs(model.graph) if profile.needs_fixed_sizes and static_dims(x) is None]
    flags = " ".join(f"--input-shape {x.name}={_with_blanks(dims_of(x))}" for x in inputs)
    message, hint = f"{profile.runtime} needs fixed sizes", f"{flags}, with a number for each N"
    return [Problem(x.name or "", "input", message, hint) for x in inputs]


def _with_blanks(dims: Sequence[int | str] | None) -> str:
    return "N,..." if dims is None else ",".join(str(size) if isinstance(size, int) else "N" for size in dims)


class _Fitter:
    def __init__(self, model: ir.Model, profile: Profile) -> None:
        self._profile, self._seen = profile, set(all_nodes(model.graph))
        self._limits_for = functools.cache(self._limits)

    def _limits(self, domain: str, op_type: str) -> list[Limit]:
        name, known = f"{domain}.{op_type}" if domain else op_type, self._profile.operators
        if known is not None and name not in known:
            return [Limit(name, f"has no {name}", instead=None if domain else substitute_for(op_type))]
        return [limit for limit in self._profile.limits if {name, "*"}.intersection(limit.operators.split())]

    def limit_of(self, node: ir.Node) -> Limit | None:
        wrapped = node.metadata_props.get(_WRAPPED) == self._profile.name
        limits = self._limits_for(node.domain, node.op_type)
        limit = next((limit for limit in limits if not (wrapped and limit.wraps) and limit.applies(node)), None)
        # A runtime that falls back computes sizes on the CPU in any case.
        return None if limit and self._profile.falls_back and is_size_arithmetic(node) else limit

    def replace(self, node: ir.Node, depth: int) -> bool:
        """Replace the node only if all that takes its place fits. Returns whether the graph fits here now."""
        if (limit := self.limit_of(node)) is None:
            return True
        if limit.instead is None or not depth:
            return False
        try:
            found = limit.instead(Builder.before(node), node, *node.inputs)
        except Refusal:
            return False
        if found is None:
            return False
        with held([found] if isinstance(found, ir.Value) else found) as holder:
            added = self._new_nodes(holder.inputs)
            for new in added:
                if new.op_type == node.op_type and (limit.wraps or _WRAPPED in node.metadata_props):
                    new.metadata_props[_WRAPPED] = self._profile.name
            fits = all(new.graph is None or self.replace(new, depth - 1) for new in added)
            results = holder.inputs
        if fits:
            replace_node(node, results)
        for producer in (result.producer() for result in results if result is not None):
            if producer is not None:
                remove_if_unused(producer)
        return fits and node.graph is None

    def _new_nodes(self, results: Sequence[ir.Value | None]) -> list[ir.Node]:
        """The nodes that a substitute has added to compute these values, with those of their subgraphs."""
        found: list[ir.Node] = []
        pending = list(results)
        while pending:
            value = pending.pop()
            if value is not None and (node := value.producer()) is not None and node not in self._seen:
                found += (added := with_inner(node))
                self._seen.update(added)
                pending += operands(node)
        return found[::-1]

    def problems(self, graph: ir.Graph) -> Iterator[Problem]:
        for node in graph:
            if limit := self.limit_of(node):
                yield self._problem(node, limit)
            else:
                for body in bodies(node):
                    yield from self.problems(body)

    def _problem(self, node: ir.Node, limit: Limit) -> Problem:
        origin = next(iter(origins_of(node)), Origin(node.op_type, node.name or ""))
        subject = "" if origin.operator == node.op_type else f"it becomes ONNX's {node.op_type}, and "
        hint = limit.hint or (None if self._profile.falls_back else _ELSEWHERE)
        return Problem(origin.name, origin.operator, f"{subject}{self._profile.runtime} {limit.reason}", hint)
