"""Converts operators, arguments and tensors between PyTorch's form and ours. Importing this imports torch."""

from __future__ import annotations

import contextlib
import importlib
import io
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir import dtypes
from converter.ir.weights import Array

from ..graph.nodes import Placement

_TYPES = {getattr(torch, row.name): row.onnx for row in dtypes.TABLE if row.pt2}
_TYPES |= {torch.complex64: DataType.COMPLEX64, torch.complex128: DataType.COMPLEX128}
_TORCH_TYPES = {ours: theirs for theirs, ours in _TYPES.items()}


def element_type(dtype: torch.dtype) -> DataType:
    if dtype not in _TYPES:
        raise Refusal(f"the element type {dtype} is not supported")
    return _TYPES[dtype]


def operator_named(name: str) -> Any:
    """The operator overload with this name, or `None` if the installed PyTorch does not have it."""
    namespace, family, overload = (*name.split("."), "", "")[:3]
    if namespace == "torchvision":
        with contextlib.suppress(ImportError):
            importlib.import_module("torchvision")
    found = getattr(getattr(getattr(torch.ops, namespace, None), family, None), overload or "default", None)
    return found if isinstance(found, torch._ops.OpOverload) else None


def argument(constant: Any) -> Any:
    """A constant argument of a node, as PyTorch takes it. Every device is the CPU."""
    if isinstance(constant, DataType):
        return _TORCH_TYPES[constant]
    if isinstance(constant, Placement):
        found = vars(torch).get(constant.name)
        return found if isinstance(found, torch.layout | torch.memory_format) else torch.device("cpu")
    return constant


def constant_argument(x: Any) -> Any:
    """A constant argument of a call, as a node holds it."""
    if isinstance(x, torch.dtype):
        return element_type(x)
    if isinstance(x, torch.device | torch.layout | torch.memory_format):
        return Placement(str(x).removeprefix("torch."))
    return None if isinstance(x, torch.Generator) else x


def to_array(tensor: torch.Tensor) -> Array:
    """The tensor as an array. It shares the tensor's memory if that is on the CPU."""
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
        kind = "without data, on the meta device" if tensor.is_meta else "that is sparse or quantized"
        raise Refusal(f"the model holds a tensor {kind}", "give it plain weights, perhaps with --weights")
    dtype = element_type(tensor.dtype)
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    array: Array = (tensor.view(torch.int16) if dtype == DataType.BFLOAT16 else tensor).numpy()
    return array.view(dtype.numpy())


def to_tensor(array: Array) -> torch.Tensor:
    """A contiguous copy."""
    copy = np.array(array, order="C")
    if dtypes.from_numpy(copy.dtype) == DataType.BFLOAT16:
        return torch.from_numpy(copy.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(copy)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence warnings, logs and prints. Tracing produces many, and our library must print nothing."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stderr(io.StringIO()) as sink,
            contextlib.redirect_stdout(sink),
        ):
            yield
    finally:
        logging.disable(level)
