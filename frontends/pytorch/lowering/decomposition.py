"""Lowers an operator that has no rule through PyTorch's own decomposition of it. This needs torch to be installed."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from converter.errors import Refusal, first_line
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Size
from converter.ops.complex import Complex, real_part, type_of

from ..graph.guards import is_incidental
from ..graph.nodes import Graph, Node, Ref, flatten, substitute
from ..live.installed import has_torch

_SOME_SIZE = 6  # used for a size with no sample value; the guards show if the choice mattered


def has_decomposition(node: Node) -> bool:
    return _decomposition(node.operator) is not None


@functools.cache
def _decomposition(name: str) -> Callable[..., Any] | None:
    if not name.startswith(("aten.", "prims.")) or not has_torch():
        return None
    from ..live.tensors import operator_named

    operator = operator_named(name)
    if operator is None:
        return None
    if name.startswith("prims."):
        return getattr(operator, "impl_aten", None)
    if operator._can_decompose():
        return functools.partial(_composite, operator)
    importlib.import_module("torch._refs")
    return importlib.import_module("torch._decomp").decomposition_table.get(operator)  # type: ignore[no-any-return]


def _composite(operator: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    with torch._C.DisableTorchFunction():  # otherwise the tracer records the call itself, not its parts
        return operator.decompose(*args, **kwargs)


def decompose(
    b: Builder, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any], around: Graph
) -> tuple[Graph, list[Any]] | None:
    """A graph that computes the call, and the values for its inputs. `None` if PyTorch has no decomposition."""
    function = _decomposition(node.operator)
    if function is None:
        return None
    from torch.fx.experimental.proxy_tensor import make_fx

    from ..live import read_fx, tensors

    pairs = zip(
        flatten([node.args, [node.kwargs[key] for key in kwargs]]), flatten([args, [*kwargs.values()]]), strict=True
    )
    live = [(given.name, x) for given, x in pairs if isinstance(given, Ref) and isinstance(x, Value | Complex | Size)]

    def call(*stand_ins: Any) -> Any:
        supply = iter(stand_ins)

        def for_torch(x: Any) -> Any:
            return next(supply) if isinstance(x, Value | Complex | Size) else tensors.argument(x)

        return function(*substitute(list(args), for_torch), **{k: substitute(x, for_torch) for k, x in kwargs.items()})

    try:
        with tensors.quietly():
            fakes = _Fakes(b, around)
            traced = make_fx(call, tracing_mode="symbolic", pre_dispatch=True)(*(fakes.like(*pair) for pair in live))
    except Exception as error:  # a decomposition may raise anything
        raise Refusal(first_line(error)) from error
    if not all(map(is_incidental, fakes.guards())):
        raise Refusal("it holds only for some sizes", "fix the dynamic sizes with --input-shape")
    graph, constants = read_fx.read_graph(traced)
    return graph, [*(value for _, value in live), *constants]


class _Fakes:
    """Makes fake tensors for a call's arguments, with a symbol for each size that is dynamic in our graph."""

    def __init__(self, b: Builder, around: Graph) -> None:
        from torch._subclasses.fake_tensor import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        self._b, self._around = b, around
        self._sizes = ShapeEnv(duck_shape=False)
        self._mode = FakeTensorMode(shape_env=self._sizes, allow_non_fake_inputs=True)
        self._symbols: dict[Any, Any] = {}

    def like(self, name: str, x: Value | Complex | Size) -> Any:
        import torch

        from ..live.tensors import argument

        if isinstance(x, Size):
            if x.symbol is None:
                raise Refusal("it takes an integer that is computed at run time")
            return self._symbol(x.symbol, self._around.hints.get(name))
        dims, layout = self._b.dims(real_part(x)), getattr(self._around.declared.get(name), "layout", None)
        hints = layout.sizes if layout else [None] * len(dims)
        sizes = [
            size if isinstance(size, int) else self._symbol(size, hint) for size, hint in zip(dims, hints, strict=True)
        ]
        with self._mode:
            return torch.empty(sizes, dtype=argument(type_of(self._b, x)))

    def _symbol(self, size: int | str, hint: int | None) -> Any:
        from torch._dynamo.source import LocalSource
        from torch.fx.experimental.symbolic_shapes import DimDynamic

        if size not in self._symbols:
            source, hint = LocalSource(f"size{len(self._symbols)}"), max(hint or _SOME_SIZE, 2)
            symbol = self._sizes.create_symbol(hint, source, dynamic_dim=DimDynamic.DYNAMIC)
            self._symbols[size] = self._sizes.create_symintnode(symbol, hint=hint, source=source)
        return self._symbols[size]

    def guards(self) -> list[str]:
        from torch.utils._sympy.printers import PythonPrinter

        return [PythonPrinter().doprint(guard.expr) for guard in self._sizes.guards]
