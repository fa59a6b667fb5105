"""`torch.cond`, `while_loop`, `scan` and `map`, as ONNX's If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Size
from converter.ops.complex import Complex

from .table import rule
from .views import reshape

Body = Callable[..., list[Any]]


def _packed(b: Builder, things: Sequence[Any]) -> list[Value]:
    """Flatten to real tensors, the only things that an ONNX subgraph can take and return."""
    return [b.const(part) for x in things for part in ((x.real, x.imag) if isinstance(x, Complex) else (x,))]


def _unpacked(b: Builder, values: Sequence[Value], like: Sequence[Any]) -> list[Any]:
    supply = iter(values)

    def restore(kind: Any) -> Any:
        x = next(supply)
        return Complex(x, next(supply)) if isinstance(kind, Complex) else b.size(x) if type(kind) in (int, Size) else x

    return [restore(kind) for kind in like]


@rule("higher_order.cond")
def cond(b: Builder, pred: Value | bool, true_fn: Body, false_fn: Body, operands: Sequence[Any]) -> list[Any]:
    results: list[Any] = []

    def branch(body: Body) -> list[Value]:
        results[:] = body(*operands)
        return _packed(b, results)

    chosen = b.if_(reshape(b, b.const(pred), []), lambda: branch(true_fn), lambda: branch(false_fn))
    return _unpacked(b, chosen, results)


@rule("higher_order.while_loop")
def while_loop(
    b: Builder, cond_fn: Body, body_fn: Body, carried_inputs: Sequence[Any], additional_inputs: Sequence[Any]
) -> list[Any]:
    def keep_going(carried: Sequence[Any]) -> Value:
        return reshape(b, b.const(cond_fn(*carried, *additional_inputs)[0]), [])

    def step(_: Value, *values: Value) -> list[Value]:
        carried = body_fn(*_unpacked(b, values, carried_inputs), *additional_inputs)
        return [keep_going(carried), *_packed(b, carried)]

    return _unpacked(b, b.loop(None, keep_going(carried_inputs), _packed(b, carried_inputs), step), carried_inputs)


@rule("higher_order.scan")
def scan(
    b: Builder, combine_fn: Body, init: Sequence[Any], xs: Sequence[Any], additional_inputs: Sequence[Any]
) -> list[Any]:
    results: list[Any] = []

    def step(*values: Value) -> list[Value]:
        results[:] = combine_fn(*_unpacked(b, values, [*init, *xs]), *additional_inputs)
        return _packed(b, results)

    return _unpacked(b, b.scan(_packed(b, init), _packed(b, xs), step), results)


@rule("higher_order.map_impl")
def map_over(b: Builder, f: Body, xs: Sequence[Any], pos_args: Sequence[Any]) -> list[Any]:
    return scan(b, f, [], xs, pos_args)


@rule("higher_order.wrap_with_autocast")
def autocast(b: Builder, *arguments: Any) -> None:
    """Blocks in which autocast changes nothing are inlined earlier, and never reach this rule."""
    raise Refusal("autocast chooses types that the graph does not record", "remove it, and use --precision")
