"""Where nodes and values came from, in the source model's own terms. Kept in `metadata_props`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import NamedTuple

import onnx_ir as ir

ORIGINS = "convert.origins"
SOURCE_TENSORS = "convert.source_tensors"


class Origin(NamedTuple):
    operator: str
    name: str  # of the source node or layer, or its module path


class SourceTensor(NamedTuple):
    """Records that a value equals `tensor.transpose(permutation)` for a tensor of the source model."""

    name: str
    write: int  # a source may assign one name several times; this counts the assignments from 0
    permutation: tuple[int, ...] | None
    layer: Origin  # the source node that computed it

    @property
    def key(self) -> str:
        """The key of this tensor in `Answers.inner`."""
        return f"{self.name}#{self.write}" if self.write else self.name


def is_damaged(key: str, text: str) -> bool:
    """Whether a `metadata_props` entry has one of our keys, but not the format that we write."""
    if key not in (ORIGINS, SOURCE_TENSORS):
        return False
    try:
        return not all(map(_is_origin if key == ORIGINS else _is_source_tensor, json.loads(text)))
    except (ValueError, TypeError, RecursionError):
        return True


def _is_origin(entry: object) -> bool:
    return isinstance(entry, list) and list(map(type, entry)) == [str, str]


def _is_source_tensor(entry: object) -> bool:
    match entry:
        case [str(), int(), None | list() as permutation, layer]:
            axes = permutation or []
            return permutation != [] and sorted(axes) == list(range(len(axes))) and _is_origin(layer)
    return False


def origins_of(*nodes: ir.Node) -> list[Origin]:
    """The origins of all these nodes, without duplicates."""
    found = (Origin(*entry) for node in nodes for entry in json.loads(node.metadata_props.get(ORIGINS, "[]")))
    return list(dict.fromkeys(found))


def set_origins(node: ir.Node, origins: Iterable[Origin]) -> None:
    entries = list(origins)
    # Keep only the first and last origins of a long list, so that fusing a long chain takes linear time.
    if entries:
        node.metadata_props[ORIGINS] = json.dumps(entries if len(entries) <= 32 else entries[:16] + entries[-16:])


def source_tensors(value: ir.Value) -> list[SourceTensor]:
    return [
        SourceTensor(name, write, permutation and tuple(permutation), Origin(*layer))
        for name, write, permutation, layer in json.loads(value.metadata_props.get(SOURCE_TENSORS, "[]"))
    ]


def set_source_tensors(value: ir.Value, tensors: Iterable[SourceTensor]) -> None:
    """Set the source tensors that the value equals. A pass that changes the value's contents passes an empty list."""
    entries = list(dict.fromkeys(tensors))[:8]
    if entries:
        value.metadata_props[SOURCE_TENSORS] = json.dumps(entries)
    else:
        value.metadata_props.pop(SOURCE_TENSORS, None)
