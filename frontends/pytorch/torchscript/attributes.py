"""The modules of a script, and their attributes and constants as our values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

from converter.errors import Refusal, first_line
from converter.ir.builder import Builder
from converter.ir.weights import ArrayWeight
from frontends.pytorch.graph import Placement, Ref, Stored
from frontends.pytorch.model import stored_tensor
from frontends.pytorch.names import stateful
from frontends.pytorch.objects import to_array
from frontends.pytorch.torchscript.heap import Box, Heap

CPU = Placement("cpu")


@dataclass(eq=False)
class Module:
    """A module, or an object that one holds."""

    script: Any
    path: str
    read: dict[str, Any] = field(default_factory=dict)  # the attributes that the call found, and depends on


class Attributes:
    def __init__(self, b: Builder, heap: Heap) -> None:
        self._b, self._heap = b, heap
        self._assigned = Box({})  # by module and name, what the call has set
        self._tensors: dict[Any, Ref] = {}
        self._alive: list[Any] = []  # so that no other tensor gets the address of one
        self.trainable: set[Ref] = set()

    def get(self, module: Module, name: str) -> Any:
        if (module, name) in (assigned := self._heap.read(self._assigned)):
            return assigned[module, name]
        if name not in module.read:
            try:
                found = False if name == "training" else getattr(module.script, name)
            except RuntimeError as error:
                raise Refusal(f"PyTorch cannot give the attribute '{name}': {first_line(error)}") from error
            module.read[name] = self.value(found, f"{module.path}.{name}".lstrip("."))
        return module.read[name]

    def assign(self, module: Module, name: str, value: Any) -> None:
        if name not in module.read:
            self._heap.write(self._assigned, self._heap.read(self._assigned) | {(module, name): value})
        elif self._contents(module.read[name]) != self._contents(value):
            raise stateful(f"{module.path}.{name}".lstrip("."))

    def check_no_state(self) -> None:
        """An attribute may be set on one path, and found as it was on another."""
        for module, name in self._heap.read(self._assigned):
            if name in module.read:
                raise stateful(f"{module.path}.{name}".lstrip("."))

    def _contents(self, x: Any) -> Any:
        x = self._heap.read(x) if isinstance(x, Ref | Box) else x
        return [self._contents(part) for part in x] if isinstance(x, tuple) else x

    def value(self, x: Any, name: str, *, lasting: bool = True) -> Any:
        """Ours for a Python value. One that is `lasting` is the same object in each call."""
        match x:
            case None | int() | float() | complex() | str() | Ref():
                return x
            case torch.device():
                return CPU
            case torch.Tensor():
                return self._tensor(x, name)
            case tuple() | list():
                content: Any = tuple(self.value(part, f"{name}.{at}", lasting=lasting) for at, part in enumerate(x))
            case dict():
                content = {key: self.value(part, f"{name}.{key}", lasting=lasting) for key, part in x.items()}
            case _:
                return Module(x, name)
        if isinstance(x, tuple) and not isinstance(x, torch.Size):
            return content
        box = self._heap.box(content)
        if lasting:
            self._heap.keep(box, name)
        return box

    def _tensor(self, x: Any, name: str) -> Ref:
        array = to_array(x)
        key = (x.device, x.data_ptr(), x.dtype, x.shape, x.stride(), x.is_conj())
        if key not in self._tensors:
            value = stored_tensor(self._b, Stored(name, ArrayWeight(array))) if x.dim() or x.is_complex() else None
            self._tensors[key] = self._heap.tensor(value or self._b.const(array))
            self._heap.keep(self._tensors[key], name)
            self._alive.append(x)
        if x.requires_grad:
            self.trainable.add(self._tensors[key])
        return self._tensors[key]
