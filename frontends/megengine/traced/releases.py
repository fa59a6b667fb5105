"""Upgrades the arguments of calls recorded by older releases to the signatures of MegEngine 1.13."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

# How many arguments these functions took before `output_padding` was added as the sixth.
_WITHOUT_OUTPUT_PADDING = {"F.conv_transpose2d": 9, "F.conv_transpose3d": 7}
_DROPPED = {"F.batch_norm": ("compute_mode", "param_dim"), "F.matmul": ("format",)}


def upgraded(
    function: str, version: str | None, positional: Sequence[Any], named: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """Up to 1.6 a call has no version, and holds only the arguments that the user gave."""
    named = {name: value for name, value in named.items() if name not in _DROPPED.get(function, ())}
    if function in _WITHOUT_OUTPUT_PADDING:
        if len(positional) == _WITHOUT_OUTPUT_PADDING[function] or (not version and len(positional) > 5):
            positional = [*positional[:5], 0, *positional[5:]]
    elif function == "F.matmul":
        positional = positional[:5]
    elif function == "F.topk" and len(positional) < 3:
        named.setdefault("descending", False)
    elif "pad_witdth" in named:
        named["pad_width"] = named.pop("pad_witdth")
    return positional, named
