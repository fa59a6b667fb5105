"""The plain tensors that a traced model reads: its parameters, buffers and constants."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import torch

from converter.errors import Refusal
from converter.ir.weights import ArrayWeight, Weight

from ..graph.nodes import Node, Ref, Stored
from ..live.tensors import to_array, to_tensor
from .numbers import Numbers, Reach
from .recording import Recording
from .snapshot import Snapshot
from .tensors import Entry, Memory, Traced

_WORTH_LOADING = 64  # elements; a model may test a flag or a scale in Python


class Weights:
    def __init__(self, numbers: Numbers, recording: Recording, held: Snapshot, supplied: Mapping[str, Weight]) -> None:
        """`supplied` has the data of tensors that are only placeholders, by path."""
        self._numbers, self._recording, self._supplied = numbers, recording, supplied
        self._paths: dict[int, str] = {}
        for path, x in held.leaves.items():
            if isinstance(x, torch.Tensor) and (id(x) not in self._paths or path in supplied):
                self._paths[id(x)] = self._paths[id(x)] if self._paths.get(id(x)) in supplied else path
        self.stored: dict[str, Stored] = {}  # by the name in the graph
        self._entries: dict[Hashable, tuple[Any, Entry]] = {}  # with the tensor, so that its id is not used again
        self._memories: dict[Any, Memory] = {}  # by storage
        self._sharing: dict[Memory, list[tuple[str, Entry]]] = {}  # each with its name before any write
        # Plain tensors that the model has changed, and those that are state. Each stands for a traced one from then on.
        self.replaced: dict[int, tuple[Any, Traced]] = {}
        self.originals: dict[Memory, Any] = {}  # a copy of each tensor that was written to

    def current(self, x: Any) -> Any:
        return self.replaced[id(x)][1] if id(x) in self.replaced else x

    def replace(self, x: Any, traced: Traced) -> None:
        self.replaced[id(x)] = x, traced

    def entry(self, x: Any) -> Entry:
        if id(x) in self.replaced:
            return self.replaced[id(x)][1].entry
        if id(x) not in self._entries:
            path = self._paths.get(id(x), "")
            self._entries[id(x)] = x, self._unloaded(x, path) if path in self._supplied else self._loaded(x, path)
        return self._entries[id(x)][1]

    def _unloaded(self, x: Any, path: str) -> Entry:
        weight = self._supplied[path]
        is_there = weight.dims == tuple(x.shape)
        if is_there and x.numel() <= _WORTH_LOADING:
            return self._added(to_tensor(weight.numpy()), path, weight, Reach.WEIGHTS, Memory())
        entry = self._added(torch.empty_like(x, device="meta"), path, weight, Reach.VALUES, Memory())
        entry.unloaded = weight if is_there else None
        return entry

    def _loaded(self, x: Any, path: str) -> Entry:
        if torch.nn.parameter.is_lazy(x):
            raise Refusal(
                f"'{path}' is a lazy layer's weight, and has no values yet", "load weights, or call the model once"
            )
        value, weight = x.dequantize() if x.is_quantized else x.detach(), ArrayWeight(to_array(dense(x)))
        if x.layout != torch.strided or x.is_quantized:
            return self._added(value, path, weight, Reach.WEIGHTS, Memory())
        storage = x.untyped_storage()
        key = (storage, x.storage_offset(), x.dtype, x.shape, x.stride(), x.is_conj(), x.is_neg())
        if key not in self._entries:
            memory = self._memories.setdefault(storage, Memory())
            # A tensor that the module does not hold may be changed by NumPy, or by later calls.
            weight = weight if path else ArrayWeight(weight.numpy().copy())
            self._entries[key] = x, self._added(value, path, weight, Reach.WEIGHTS, memory)
            if memory in self.originals:
                raise _shared_write(path)
        return self._entries[key][1]

    def _added(self, value: Any, path: str, weight: Weight, reach: Reach, memory: Memory) -> Entry:
        entry = Entry(self._numbers, self._recording.new_name("weight"), value, tuple(value.shape), reach, memory)
        self._store(entry.name, path, weight)
        self._recording.declare(entry.name, value, entry.dims)
        self._sharing.setdefault(memory, []).append((entry.name, entry))
        return entry

    def _store(self, name: str, path: str, weight: Weight) -> None:
        self.stored[name] = Stored(path or name.replace("weight", "constant"), weight)
        self._recording.graph.inputs.append(name)

    def constant(self, value: Any) -> Entry:
        """A tensor that this call has made, and makes again in each call."""
        source, name = self._recording.new_name("weight"), self._recording.new_name("constant")
        self._store(source, "", ArrayWeight(to_array(dense(value)).copy()))
        self._recording.nodes.append(Node("aten.clone.default", [Ref(source)], {}, [name]))
        self._recording.declare(name, value, tuple(value.shape))
        return Entry(self._numbers, name, value, tuple(value.shape), Reach.WEIGHTS, Memory())

    def owns(self, memory: Memory) -> bool:
        return memory in self._sharing

    def before_write(self, memory: Memory) -> None:
        """If this memory is not the call's own, keep its content, and let the graph write to a copy."""
        if memory not in self._sharing or memory in self.originals:
            return
        (name, entry), *others = self._sharing[memory]
        if others:
            raise _shared_write(self.stored[name].name)
        self.originals[memory] = entry.value.detach(), entry.value.clone()
        graph, source = self._recording.graph, self._recording.new_name("weight")
        self.stored[source], graph.inputs[graph.inputs.index(name)] = self.stored.pop(name), source
        graph.nodes.insert(0, Node("aten.clone.default", [Ref(source)], {}, [name]))
        traced = Traced.of(entry)
        self.replaced |= {
            key: (x, traced) for key, (x, own) in self._entries.items() if own is entry and type(key) is int
        }

    def restore(self) -> None:
        """Undo the writes."""
        for value, original in self.originals.values():
            with torch.inference_mode(value.is_inference()):
                value.copy_(original)


def dense(x: Any) -> Any:
    """What the graph holds for a sparse or quantized tensor."""
    return x.dequantize() if x.is_quantized else x if x.layout == torch.strided else x.to_dense()


def _shared_write(path: str) -> Refusal:
    return Refusal(
        f"the model writes to '{path or 'a tensor'}', which shares its memory with another tensor that it keeps",
        "give each its own memory, with clone()",
    )
