"""Run-time checks: the model's own assertions, and helpers for the inputs on which an operator of PyTorch raises."""

from __future__ import annotations

from typing import Any

from onnx_ir import DataType

from converter.ir import symbols
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int, Size
from converter.ops.indices import require_not_negative

from .table import rule


def located(b: Builder, condition: str) -> str:
    """The wording of a check, with the name of the layer that needs it."""
    return f"{condition} in {b.origins[0].name}" if b.origins else condition


def checked_indices(b: Builder, indices: Value) -> Value:
    """For an operator that rejects a negative index. ONNX would count it from the end."""
    require_not_negative(b, indices, located(b, f"{indices.name if indices.is_graph_input() else 'indices'} >= 0"))
    return indices


def size_name(b: Builder, x: Value, axis: int) -> str:
    """The user's name for a size, if it has one."""
    size = b.dims(x)[axis]
    return f"size({axis % b.rank(x)})" if isinstance(size, int) or symbols.is_ours(size) else size


def require_at_most(b: Builder, smaller: Int, larger: Int, condition: str) -> None:
    if not proven_at_most(smaller, larger):
        b.require(b.LessOrEqual(b.const([smaller]), b.const([larger])), located(b, condition))


def proven_at_most(smaller: Int, larger: Int) -> bool:
    if isinstance(larger, int) and larger >= 2**63 - 2:  # how PyTorch writes "no limit"
        return True
    low, high = (size.symbol if isinstance(size, Size) else size for size in (smaller, larger))
    if low is None or high is None:
        return False
    gap = symbols.subtract(high, low)
    return symbols.never_negative(gap) and (low == 0 or not symbols.UNKNOWN.fullmatch(str(gap)))


def assertion_text(message: str) -> str:
    """The wording of a check that the model itself makes, from its error message."""
    return f'the assertion "{message.strip().splitlines()[0][:120]}"' if message.strip() else "an assertion"


@rule("aten._assert_async", "aten._functional_assert_async", "aten._assert_scalar", "aten._functional_assert_scalar")
def assert_true(
    b: Builder, condition: Any, assert_msg: str = "", dep_token: Any = None, *, text: str = "", needed: bool = True
) -> None:
    """`text` is our own wording, for an assertion whose message was written by `torch.export`."""
    if needed:
        b.require(b.const(condition, DataType.BOOL), text or located(b, assertion_text(assert_msg)))


@rule("python.check")
def check(b: Builder, condition: Any, text: str) -> None:
    """What a trace has assumed."""
    b.require(b.const(condition, DataType.BOOL), text)


@rule("aten.sym_constrain_range", "aten._functional_sym_constrain_range")
@rule("aten.sym_constrain_range_for_size", "aten._functional_sym_constrain_range_for_size")
def constrain_range(
    b: Builder, size: Int, min: int | None = None, max: int | None = None, dep_token: Any = None
) -> None:
    if min is not None:
        require_at_most(b, min, size, f"a computed size >= {min}")
    if max is not None:
        require_at_most(b, size, max, f"a computed size <= {max}")


@rule("aten._linalg_check_errors")
def check_status(b: Builder, info: Value, api_name: str = "", *, is_matrix: bool = True) -> None:
    b.require(b.Equal(info, 0), located(b, "a matrix that is not singular"))
