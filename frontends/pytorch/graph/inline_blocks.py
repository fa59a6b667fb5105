"""Inlines `no_grad` and `autocast` blocks, which capture wraps as subgraphs, into the surrounding graph."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from converter.ir.dtypes import HALVES

from .nodes import Graph, Node, Ref, substitute


def inline_blocks(graph: Graph) -> Graph:
    """Inline each block, so that its writes to its inputs are visible. Nested blocks were inlined when read."""
    nodes: list[Node] = []
    for number, node in enumerate(graph.nodes):
        at = _body_position(node)
        if at is None:
            nodes.append(node)
            continue
        body = _body(node, at)
        prefix = f"block{number}."
        outer = functools.partial(_outer, dict(zip(body.inputs, node.args[at + 1 :], strict=True)), prefix)
        for inner in body.nodes:
            nodes.append(
                dataclasses.replace(
                    inner,
                    args=substitute(inner.args, outer),
                    kwargs={key: substitute(value, outer) for key, value in inner.kwargs.items()},
                    outputs=[name and prefix + name for name in inner.outputs],
                )
            )
        graph.declared.update({prefix + name: declared for name, declared in body.declared.items()})
        graph.hints.update({prefix + name: hint for name, hint in body.hints.items()})
        for name, result in zip(node.outputs, body.outputs, strict=False):
            nodes.append(Node("python.same", [outer(result)], {}, [name], node.module))
    graph.nodes = nodes
    return graph


def _outer(given: dict[str, Any], prefix: str, argument: Any) -> Any:
    return given.get(argument.name, Ref(prefix + argument.name)) if isinstance(argument, Ref) else argument


def _body(node: Node, position: int) -> Graph:
    body = node.args[position]
    if not isinstance(body, Graph):
        raise ValueError(f"{node.operator} has no subgraph")
    return body


def _body_position(node: Node) -> int | None:
    if node.operator == "higher_order.wrap_with_set_grad_enabled":
        return 1
    if node.operator != "higher_order.wrap_with_autocast":
        return None
    # The graph does not record an active autocast's casts, so keep its node: lowering will refuse it.
    (device, _, enabled, caches), body = node.args[:4], _body(node, 4)
    hides_types = device == "cpu" and caches is None  # a strict export declares the types as they are without the block
    return None if enabled and (hides_types or any(x.dtype in HALVES for x in body.declared.values())) else 4
