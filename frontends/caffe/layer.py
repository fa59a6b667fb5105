"""The `Layer` that a rule receives, and the matching of stored weights to layers."""

from __future__ import annotations

import enum
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from converter.errors import Refusal, UsageError, suggest
from converter.ir.builder import Value
from converter.ir.sizes import Int
from converter.ir.weights import ArrayWeight, constant

from ..common.state import Memory
from .caffemodel import Blob, read_blobs
from .net import Definition, Phase
from .settings import Shape, every, one
from .text import Message


class _ShareMode(enum.Enum):
    STRICT = 0
    PERMISSIVE = 1  # any shape with the same number of elements


class Store:
    """Matches a weights file to a net's layers by name, as Caffe does."""

    def __init__(self, layers: Sequence[Definition], file: Path | UsageError) -> None:
        self._file = file
        self._blobs = read_blobs(file) if isinstance(file, Path) else {}
        self._owners = {layer.name: layer for layer in reversed(layers)}
        self._shared: dict[str, tuple[str, Blob]] = {}
        self._values: dict[tuple[str, tuple[int, ...]], Value] = {}
        self.lenders: set[str] = set()  # the layers whose blobs were taken from the file
        for name, blobs in self._blobs.items():
            for index, spec in enumerate(_specs(self._owners[name]) if name in self._owners else ()):
                if index in blobs and (shared_name := one(spec, "name", str, "")):
                    self._shared[shared_name] = name, blobs[index]

    def take(self, layer: Definition, shapes: Sequence[tuple[int, ...]]) -> list[Value]:
        saved = self._blobs.get(layer.name, {}) if self._owners[layer.name] is layer else {}
        own = saved or dict(enumerate(map(_inline_blob, every(layer.message, "blobs", Message))))
        if own and max(own) >= len(shapes):
            raise self._mismatch(
                f"the count of blobs differs: it takes {len(shapes)}, and the weights have {max(own) + 1}"
            )
        values, specs = [], _specs(layer)
        for index, shape in enumerate(shapes):
            spec = specs[index] if index < len(specs) else Message()
            shared_name = one(spec, "name", str, "")
            lender, blob = self._shared.get(shared_name, (layer.name, own.get(index)))
            if blob is None and own:
                raise self._mismatch(
                    f"the count of blobs differs: it takes {len(shapes)}, and the weights have {len(own)}"
                )
            if blob is None:
                raise self._missing_weights(layer)
            self._check(index, blob, shape, one(spec, "share_mode", _ShareMode, _ShareMode.STRICT))
            self.lenders.add(lender)
            name = shared_name or f"{layer.name}/{index}"
            value = constant(blob.numbers.reshaped(shape).cast(ir.DataType.FLOAT), name)
            values.append(self._values.setdefault((name, shape), value) if shared_name in self._shared else value)
        return values

    def _check(self, index: int, blob: Blob, shape: tuple[int, ...], mode: _ShareMode) -> None:
        if blob.numbers.size != math.prod(blob.dims):
            raise Refusal(
                f"its blob {index} has the shape {list(blob.dims)}, and holds {blob.numbers.size} numbers",
                "save the weights again, as plain floats",
            )
        # Old files pad every shape to four axes.
        fits = _without_leading_ones(blob.dims) == _without_leading_ones(shape)
        if not fits and not (mode is _ShareMode.PERMISSIVE and math.prod(shape) == blob.numbers.size):
            raise self._mismatch(f"its blob {index} must have the shape {list(shape)}, and has {list(blob.dims)}")

    def _mismatch(self, why: str) -> Refusal:
        return Refusal(why, "check that the weights were trained with this net, at this input shape")

    def _missing_weights(self, layer: Definition) -> Exception:
        if isinstance(self._file, UsageError):
            return self._file
        if self._owners[layer.name] is not layer:
            return Refusal("an earlier layer has the same name, and Caffe gives the weights to that one", "rename one")
        spare = [name for name in self._blobs if name not in self._owners]
        return Refusal(
            f"{self._file.name} has no weights for this layer; Caffe would run it on its initial values",
            f"if it was renamed, {suggest(layer.name, spare)}" if spare else "give its own weights with --weights",
        )


@dataclass(frozen=True)
class Layer:
    """Gives a rule its layer's weights, phase and number of tops."""

    _definition: Definition
    _store: Store
    memory: Memory  # what the net keeps between runs

    @property
    def name(self) -> str:
        return self._definition.name

    @property
    def tops(self) -> int:
        return len(self._definition.tops)

    @property
    def training(self) -> bool:
        """Whether the layer has `phase: TRAIN`, which keeps it in training mode even in a test net."""
        return one(self._definition.message, "phase", Phase, Phase.TEST) is Phase.TRAIN

    def weights(self, *shapes: Sequence[Int]) -> list[Value]:
        """The layer's blobs as float32 constants. Refuses the layer unless they have exactly these shapes."""
        return self._store.take(self._definition, [tuple(map(operator.index, shape)) for shape in shapes])


def _specs(layer: Definition) -> list[Message]:
    return every(layer.message, "param", Message)


def _inline_blob(blob: Message) -> Blob:
    """Read a blob that is written in the prototxt itself."""
    legacy = [one(blob, name, int, 0) for name in ("num", "channels", "height", "width")]
    numbers = np.array(every(blob, "double_data", float) or every(blob, "data", float))
    return Blob(tuple(legacy if any(legacy) else one(blob, "shape", Shape, Shape()).dim), ArrayWeight(numbers))


def _without_leading_ones(dims: Sequence[int]) -> list[int]:
    return list(itertools.dropwhile(lambda size: size == 1, dims))
