"""Python's and NumPy's own functions, in forms that keep a number traced. Rewritten code calls these in their place."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

import numpy as np
import torch

from .control.lists import OpenList
from .creation import from_old_constructor
from .numbers import MATH
from .sym_numbers import SYMBOLIC, compute
from .tensors import is_traced, leaves
from .tracer import Tracer

_CACHED = type(functools.cache(len))


def adapted(tracer: Tracer, function: Any) -> Any:
    """What to call in place of `function`."""
    kind = type(function)
    if function is type:
        return _plain_type
    if kind is BuiltinFunctionType and isinstance(function.__self__, torch.Size) and function.__name__ == "numel":
        return functools.partial(math.prod, function.__self__)
    if kind is torch.jit.ScriptFunction:  # its compiled form reads plain sizes
        return getattr(function, "_torchdynamo_inline", function)
    if kind is _CACHED:  # a cache needs plain keys
        return functools.partial(
            _either, tracer, function, lambda _, *args, **kwargs: function.__wrapped__(*args, **kwargs)
        )
    if kind is type(torch.FloatTensor) or function is torch.Tensor:
        dtype = torch.get_default_dtype() if function is torch.Tensor else function.dtype
        return functools.partial(_either, tracer, function, lambda _, *args: from_old_constructor(tracer, dtype, *args))
    if kind in (type, BuiltinFunctionType) and function in _TRACED:
        return functools.partial(_either, tracer, function, _TRACED[function])
    return function


def _either(tracer: Tracer, plain: Any, traced: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if plain in (min, max) and len(args) == 1:
        args = (list(args[0]),)
    if (
        any(map(is_traced, leaves([args, kwargs])))
        and (result := traced(tracer, *args, **kwargs)) is not NotImplemented
    ):
        return result
    return plain(*args, **kwargs)


def _plain_type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and type(args[0]) is OpenList:
        return list
    if len(args) != 1 or not is_traced(args[0]):
        return type(*args, **kwargs)
    return torch.Tensor if isinstance(args[0], torch.Tensor) else args[0].__class__


def _number(tracer: Tracer, x: Any) -> Any:
    return x.item() if isinstance(x, torch.Tensor) else x


def _on_numbers(formula: Callable[..., Any]) -> Callable[..., Any]:
    return lambda tracer, *numbers: formula(*(_number(tracer, x) for x in numbers))


def _length(_: Tracer, x: Any) -> Any:
    return x.size(0) if isinstance(x, torch.Tensor) and x.dim() else NotImplemented


def _extreme(function: str, tracer: Tracer, *args: Any, key: Any = None, **_: Any) -> Any:
    items = args if args[1:] else args[0]
    if key is not None or not all(isinstance(x, (int, float, np.number, torch.Tensor, *SYMBOLIC)) for x in items):
        return NotImplemented
    tensors = [x for x in items if isinstance(x, torch.Tensor)]
    if not tensors:
        return functools.reduce(functools.partial(compute, function), items)
    if (
        len({(x.dtype, x.dim()) for x in tensors}) > 1
        or any(isinstance(x, float) for x in items) > tensors[0].is_floating_point()
    ):
        return NotImplemented

    def chosen(first: Any, second: Any) -> Any:
        if not isinstance(first, torch.Tensor) and not isinstance(second, torch.Tensor):
            return compute(function, first, second)
        return torch.where(second < first if function == "sym_min" else second > first, second, first)

    return functools.reduce(chosen, items)


def _logarithm(x: Any, base: Any = None) -> Any:
    return compute("sym_log", x) if base is None else compute("sym_log", x) / compute("sym_log", base)


def _attention(_: Tracer, *args: Any, **kwargs: Any) -> Any:
    """An older PyTorch rejects a traced `is_causal` before the tracer sees the call, so hand the call over first."""
    if not any(isinstance(x, torch.SymBool) for x in (*args, *kwargs.values())):
        return NotImplemented
    return torch.overrides.handle_torch_function(torch.nn.functional.scaled_dot_product_attention, (), *args, **kwargs)


_as_int = _on_numbers(lambda x: compute("trunc", x + 0))
_as_float = _on_numbers(functools.partial(compute, "sym_float"))
_TRACED: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((int, np.int32, np.int64), _as_int),
    **dict.fromkeys((float, np.float64), _as_float),
    len: _length,
    torch.nn.functional.scaled_dot_product_attention: _attention,
    min: functools.partial(_extreme, "sym_min"),
    max: functools.partial(_extreme, "sym_max"),
    **{getattr(math, name): _on_numbers(functools.partial(compute, f"sym_{name}")) for name in MATH},
    **{getattr(math, name): _on_numbers(functools.partial(compute, name)) for name in ("floor", "ceil", "trunc")},
    math.log: _on_numbers(_logarithm),
    math.log10: _on_numbers(lambda x: _logarithm(x, 10)),
    math.pow: _on_numbers(lambda x, power: compute("sym_float", x) ** power),
    math.fabs: _on_numbers(lambda x: abs(compute("sym_float", x))),
    math.isqrt: _on_numbers(lambda x: compute("floor", compute("sym_sqrt", x))),
    math.hypot: _on_numbers(lambda *sides: compute("sym_sqrt", sum(x * x for x in sides))),
}
