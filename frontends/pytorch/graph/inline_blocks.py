"""Splices `no_grad` and `autocast` blocks, which capture wraps as subgraphs, into the graph around them."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from onnx_ir import DataType

from frontends.pytorch.graph.nodes import Graph, Node, Ref, substitute

_HALVES = (DataType.FLOAT16, DataType.BFLOAT16)


def inline_blocks(graph: Graph) -> Graph:
    """A block may write to its inputs, so its nodes must be seen beside the others. Inner blocks come inlined."""
    nodes: list[Node] = []
    for number, node in enumerate(graph.nodes):
        at = _body_position(node)
        if at is None:
            nodes.append(node)
            continue
        body: Graph = node.args[at]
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


def _body_position(node: Node) -> int | None:
    if node.operator == "higher_order.wrap_with_set_grad_enabled":
        return 1
    if node.operator != "higher_order.wrap_with_autocast":
        return None
    # The casts of an autocast that takes effect are not in the graph. Its node stays, to be refused.
    enabled, body = node.args[2], node.args[4]
    return None if enabled and any(declared.dtype in _HALVES for declared in body.declared.values()) else 4
