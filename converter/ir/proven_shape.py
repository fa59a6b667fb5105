"""A frozen shape that values and weights share. It caches its sizes, because every rule and pass reads them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import onnx_ir as ir

from converter.ir import symbols
from converter.ir.symbols import Dim


class ProvenShape(ir.Shape):
    def __init__(self, dims: Sequence[Dim]) -> None:
        super().__init__(dims, frozen=True)
        self.sizes = sizes_of(self)


proven_shape = functools.lru_cache(maxsize=1024)(ProvenShape)


def sizes_of(shape: ir.Shape) -> tuple[Dim, ...]:
    return tuple(dim if isinstance(dim, int) else dim.value or symbols.unknown() for dim in shape)
