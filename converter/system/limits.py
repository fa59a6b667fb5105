"""Limits on the sizes that a model file may declare, so that a damaged one cannot exhaust memory or time.

They are well above what real models need.
"""

from __future__ import annotations

from converter.errors import UnreadableModelError

NODES = 2_000_000
NESTING = 64
RANK = 64
TENSOR_BYTES = 64 << 30
# For data that is read into memory at once: a graph without its weights, a text file, a compressed zip entry.
PARSED_BYTES = 2 << 30
ZIP_EXPANSION = 1000  # unpacked size divided by compressed size


def check(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise UnreadableModelError(
            f"{what} is {amount:,}, past the limit of {limit:,}",
            "check that the file is complete; save the model again",
        )
