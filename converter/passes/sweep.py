"""Applies rewrites to a graph and its subgraphs, visiting each node once."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.checks import is_check
from converter.ir.editing import replace_node
from converter.ir.nodes import bodies, dims_of, static_dims, use_count
from converter.ir.shapes import inference
from converter.ir.shapes.tracking import contents

# The value or values that replace a node's outputs. `None` leaves the node unchanged.
Replacement = ir.Value | Sequence[ir.Value | None] | None
Matcher = Callable[[ir.Node], Replacement]

_OLDEST_OPSET = 7  # before it, broadcasting meant something else
_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
_RETRIES = 4


class Rewrite(NamedTuple):
    """A matcher inserts nodes before the one that it is given. It must add none unless it returns a replacement."""

    op_types: Sequence[str]  # if empty, every operator except Identity
    matcher: Matcher


def rewrites(*op_types: str) -> Callable[[Matcher], Rewrite]:
    return functools.partial(Rewrite, op_types)


def sweep(graph: ir.Graph, *rules: Rewrite) -> bool:
    """Apply the first matching rule to each node. Returns whether anything changed."""
    return _Sweep(rules).visit(graph)


def is_standard(node: ir.Node) -> bool:
    return node.domain == "" and (node.version or 0) >= _OLDEST_OPSET


class _Sweep:
    def __init__(self, rules: Sequence[Rewrite]) -> None:
        self._matchers_for = functools.cache(functools.partial(_matchers, rules))
        self._stale: set[ir.Node] = set()  # nodes to infer again, because more is now known about their inputs

    def visit(self, graph: ir.Graph) -> bool:
        changed = False
        for node in graph:
            if not is_standard(node) or is_check(node):
                continue
            if node.op_type in _CONTROL_FLOW and sum(map(self.visit, bodies(node))):
                changed = True
                self._stale.add(node)
            if node in self._stale:
                self._infer_again(node)
            changed |= self._rewrite(node, _RETRIES)
        return changed

    def _rewrite(self, node: ir.Node, retries: int) -> bool:
        for matcher in self._matchers_for(node.op_type):
            if (found := matcher(node)) is not None:
                break
        else:
            return False
        results = [found] if isinstance(found, ir.Value) else found
        # New nodes are inserted before the current one, so the sweep will not reach them. Try the rules on this one
        # now.
        new = found.producer() if isinstance(found, ir.Value) and not use_count(found) else None
        readers = [old.uses() for old in node.outputs]
        replace_node(node, results)
        for old, result, uses in zip(node.outputs, results, readers, strict=False):
            if result is not None and (result.const_value is not None or _facts(result) != _facts(old)):
                self._stale.update(user for user, _ in uses)
        if retries and new is not None and new.graph is not None:
            self._rewrite(new, retries - 1)
        return True

    def _infer_again(self, node: ir.Node) -> None:
        if all(static_dims(output) is not None and contents(output) is None for output in node.outputs):
            return
        before = [_facts(output) for output in node.outputs]
        # An invalid node may be in a branch that is never taken. If it stays, ONNX's checker reports it later.
        with contextlib.suppress(Refusal):
            inference.infer_node(node)
        for output, known in zip(node.outputs, before, strict=True):
            if _facts(output) != known:
                self._stale.update(user for user, _ in output.uses())


def _matchers(rules: Sequence[Rewrite], op_type: str) -> list[Matcher]:
    return [matcher for op_types, matcher in rules if op_type in op_types or (not op_types and op_type != "Identity")]


def _facts(value: ir.Value) -> object:
    return dims_of(value), contents(value)
