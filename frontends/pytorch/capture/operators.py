"""ATen operators that need more than being recorded. One that returns `NotImplemented` is recorded after all."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .numbers import Number, Reach
from .sym_numbers import decided, unwrap
from .tensors import Traced, aten
from .tracer import Tracer

Handler = Callable[..., Any]
OPERATORS: dict[Any, Handler] = {}  # by overload packet; each takes the tracer, the overload, and its arguments


def handles(*operators: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        OPERATORS.update(dict.fromkeys(operators, handler))
        return handler

    return register


@handles(aten.item, aten._local_scalar_dense)
def _item(tracer: Tracer, _: Any, x: Any) -> Any:
    return tracer.item(x)


@handles(aten.is_nonzero)
def _is_nonzero(tracer: Tracer, _: Any, x: Any) -> bool:
    return decided(tracer.item(x))


@handles(aten.lift_fresh)
def _new_from_python(tracer: Tracer, _: Any, x: Any) -> Any:
    """`torch.tensor` and `torch.from_numpy` end here."""
    if isinstance(x, Traced):
        return x
    made = tracer.constant(x)
    with tracer.paused():
        is_numpys = not x.untyped_storage().resizable()
    if is_numpys:
        tracer.lend(made.entry)
    return made


@handles(aten._is_all_true)
def _is_all_true(tracer: Tracer, _: Any, x: Any) -> Any:
    """Only assertions call this. So without weights to compute it, we take it to hold for the sample."""
    result = tracer.call(aten.all.default, [x], {})
    with tracer.paused():
        if not result.entry.has_data:
            result.entry.value = torch.tensor(True)
    return result


@handles(aten._is_any_true)
def _is_any_true(tracer: Tracer, _: Any, x: Any) -> Any:
    return tracer.call(aten.any.default, [x], {})


@handles(aten._sparse_mm, aten._sparse_addmm)
def _sparse_product(tracer: Tracer, operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The graph holds a sparse weight as a dense one."""
    dense = {aten._sparse_mm.default: aten.mm.default, aten._sparse_addmm.default: aten.addmm.default}.get(operator)
    return tracer.call(dense, args, kwargs) if dense else NotImplemented


@handles(aten.batch_norm, aten.instance_norm)
def _normalise(tracer: Tracer, operator: Any, x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    """With the input's own statistics, these update the running ones. Their schemas do not declare that write."""
    running_mean, running_var, uses_own, momentum, *settings = rest
    if not uses_own or running_mean is None:
        return NotImplemented

    def call(operator: Any, *args: Any) -> Any:
        return tracer.call(operator, args, {})

    axes = [*[0] * (operator is aten.batch_norm.default), *range(2, x.dim())]
    for running, reduction in ((running_mean, aten.mean.dim), (running_var, aten.var.dim)):
        found = call(reduction, x, axes)
        call(aten.lerp_.Scalar, running, found if found.dim() == 1 else call(aten.mean.dim, found, [0]), momentum)
    return call(operator, x, weight, bias, None, None, True, momentum, *settings)


@handles(aten.is_same_size)
def _is_same_size(tracer: Tracer, _: Any, x: Any, other: Any) -> bool:
    return tracer.entry(x).sizes() == tracer.entry(other).sizes()


@handles(aten._has_compatible_shallow_copy_type, aten.is_pinned, aten.is_floating_point, aten.is_complex)
def _property(tracer: Tracer, operator: Any, *args: Any) -> Any:
    with tracer.paused():
        return operator(*(tracer.entry(x).value if isinstance(x, torch.Tensor) else x for x in args))


_RESHAPES = (aten.view.default, aten.reshape.default)
_PRODUCTS = {aten.linear.default: -1, aten.mm.default: 0, aten.bmm.default: 1}  # the inner axis of the second


def require_fitting_sizes(tracer: Tracer, operator: Any, args: Sequence[Any], result: Any) -> None:
    """Refuse a call that works for only one value of a size which the user called dynamic."""
    if operator not in _PRODUCTS and operator not in _RESHAPES:
        return
    x = tracer.entry(args[0])
    if x.is_static:
        return
    if operator in _PRODUCTS:
        own, wanted = x.size(-1), tracer.entry(args[1]).size(_PRODUCTS[operator])
    elif result.entry.is_static:
        own, wanted = math.prod(x.sizes()), math.prod(result.entry.sizes())
    else:
        return
    if type(wanted) is int and isinstance(fits := unwrap(own == wanted), Number) and fits.reach == Reach.SIZES:
        tracer.questions.refuse_if_fixing(fits)
