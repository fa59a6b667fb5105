"""Collects each submodule's result for layer-by-layer comparison. Script modules do not support forward hooks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import torch

from converter.ir.program import Arrays

from ..live.tensors import to_array


def layer_results(module: Any, method: str, arguments: Sequence[Any], keys: Collection[str]) -> Arrays:
    """The results by `SourceTensor.key`. Calls inside a branch or loop are skipped, and not counted in the keys."""
    graph, calls, found = torch._C.Graph(), Counter[str](), list[str]()

    def inline(owner: Any, path: str, name: str, inputs: Sequence[Any]) -> Any:
        body = owner._get_method(name).graph
        values = {x.unique(): given for x, given in zip(body.inputs(), inputs, strict=True)}
        modules = {next(body.inputs()).unique(): (owner, path)}
        for node in body.nodes():
            parent, at = modules.get(node.inputsAt(0).unique(), (None, "")) if node.inputsSize() else (None, "")
            if parent is not None and node.kind() == "prim::CallMethod":
                results = [inline(parent, at, node.s("name"), [values[x.unique()] for x in node.inputs()])]
                watch(results[0], at)
            else:
                results = list(graph.appendNode(graph.createClone(node, lambda x: values[x.unique()])).outputs())
            values.update(zip((y.unique() for y in node.outputs()), results, strict=True))
            child = node.s("name") if node.kind() == "prim::GetAttr" else ""
            if parent is not None and torch._C.ModuleDict(parent).contains(child):
                modules[node.output().unique()] = parent.getattr(child), f"{at}.{child}".lstrip(".")
        return values[next(body.outputs()).unique()]

    def watch(result: Any, path: str) -> None:
        key = f"{path}#{calls[path]}" if calls[path] else path
        calls[path] += 1
        if key in keys and isinstance(result.type(), torch.TensorType):
            # Clone it, since a later call may change it in place.
            graph.registerOutput(graph.insert("aten::clone", [result]))
            found.append(key)

    inputs = [graph.addInput().setType(x.type()) for x in module._get_method(method).graph.inputs()]
    inline(module, "", method, inputs)
    graph.makeMultiOutputIntoTuple()
    results = torch._C._create_function_from_graph("layers", graph)(module, *arguments)
    return dict(zip(found, map(to_array, [results] if torch.is_tensor(results) else results or ()), strict=True))
