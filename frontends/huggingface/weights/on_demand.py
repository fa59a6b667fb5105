"""Puts weights into a model that was built without them, so that PyTorch can run it for verification."""

from __future__ import annotations

import functools
import mmap
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from converter.ir.weights import Weight

from ...pytorch.live import tensors

_ALWAYS_LOADED_BYTES = 1 << 20
_KEPT = 2  # a layer of experts reads its two weights once for each expert


def fill(model: Any, weights: Mapping[str, Weight], *, on_demand: bool) -> Any:
    """With `on_demand`, a large weight is in memory only while an operator reads it."""
    load_for_good, load_briefly = functools.cache(_load), functools.lru_cache(_KEPT)(_load)
    for key, weight in weights.items():
        lazy = on_demand and weight.nbytes > _ALWAYS_LOADED_BYTES
        put(model, key, _OnDemand(weight, load_briefly) if lazy else load_for_good(weight))
    return model


def put(model: Any, key: str, tensor: Any) -> None:
    """Replace a parameter or buffer by any kind of tensor."""
    path, _, name = key.rpartition(".")
    owner = model.get_submodule(path)
    (owner._parameters if name in owner._parameters else owner._buffers)[name] = tensor


def _load(weight: Weight) -> Any:
    """Read in chunks, so that the tensor is never in memory in its stored type as well."""
    if weight.nbytes <= _ALWAYS_LOADED_BYTES:
        return tensors.to_tensor(weight.numpy())
    # The system gets mapped memory back at once. The C heap would keep gigabytes, between the activations that live on.
    memory = mmap.mmap(-1, weight.nbytes)
    for chunk in weight.chunks():
        memory.write(chunk)
    return torch.frombuffer(memory, dtype=tensors.argument(weight.dtype)).view(weight.dims)


class _OnDemand(torch.Tensor):  # type: ignore[misc]
    """A tensor without data. Hooks on layers would not do, since models also read the weights of other layers."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, weight: Weight, load: Callable[[Weight], Any]) -> Any:
        tensor = torch.Tensor._make_wrapper_subclass(cls, weight.dims, dtype=tensors.argument(weight.dtype))
        tensor.load = functools.partial(load, weight)
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, lambda tensor: tensor.load(), (args, kwargs or {}))
        return operator(*args, **kwargs)
