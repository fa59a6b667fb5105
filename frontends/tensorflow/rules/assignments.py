"""Operators that change part of a variable, or add to it. Each takes its old value, and returns the new one."""

from __future__ import annotations

from collections.abc import Callable

from converter.ir.builder import Builder, Value
from converter.ops.tensors import filled

from .scatter import scatter_nd, update_slice
from .slicing import require_checked_indices
from .table import rule
from .tensor_utils import trailing

_REDUCTIONS = {"Update": None, "Add": "add", "Sub": "add", "Mul": "mul", "Div": "mul", "Min": "min", "Max": "max"}

rule("AssignAdd", "AssignAddVariableOp")(lambda b, x, y: b.Add(x, y))
rule("AssignSub", "AssignSubVariableOp")(lambda b, x, y: b.Sub(x, y))
rule("StridedSliceAssign", "ResourceStridedSliceAssign")(update_slice)
rule("VarIsInitializedOp", "IsVariableInitialized")(lambda b, x: b.const(True))


def _scatter(kind: str, *, by_rows: bool) -> Callable[..., Value]:
    def scatter(b: Builder, x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
        require_checked_indices(bad_indices_policy)
        if by_rows:
            updates = b.Expand(updates, [*b.shape(indices), *b.shape(x)[1:]])  # it may be a scalar
            indices = trailing(b, indices, 1)
            if b.rank(indices) == 1:
                indices, updates = b.Unsqueeze(indices, [0]), b.Unsqueeze(updates, [0])
        if kind == "Div":
            return b.Div(x, scatter_nd(b, filled(b, b.Shape(x), 1, b.dtype(x)), indices, updates, "mul"))
        return scatter_nd(b, x, indices, b.Neg(updates) if kind == "Sub" else updates, _REDUCTIONS[kind])

    return scatter


for _kind in _REDUCTIONS:
    rule(f"Scatter{_kind}", f"ResourceScatter{_kind}")(_scatter(_kind, by_rows=True))
    if _kind not in ("Mul", "Div"):
        rule(f"ScatterNd{_kind}", f"ResourceScatterNd{_kind}")(_scatter(_kind, by_rows=False))
