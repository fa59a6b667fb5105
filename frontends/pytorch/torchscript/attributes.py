"""Reads a script's modules, attributes and constants as the interpreter's values."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from converter.errors import Refusal, first_line
from converter.ir.builder import Builder
from converter.ir.weights import ArrayWeight

from ..graph.names import stateful
from ..graph.nodes import Placement, Ref, Stored
from ..live.tensors import to_array
from ..lowering.control.heap import Box, Heap
from ..lowering.model import stored_tensor

CPU = Placement("cpu")
_SCRIPTED_TYPES = ("EnumType", "ClassType")


@dataclass(eq=False)
class Module:
    """A module, or an object that a module holds."""

    script: Any
    path: str
    steps: Sequence[Any] = ()  # for an object: the instructions that reach it from the module `script`
    read: dict[str, Any] = field(default_factory=dict)  # attributes that the call has read before setting them


@dataclass(frozen=True)
class Member:
    """A member of an enum."""

    name: str
    value: Any


def _from_torch(fetch: Callable[[], Any]) -> Any:
    try:
        return fetch()
    except RuntimeError as error:
        raise Refusal(f"PyTorch cannot give its value: {first_line(error)}", "convert the model's source") from error


class Attributes:
    def __init__(self, b: Builder, heap: Heap) -> None:
        self._b, self._heap = b, heap
        self._assigned: dict[tuple[Module, str], Box] = {}  # a box is empty on paths that do not set the attribute
        self._tensors: dict[Any, Ref] = {}
        self._alive: list[Any] = []  # keeps tensors alive, since `_tensors` is keyed by their address
        self.trainable: set[Ref] = set()

    def get(self, module: Module, name: str, node: Any = None) -> Any:
        """Read an attribute. `node` is the reading instruction; it is needed unless the attribute is a submodule."""
        if (module, name) in self._assigned and (assigned := self._heap.read(self._assigned[module, name])):
            return assigned[name]
        if name not in module.read:
            module.read[name] = False if name == "training" else self._fetch(module, name, node)
        return module.read[name]

    def constant(self, node: Any) -> Any:
        if node.output().type().kind() in _SCRIPTED_TYPES:
            return self._extracted(None, [node], "constant")
        return self.value(_from_torch(node.output().toIValue), "constant", lasting=False)

    def _fetch(self, module: Module, name: str, node: Any) -> Any:
        path = f"{module.path}.{name}".lstrip(".")
        is_scripted = node is not None and node.output().type().kind() in _SCRIPTED_TYPES
        if module.steps or (is_scripted and not torch._C.ModuleDict(module.script).contains(name)):
            return self._extracted(module.script, [*module.steps, node], path)
        return self.value(_from_torch(lambda: module.script.getattr(name)), path)

    def _extracted(self, script: Any, steps: Sequence[Any], path: str) -> Any:
        """Read an enum or object whose class exists only in TorchScript, by running a small graph that extracts it."""
        kind = steps[-1].output().type().kind()
        if kind == "ClassType":
            return Module(script, path, steps)
        graph = torch._C.Graph()
        last = None if script is None else graph.addInput().setType(steps[0].input().type())
        for step in steps:
            last = graph.appendNode(graph.createClone(step, lambda _, given=last: given)).output()
        for part in ("prim::EnumName", "prim::EnumValue") if kind == "EnumType" else ("prim::unchecked_cast",):
            graph.registerOutput(graph.appendNode(graph.create(part, [last], 1)).output())
        found = _from_torch(lambda: torch._C._jit_interpret_graph(graph, () if script is None else (script,)))
        return Member(*found) if kind == "EnumType" else self.value(found, path)

    def assign(self, module: Module, name: str, value: Any) -> None:
        if name not in module.read:
            self._heap.write(self._assigned.setdefault((module, name), Box({})), {name: value})
        elif self._contents(module.read[name]) != self._contents(value):
            raise stateful(f"{module.path}.{name}".lstrip("."))

    def changed_attribute(self) -> str | None:
        """An attribute that one path sets and another reads as it was before the call, which makes it state."""
        paths = (f"{module.path}.{name}".lstrip(".") for module, name in self._assigned if name in module.read)
        return next(paths, None)

    def _contents(self, x: Any) -> Any:
        x = self._heap.read(x) if isinstance(x, Ref | Box) else x
        return [self._contents(part) for part in x] if isinstance(x, tuple) else x

    def value(self, x: Any, name: str, *, lasting: bool = True) -> Any:
        """Convert a Python value to ours. A `lasting` value outlives the call, so writing to it would be state."""
        match x:
            case enum.Enum():
                return Member(x.name, x.value)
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
            case torch._C.ScriptModule():
                return Module(x, name)
            case _:
                raise Refusal(f"'{name}' is a {type(x).__name__}, which is not supported there")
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
