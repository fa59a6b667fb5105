"""Bounds on what a model file may ask for. They lie well above what real models need."""

from __future__ import annotations

from converter.errors import UnreadableModelError

NODES = 2_000_000
NESTING = 64
RANK = 64
TENSOR_BYTES = 64 << 30
# What is parsed whole: a graph without its weights, a config, a text file, a compressed zip entry.
PARSED_BYTES = 2 << 30
ZIP_EXPANSION = 1000


def check(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise UnreadableModelError(
            f"{what} is {amount:,}, past the limit of {limit:,}", "check that the file is whole; save the model again"
        )
