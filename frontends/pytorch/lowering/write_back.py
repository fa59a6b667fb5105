"""For each kind of view, how a write to it changes the tensor that it was taken from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ops.complex import Complex, Tensor, real_part

from ..graph import aliasing
from ..rules import rule
from ..rules.views import reshape_to
from .views import scatter_through

_IN_ORDER = aliasing.RESHAPES | aliasing.RESHAPES_IF_POSSIBLE | aliasing.SAME_IF_POSSIBLE
_OWN_INVERSES = aliasing.aten("t T mT H mH adjoint numpy_T transpose swapaxes swapdims conj _conj _neg_view")
_INVERSES = {"aten.view_as_real": "aten.view_as_complex", "aten.view_as_complex": "aten.view_as_real"}
_SCATTERS = {"aten.slice": "aten.slice_scatter", "aten.select": "aten.select_scatter"}


def write_back(
    b: Builder,
    operator: str,
    settings: tuple[Sequence[Any], Mapping[str, Any]],
    derive: Callable[[Tensor], Tensor],
    parent: Tensor,
    view: Tensor,
) -> Any:
    """The parent's value after a write to its view. `settings` are the view operator's other args and kwargs."""
    family, (args, kwargs) = operator.rpartition(".")[0] if operator.count(".") > 1 else operator, settings
    if operator == "aten.view.dtype" or family == "aten.as_strided":
        raise Refusal(f"a write through {operator} is not supported", "write out of place")
    if family in _IN_ORDER:
        return reshape_to(b, view, b.shape(real_part(parent)))
    if family in _OWN_INVERSES:
        return derive(view)
    if family == "aten.permute":
        order = [axis % b.rank(real_part(view)) for axis in (args[0] if args else kwargs["dims"])]
        return rule.apply(family, b, [view, [order.index(axis) for axis in range(len(order))]], {})
    if family in _SCATTERS:
        return rule.apply(_SCATTERS[family], b, [parent, view, *args], kwargs)
    if family in _INVERSES:
        return rule.apply(_INVERSES[family], b, [view], {})
    if family in ("aten.real", "aten.imag"):
        if not isinstance(parent, Complex):
            return view
        part = real_part(view)
        return Complex(part, parent.imag) if family == "aten.real" else Complex(parent.real, part)
    return scatter_through(b, derive, parent, view)
