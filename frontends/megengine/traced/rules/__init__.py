"""Rules for traced modules. They adapt a call's arguments to the operator rules that dumped graphs also use."""

from frontends.megengine.traced.rules import (  # noqa: F401 - importing registers their rules
    arithmetic,
    creation,
    indexing,
    layers,
    networks,
    quantization,
    reductions,
    shapes,
    vision,
    weighted_layers,
)
from frontends.megengine.traced.rules.table import rule

__all__ = ["rule"]
