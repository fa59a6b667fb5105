"""Rules for MegEngine's operators. Traced modules reach the same rules through `traced.rules`."""

from . import (  # noqa: F401 - importing registers their rules
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    matrices,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    resizing,
    shapes,
)
from .table import mode, rule

__all__ = ["mode", "rule"]
