"""StableHLO's rules, one file for each family of operators. Importing a file registers its rules."""

from . import (  # noqa: F401
    bits,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    sorting,
)
from .table import apply, rule

__all__ = ["apply", "rule"]
