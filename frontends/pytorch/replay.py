"""Replays a graph on PyTorch's own operators. Unlike `torch.export.load`, this runs no code that a file holds."""

from __future__ import annotations

import collections
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from converter.ir.program import Arrays, NoReference
from converter.ir.weights import Array
from converter.ops.complex import COMPLEX_PARTS

from .graph.aliasing import needed_nodes
from .graph.nodes import Export, Graph, Ref, flatten, names_in, substitute
from .live import tensors
from .lowering.walk import inner_names
from .rules import rule

Body = Callable[..., list[Any]]


def replay(export: Export, inputs: Arrays, inner: Sequence[str] = ()) -> tuple[list[Any], Arrays]:
    """Run the graph. Returns its outputs, and the intermediate values whose keys are in `inner`."""
    graph, values = export.graph, dict(export.fixed)
    tensor_of = functools.cache(lambda weight: tensors.to_tensor(weight.numpy()))
    values |= {key: tensor_of(stored.weight) for key, stored in export.weights.items()}
    for key, name in export.inputs.items():
        x, declared = tensors.to_tensor(inputs[name]), graph.declared.get(key)
        paired = declared and declared.dtype in COMPLEX_PARTS and not x.is_complex()
        values[key] = torch.view_as_complex(x) if paired else x if declared else int(x)
    keys = {name: f"{path}#{n}" if n else path for name, path, n in inner_names(graph, needed_nodes(graph))}
    asked = set(inner)
    found: dict[str, Any] = {}
    with torch.no_grad(), tensors.quietly():
        outputs = _run(graph, values, {name: key for name, key in keys.items() if key in asked}, found)
    return outputs, found


def as_arrays(results: Sequence[Any]) -> list[Array]:
    """Convert the results to arrays. `None` and strings are dropped, as they are from the converted model."""
    return [
        tensors.to_array(y) if torch.is_tensor(y) else np.asarray(y, np.float32 if isinstance(y, float) else None)
        for y in results
        if y is not None and not isinstance(y, str)
    ]


def _run(graph: Graph, values: dict[str, Any], wanted: Mapping[str, str], found: Arrays) -> list[Any]:
    def resolve(x: Any) -> Any:
        if isinstance(x, Graph):
            return lambda *inputs: _run(x, dict(zip(x.inputs, inputs, strict=True)), {}, {})
        return values[x.name] if isinstance(x, Ref) else tensors.argument(x)

    nodes = needed_nodes(graph)
    last_reader = {name: node for node in nodes for name in node.reads()} | dict.fromkeys(names_in(graph.outputs))
    for node in nodes:
        kwargs = {key: substitute(x, resolve) for key, x in node.kwargs.items()}
        results = _function(node.operator)(*substitute(node.args, resolve), **kwargs)
        for name, result in zip(node.outputs, flatten(results), strict=False):
            if name and name in wanted:
                # Copy it, since a later call may change it in place.
                found[wanted[name]] = tensors.to_array(result).copy()
            if name:
                values[name] = result
        for name in node.reads():
            if last_reader[name] is node:
                values.pop(name, None)
    return flatten(substitute(graph.outputs, resolve))


def _while_loop(goes_on: Body, body: Body, carried: list[Any], others: list[Any]) -> list[Any]:
    while goes_on(*carried, *others)[0]:
        carried = body(*carried, *others)
    return carried


def _scan(body: Body, carried: list[Any], scanned: list[Any], others: list[Any]) -> list[Any]:
    steps = []
    for slices in zip(*scanned, strict=True):
        results = body(*carried, *slices, *others)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    return [*carried, *map(torch.stack, zip(*steps, strict=True))]


def _loop(count: int | None, goes_on: bool, body: Body, carried: list[Any], others: list[Any], **_: Any) -> list[Any]:
    done = 0
    while goes_on and (count is None or done < count):
        goes_on, *carried = body(done, *carried, *others)
        done += 1
    return carried


_OWN: dict[str, Callable[..., Any]] = {
    "higher_order.cond": lambda choice, then, otherwise, operands: (then if choice else otherwise)(*operands),
    "higher_order.while_loop": _while_loop,
    "higher_order.scan": _scan,
    "higher_order.map_impl": lambda body, scanned, others: _scan(body, [], scanned, others),
    "python.if": lambda choice, then, otherwise, others, **_: (then if choice else otherwise)(*others),
    "python.loop": _loop,
    "python.list": lambda dtype, dims, items: collections.deque(items),  # a list would count as several results
    "python.append": lambda items, x: collections.deque([*items, x]),
    "python.item_at": operator.getitem,
    "python.length": len,
    "python.join": lambda items, dim, stack: (torch.stack if stack else torch.cat)(list(items), dim),
    "python.same": lambda x: x,
    "python.round": round,
    "python.check": lambda condition, text: None,
}


def _function(name: str) -> Callable[..., Any]:
    found = _OWN.get(name)
    if found is None and name.startswith("python.") and name in rule:
        plain = name.removeprefix("python.")
        homes = ((operator, plain), (math, plain), (math, plain.removeprefix("sym_")), (torch, plain))
        found = next((getattr(*home) for home in homes if hasattr(*home)), None)
    found = found or tensors.operator_named(name)
    if found is None:
        raise NoReference(f"this PyTorch has no operator {name}; verify with --expect FILE.npz")
    return found
