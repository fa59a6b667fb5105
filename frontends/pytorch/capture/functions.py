"""PyTorch's Python functions that the tracer carries out itself. One that returns `NotImplemented` runs as usual."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from . import indexing
from .creation import from_nested, from_old_constructor, holds_traced
from .sym_numbers import decided, fixed, unwrap
from .tensors import Traced, aten, leaves, sample_value
from .tracer import Tracer

Handler = Callable[..., Any]
Tensor = torch.Tensor
# Each takes the tracer, then the function's arguments.
FUNCTIONS: dict[Any, Handler] = {Tensor.__getitem__: indexing.get_item, Tensor.__setitem__: indexing.set_item}


def handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        FUNCTIONS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _is_wrapped(x: Any) -> bool:
    """Whether `vmap` or `grad` has put its own tensor around ours."""
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(x))


# Sizes


@handles(torch.numel, Tensor.numel, Tensor.nelement)
def _numel(_: Tracer, input: Any) -> Any:
    return input.numel() if isinstance(input, Traced) else NotImplemented


@handles(Tensor.size, Tensor.shape.__get__)
def _size(_: Tracer, x: Any, dim: int | None = None) -> Any:
    return x.size(dim) if isinstance(x, Traced) else NotImplemented


@handles(Tensor.__len__)
def _length(_: Tracer, x: Any) -> Any:
    return fixed(x.size(0)) if isinstance(x, Traced) and x.dim() else NotImplemented


@handles(Tensor.stride)
def _stride(tracer: Tracer, x: Any, dim: int | None = None) -> Any:
    if not isinstance(x, Traced):
        return NotImplemented
    with tracer.paused():
        strides = x.entry.strides()
    if strides is None:
        tracer.refuse("the model reads the strides of a slice of dynamic size", "call contiguous() on it first")
        return NotImplemented
    return tuple(strides) if dim is None else strides[dim]


# Values that leave PyTorch


@handles(Tensor.item)
def _item(tracer: Tracer, x: Any) -> Any:
    return NotImplemented if _is_wrapped(x) else tracer.item(x)


def _converted(kind: type, tracer: Tracer, x: Any) -> Any:
    if kind is bool:
        return decided(tracer.item(x))
    return kind(fixed(tracer.item(x)))


for _method, _kind in {"__bool__": bool, "is_nonzero": bool, "__int__": int, "__float__": float}.items():
    FUNCTIONS[getattr(Tensor, _method)] = functools.partial(_converted, _kind)


@handles(Tensor.__index__)
def _index(tracer: Tracer, x: Any) -> Any:
    if x.is_floating_point() or math.prod(tracer.entry(x).value.shape) != 1:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(fixed(tracer.item(x)))


@handles(Tensor.tolist)
def _to_list(tracer: Tracer, x: Any) -> Any:
    if tracer.entry(x).is_known:
        with tracer.paused():
            return tracer.entry(x).value.tolist()
    if not x.dim():
        return tracer.item(x)
    return [_to_list(tracer, aten.select.int(x, 0, at)) for at in range(fixed(x.size(0)))]


@handles(Tensor.numpy, Tensor.__array__)
def _to_numpy(tracer: Tracer, x: Any, dtype: Any = None, **_: Any) -> Any:
    entry = tracer.entry(x)
    if not entry.is_known:
        tracer.questions.leave_trace(entry.reach, "NumPy")
        with tracer.paused():
            return np.asarray(tracer.data_of(entry).numpy(), dtype)
    return np.asarray(tracer.lend(entry), dtype)


@handles(Tensor.__dlpack__, Tensor.__reduce_ex__, Tensor.apply_, Tensor.map_, Tensor.backward, torch.autograd.backward)
def _untraceable(tracer: Tracer, x: Any, *_: Any, **__: Any) -> Any:
    if any(isinstance(part, Traced) for part in leaves(x)):
        tracer.refuse(
            "the model hands a tensor to code that cannot be traced",
            "compute with PyTorch's operators; for gradients, use torch.autograd.grad",
        )
    return NotImplemented


@handles(Tensor.__repr__, Tensor.__format__)
def _text(tracer: Tracer, x: Any, *_: Any, **__: Any) -> str:
    return f"tensor of {x.dtype}"


@handles(Tensor.data_ptr)
def _address(tracer: Tracer, x: Any) -> Any:
    with tracer.paused():
        return sample_value(x).data_ptr()


@handles(Tensor.__deepcopy__)
def _deep_copy(_: Tracer, x: Any, memo: Any) -> Any:
    return x.clone()


@handles(torch.equal, Tensor.equal)
def _equal(tracer: Tracer, input: Any, other: Any) -> Any:
    return input.shape == other.shape and tracer.item((input == other).all())


@handles(torch.allclose, Tensor.allclose)
def _all_close(tracer: Tracer, *args: Any, **kwargs: Any) -> Any:
    return tracer.item(torch.isclose(*args, **kwargs).all())


@handles(Tensor.__contains__)
def _contains(tracer: Tracer, x: Any, element: Any) -> Any:
    return tracer.item((x == element).any())


# New tensors


@handles(torch.tensor, torch.as_tensor, torch.asarray)
def _tensor(tracer: Tracer, data: Any, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    if isinstance(data, Tensor) or not holds_traced(data):
        return NotImplemented
    return from_nested(tracer, data, dtype, device)


@handles(torch._shape_as_tensor)
def _shape_as_tensor(tracer: Tracer, x: Any) -> Any:
    return from_nested(tracer, list(x.shape), torch.int64)


@handles(Tensor.new_tensor)
def _new_tensor(tracer: Tracer, x: Any, data: Any, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return from_nested(tracer, data, dtype or x.dtype, device or x.device)


@handles(Tensor.new)
def _new(tracer: Tracer, x: Any, *args: Any, **_: Any) -> Any:
    return from_old_constructor(tracer, x.dtype, *args)


# Changing which data a tensor stands for


@handles(Tensor.data.__get__)
def _data(_: Tracer, x: Any) -> Any:
    return x.detach()


@handles(Tensor.data.__set__)
def _set_data(tracer: Tracer, x: Any, new: Any) -> None:
    if tracer.scopes.open and tracer.scopes.is_outer(tracer.entry(x).memory, tracer.scopes.open[-1]):
        tracer.refuse("the model replaces a tensor's data inside a branch or loop", "assign to the variable")
    entry = tracer.entry(aten.alias.default(new))
    if isinstance(x, Traced) and x.dtype == new.dtype:
        x.entry = entry
    elif isinstance(x, Traced):
        tracer.refuse("the model gives a tensor data of another type", "assign to the variable, and not to .data")
    else:
        with tracer.paused():
            tracer.weights.replace(x, Traced.of(entry))


@handles(Tensor.resize_)
def _resize(tracer: Tracer, x: Any, *sizes: Any, **_: Any) -> Any:
    shape = leaves(sizes)
    count = math.prod(shape)
    grown = x.flatten() if unwrap(x.numel() == count) is True else torch.cat([x.flatten(), x.new_zeros(count)])[:count]
    _set_data(tracer, x, aten.view.default(grown, shape))
    return x


@handles(Tensor.resize_as_)
def _resize_as(tracer: Tracer, x: Any, other: Any, **_: Any) -> Any:
    return _resize(tracer, x, other.shape)
