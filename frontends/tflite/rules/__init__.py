"""TensorFlow Lite's rules, one file for each family of operators. Importing a file registers its rules."""

from . import (  # noqa: F401
    activations,
    arrays,
    detection,
    layers,
    lookups,
    recurrent,
    shared,
    stablehlo,
)
from .table import rule

__all__ = ["rule"]
