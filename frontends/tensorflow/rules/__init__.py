"""TensorFlow's rules, one file for each family of operators. Importing a file registers its rules."""

from frontends.tensorflow.rules import (  # noqa: F401
    assertions,
    assignments,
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
