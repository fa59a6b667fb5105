"""A call of a module's method, as a function from named tensors to named tensors."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.utils._pytree as pytree

from converter.errors import UnsupportedModelError, UsageError, suggest
from converter.ir.program import Arrays
from frontends.pytorch.graph.names import Path
from frontends.pytorch.live.tensors import to_array

_Kind = inspect.Parameter


class Method:
    """A module's method and its parameters."""

    def __init__(self, module: Any, name: str | None) -> None:
        self.module, self.name = module, name or "forward"
        function = getattr(module, self.name, None)
        if not callable(function):
            own = [key for key, x in vars(type(module)).items() if callable(x) and not key.startswith("_")]
            raise UsageError(f"{type(module).__name__} has no method '{self.name}'", suggest(self.name, own))
        self.signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
        parameters = self.signature.parameters.values()
        self.kinds = {parameter.kind for parameter in parameters}
        named = [
            parameter for parameter in parameters if parameter.kind not in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)
        ]
        self.parameters = [parameter.name for parameter in named]
        self.required = [parameter.name for parameter in named if parameter.default is _Kind.empty]

    def bind(self, sample: tuple[Any, ...] | Mapping[str, Any], fixed: Mapping[str, Any]) -> inspect.BoundArguments:
        if (
            isinstance(sample, Mapping)
            and _Kind.VAR_POSITIONAL in self.kinds
            and not set(sample) & set(self.parameters)
        ):
            sample = sample if _Kind.VAR_KEYWORD in self.kinds else tuple(sample.values())
        args, kwargs = ((), {**sample, **fixed}) if isinstance(sample, Mapping) else (sample, dict(fixed))
        for name in kwargs:
            if name not in self.parameters and _Kind.VAR_KEYWORD not in self.kinds:
                raise UsageError(f"{self.name}() has no input or argument '{name}'", suggest(name, self.parameters))
        try:
            return self.signature.bind(*args, **kwargs)
        except TypeError as error:
            example = next((name for name in self.required[len(args) :] if name not in kwargs), "NAME")
            raise UsageError(
                f"{self.name}() cannot be called: {error}",
                f"describe each input, as in --input-shape {example}=batch,3,224,224, or give --sample; "
                "fix an argument that is not a tensor with --arg NAME=JSON",
            ) from error


class Call(torch.nn.Module):  # type: ignore[misc]
    """The module that is captured. It takes and returns a list of tensors; the sample's other values are constants."""

    PREFIX = "model."  # starts every module path in the captured graph

    def __init__(self, method: Method, bound: inspect.BoundArguments) -> None:
        super().__init__()
        self.model, self.method = method.module, method.name
        self.sample: Arrays = {}
        self.paths: list[Path] = []  # the path of each result, set by `forward`
        self.rebuild = self._take_tensors(method, bound)

    def _take_tensors(self, method: Method, bound: inspect.BoundArguments) -> Any:
        leaves, spec = pytree.tree_flatten_with_path(dict(bound.arguments), lambda x: isinstance(x, torch.Size))
        for path, x in leaves:
            if isinstance(x, torch.Tensor | np.ndarray):
                keys = [str(key).strip(".[]'") for key in path]
                spread = method.signature.parameters[keys[0]].kind == _Kind.VAR_KEYWORD
                self.sample["_".join(keys[spread:])] = x if isinstance(x, np.ndarray) else to_array(x)
            elif dataclasses.is_dataclass(x) and any(map(torch.is_tensor, getattr(x, "__dict__", {}).values())):
                raise UsageError(
                    f"the sample holds tensors inside a {type(x).__name__}, where they cannot become inputs",
                    "register it with torch.export.register_dataclass, or pass the tensors in a dict",
                )

        def rebuild(tensors: Sequence[Any]) -> tuple[Any, Any]:
            supply = iter(tensors)
            given = [next(supply) if isinstance(x, torch.Tensor | np.ndarray) else x for _, x in leaves]
            arguments = pytree.tree_unflatten(given, spec)
            call = inspect.BoundArguments(method.signature, arguments)
            # Pass arguments by name if possible: a decorator that adds keywords would not see positional ones.
            if method.kinds.isdisjoint((_Kind.VAR_POSITIONAL, _Kind.POSITIONAL_ONLY)) and len(call.args) > 1:
                return call.args[:1], dict(zip(method.parameters[1:], call.args[1:], strict=False)) | call.kwargs
            return call.args, call.kwargs

        return rebuild

    def forward(self, tensors: Sequence[Any]) -> list[Any]:
        args, kwargs = self.rebuild(tensors)
        function = self.model if self.method == "forward" else getattr(self.model, self.method)
        results = list(_leaves(function(*args, **kwargs), ()))
        self.paths[:] = [path for path, _ in results]
        return [result for _, result in results]


def _leaves(result: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    children: Any
    if result is None or isinstance(result, str):
        return
    if isinstance(result, torch.Tensor | int | float | torch.SymInt | torch.SymFloat | torch.SymBool):
        yield path, result
        return
    if isinstance(result, Mapping):
        children = ((str(key), child) for key, child in result.items())
    elif dataclasses.is_dataclass(result):
        children = ((field.name, getattr(result, field.name)) for field in dataclasses.fields(result))
    elif isinstance(result, tuple | list):
        children = zip(getattr(result, "_fields", range(len(result))), result, strict=True)
    else:
        where = f" as '{'.'.join(map(str, path))}'" if path else ""
        raise UnsupportedModelError(
            f"the model returns a {type(result).__name__}{where}, which is not a tensor, list, dict or dataclass",
            "wrap the model so that it returns tensors; for a cache of transformers, pass --arg use_cache=false",
        )
    for key, child in children:
        yield from _leaves(child, (*path, key))
