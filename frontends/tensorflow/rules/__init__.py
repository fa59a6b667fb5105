"""TensorFlow's rules, a file a family. Importing a family registers it."""

from frontends.tensorflow.rules import (  # noqa: F401
    bits,
    colour,
    comparison,
    complex_numbers,
    convolution,
    creation,
    detection,
    elementwise,
    linear_algebra,
    lists,
    lookup,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    resizing,
    scatter,
    shapes,
    slicing,
    sparse,
)
from frontends.tensorflow.rules.table import rule

__all__ = ["rule"]
