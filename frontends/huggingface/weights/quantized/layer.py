"""The saved tensors of one quantized layer."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from converter.errors import UnreadableModelError
from converter.ir.weights import Array, Weight


@dataclass
class Layer:
    saved: dict[str, Weight]  # the whole checkpoint; a decoder takes out what it reads
    prefix: str  # what this layer's keys start with

    def peek(self, suffix: str) -> Weight:
        if self.prefix + suffix not in self.saved:
            raise self.damaged(f"'{self.prefix}{suffix}' is missing")
        return self.saved[self.prefix + suffix]

    def take(self, suffix: str) -> Weight:
        weight = self.peek(suffix)
        del self.saved[self.prefix + suffix]
        return weight

    def optional(self, suffix: str) -> Weight | None:
        return self.saved.pop(self.prefix + suffix, None)

    def require(self, condition: bool) -> None:
        if not condition:
            raise self.damaged("the types or shapes of its tensors do not fit each other")

    def block_size(self, size: int, blocks: int, stated: Iterable[int | None]) -> int:
        """The size of `blocks` blocks that cover `size` elements. The last may be short, so stated sizes come first."""
        sizes = (block for block in (*stated, size // max(blocks, 1)) if block and block > 0)
        block = next((block for block in sizes if math.ceil(size / block) == blocks), 0)
        self.require(block > 0)
        return block

    def input_groups(self, suffix: str, inputs: int, groups: int, group_size: int) -> Array | None:
        """Each input's group, if the layer was quantized in another order than that of its inputs."""
        saved = self.optional(suffix)
        indices = None if saved is None else saved.numpy().astype(np.int64)
        if indices is None or (indices == -1).all() or np.array_equal(indices, np.arange(inputs) // group_size):
            return None
        self.require(indices.shape == (inputs,) and indices.min() >= 0 and indices.max() < groups)
        return indices

    def damaged(self, what: str) -> UnreadableModelError:
        return UnreadableModelError(
            f"the quantized layer '{self.prefix.rstrip('.')}' cannot be read: {what}",
            "check that config.json and the weights come from the same model, and that all shards were copied",
        )
