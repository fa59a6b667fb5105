"""Rules for traced modules. They adapt a call's arguments to the operator rules that dumped graphs also use."""

from . import (  # noqa: F401 - importing registers their rules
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
from .table import rule

__all__ = ["rule"]
