"""StableHLO's rules, one file for each family of operators. Importing a file registers its rules."""

from frontends.tensorflow.stablehlo.rules import (  # noqa: F401
    bits,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    sorting,
)
from frontends.tensorflow.stablehlo.rules.table import apply, rule

__all__ = ["apply", "rule"]
