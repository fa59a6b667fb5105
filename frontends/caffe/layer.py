"""What a rule knows of its layer besides bottoms and settings: above all, its learned blobs."""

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
from frontends.caffe.caffemodel import Blob, read_blobs
from frontends.caffe.net import Definition, Phase
from frontends.caffe.settings import Shape, every, one
from frontends.caffe.text import Message


class _ShareMode(enum.Enum):
    STRICT = 0
    PERMISSIVE = 1  # the same count of numbers, in any shape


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
        own = saved or dict(enumerate(map(_written_out, every(layer.message, "blobs", Message))))
        if own and max(own) >= len(shapes):
            raise self._misfit(
                f"the count of blobs differs: it takes {len(shapes)}, and the weights have {max(own) + 1}"
            )
        values, specs = [], _specs(layer)
        for index, shape in enumerate(shapes):
            spec = specs[index] if index < len(specs) else Message()
            shared_name = one(spec, "name", str, "")
            lender, blob = self._shared.get(shared_name, (layer.name, own.get(index)))
            if blob is None and own:
                raise self._misfit(
                    f"the count of blobs differs: it takes {len(shapes)}, and the weights have {len(own)}"
                )
            if blob is None:
                raise self._absent(layer)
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
            raise self._misfit(f"its blob {index} must have the shape {list(shape)}, and has {list(blob.dims)}")

    def _misfit(self, why: str) -> Refusal:
        return Refusal(why, "check that the weights were trained with this net, at this input shape")

    def _absent(self, layer: Definition) -> Exception:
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
    """A rule's argument after the builder."""

    _definition: Definition
    _store: Store

    @property
    def tops(self) -> int:
        return len(self._definition.tops)

    @property
    def training(self) -> bool:
        """Whether the layer's own `phase` keeps it training in a test net."""
        return one(self._definition.message, "phase", Phase, Phase.TEST) is Phase.TRAIN

    def weights(self, *shapes: Sequence[Int]) -> list[Value]:
        """All its blobs, as float32 constants. Refuses unless they have just these shapes."""
        return self._store.take(self._definition, [tuple(map(operator.index, shape)) for shape in shapes])


def _specs(layer: Definition) -> list[Message]:
    return every(layer.message, "param", Message)


def _written_out(blob: Message) -> Blob:
    """A blob in the prototxt itself."""
    legacy = [one(blob, name, int, 0) for name in ("num", "channels", "height", "width")]
    numbers = np.array(every(blob, "double_data", float) or every(blob, "data", float))
    return Blob(tuple(legacy if any(legacy) else one(blob, "shape", Shape, Shape()).dim), ArrayWeight(numbers))


def _without_leading_ones(dims: Sequence[int]) -> list[int]:
    return list(itertools.dropwhile(lambda size: size == 1, dims))
