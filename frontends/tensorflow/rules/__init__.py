"""TensorFlow's rules, one file for each family of operators. Importing a file registers its rules."""

from . import (  # noqa: F401
    assertions,
    assignments,
    audio,
    bits,
    colour,
    comparison,
    complex_numbers,
    convolution,
    creation,
    cudnn,
    detection,
    elementwise,
    factorisations,
    fake_quantization,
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
    strings,
    warping,
)
from .table import rule

__all__ = ["rule"]
