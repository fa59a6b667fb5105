"""A call of a module's method, as a function from named tensors to named tensors."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from converter.errors import UnsupportedModelError, UsageError, suggest
from converter.ir.program import Arrays

from ..graph.names import Path
from .nesting import is_array, nested_leaves, with_arrays
from .tensors import to_array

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


class Call:
    """A call that takes and returns a list of tensors. The sample's other values are constants."""

    def __init__(self, method: Method, bound: inspect.BoundArguments) -> None:
        self.model, self._method, self._arguments = method.module, method, dict(bound.arguments)
        self.sample: Arrays = {}
        self.paths: list[Path] = []  # the path of each result, set by `forward`
        for path, x in nested_leaves(self._arguments):
            if is_array(x):
                spread = method.signature.parameters[str(path[0])].kind == _Kind.VAR_KEYWORD
                self.sample["_".join(map(str, path[spread:]))] = x if isinstance(x, np.ndarray) else to_array(x)

    def rebuild(self, tensors: Sequence[Any]) -> tuple[Any, Any]:
        """The arguments and keywords, with `tensors` in place of the sample's."""
        method = self._method
        call = inspect.BoundArguments(method.signature, with_arrays(self._arguments, iter(tensors)))
        # Pass arguments by name if possible: a decorator that adds keywords would not see positional ones.
        if method.kinds.isdisjoint((_Kind.VAR_POSITIONAL, _Kind.POSITIONAL_ONLY)) and len(call.args) > 1:
            return call.args[:1], dict(zip(method.parameters[1:], call.args[1:], strict=False)) | call.kwargs
        return call.args, call.kwargs

    def forward(self, tensors: Sequence[Any]) -> list[Any]:
        args, kwargs = self.rebuild(tensors)
        name = self._method.name
        function = self.model if name == "forward" else getattr(self.model, name)
        results = [(path, y) for path, y in nested_leaves(function(*args, **kwargs)) if _is_output(path, y)]
        self.paths[:] = [path for path, _ in results]
        return [torch.as_tensor(y) if isinstance(y, np.ndarray | np.generic) else y for _, y in results]


def _is_output(path: Path, result: Any) -> bool:
    if result is None or isinstance(result, str | torch.dtype | torch.device | type):
        return False
    if isinstance(result, int | float | np.number | np.bool_ | torch.SymInt | torch.SymFloat) or is_array(result):
        return True
    where = f" as '{'.'.join(map(str, path))}'" if path else ""
    raise UnsupportedModelError(
        f"the model returns a {type(result).__name__}{where}, which is not a tensor or a number, and holds no tensor",
        "wrap the model so that it returns tensors",
    )
