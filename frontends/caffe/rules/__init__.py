"""Rules for Caffe's layers, by family: `rule(b, layer, *bottoms, **settings)` returns the top or the tops."""

from . import (
    activations,
    arithmetic,
    convolution,
    detection,
    normalization,
    pooling,
    recurrent,
    resizing,
    shapes,
    sources,
)
from .table import rule

__all__ = [
    "activations", "arithmetic", "convolution", "detection", "normalization", "pooling", "recurrent", "resizing",
    "rule", "shapes", "sources",
]  # fmt: skip
