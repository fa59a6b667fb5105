"""Spares `torch.export` the work that it repeats, and the work whose results we never read.

Most of a capture goes into working out symbolic shapes, again for each layer. A call on tensors like those of an
earlier one has a result like that one's, and assumes nothing new of the sizes.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses import fake_impls, fake_tensor
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.node import map_aggregate

from converter.options import Dims

RELEASE = "2.14."  # whose private functions these are; any other captures in full
_AMPLE = 2**48  # elements of memory that is never allocated
_PLAIN = (type(None), int, float, bool, str, torch.dtype, torch.device, torch.layout, torch.memory_format)


@contextlib.contextmanager
def shortcuts(shapes: Sequence[Dims]) -> Iterator[None]:
    """`shapes` are those of the list of tensors that is captured."""
    if not torch.__version__.startswith(RELEASE):
        yield
        return
    with (
        mock.patch.object(proxy_tensor, "proxy_call", functools.partial(_traced, proxy_tensor.proxy_call, {})),
        mock.patch.object(ShapeEnv, "create_symbol", _one_for_each_name(ShapeEnv.create_symbol, shapes)),
        # A second description of each result, and advice on how to declare the sizes.
        mock.patch.object(proxy_tensor, "_extract_tensor_metadata", lambda _: None),
        mock.patch("torch.export._trace.produce_guards_and_solve_constraints", lambda **_: None),
        _use_lazy_graph_module(True),  # or each pass would compile the graph to Python
    ):
        yield


def _one_for_each_name(create: Any, shapes: Sequence[Dims]) -> Any:
    """A decoder's cache has a hundred axes of two names, whose symbols would be made and then proven equal."""
    names = {
        f"L['tensors'][{at}].size()[{axis}]": name for at, shape in enumerate(shapes) for axis, name in enumerate(shape)
    }
    symbols: dict[tuple[int, str], Any] = {}

    def create_once(sizes: Any, value: int, source: Any, *arguments: Any, **settings: Any) -> Any:
        name = names.get(source.name)
        if not isinstance(name, str):
            return create(sizes, value, source, *arguments, **settings)
        if (id(sizes), name) not in symbols:
            symbols[id(sizes), name] = create(sizes, value, source, *arguments, **settings)
        return symbols[id(sizes), name]

    return create_once


class _Unlike(Exception):
    """The call depends on more than the types and layouts of its arguments."""


class _Earlier(NamedTuple):
    result: Any
    base: int | None  # the tensor among the arguments whose memory the result shares
    is_base: bool

    @classmethod
    def of(cls, result: Any, tensors: list[Any]) -> _Earlier:
        base = next((at for at, x in enumerate(tensors) if torch._C._is_alias_of(x, result)), None)
        copy = fake_impls.fast_detach(result.fake_mode, result)  # since `unsqueeze_` may yet change the result
        return cls(copy, base, base is not None and tensors[base] is result)

    def again(self, tensors: list[Any]) -> Any:
        if self.base is not None and self.is_base:
            return tensors[self.base]
        result = fake_impls.fast_detach(self.result.fake_mode, self.result)
        with no_python_dispatcher(), fake_tensor.in_kernel_invocation_manager(result.fake_mode):
            memory = torch.empty(_AMPLE, device="meta") if self.base is None else tensors[self.base]
            torch._functionalize_unsafe_set(result, memory)
        return result


def _traced(
    trace: Any, known: dict[Hashable, _Earlier], mode: Any, operator: Any, pre_dispatch: bool, args: Any, kwargs: Any
) -> Any:
    """Adds a call to the graph, and gives a stand-in for its result."""
    tracer, tensors = mode.tracer, list[Any]()
    try:
        if not pre_dispatch or operator.namespace != "aten" or operator._schema.is_mutable or _is_altered():
            raise _Unlike
        key = tracer, operator, *kwargs, _likeness([args, [*kwargs.values()]], tracer, tensors)
    except _Unlike:
        return trace(mode, operator, pre_dispatch, args, kwargs)
    if key not in known:
        result = trace(mode, operator, pre_dispatch, args, kwargs)
        with contextlib.suppress(_Unlike):
            if torch.is_tensor(result) and _likeness(result, tracer, []):
                known[key] = _Earlier.of(result, tensors)
        return result

    def proxy(x: Any) -> Any:
        if isinstance(x, torch.SymInt):
            return proxy_tensor.fetch_sym_proxy(tracer)(x)
        return tracer.tensor_tracker[x].proxy if torch.is_tensor(x) else x

    name = tracer.graph._target_to_str(operator.overloadpacket.__name__)
    node = tracer.create_proxy("call_function", operator, *map_aggregate((args, kwargs), proxy), name=name)
    with proxy_tensor._enable_thunkify(tracer):
        result = known[key].again(tensors)
    return proxy_tensor.track_tensor_tree(result, node, constant=None, tracer=tracer)


def _is_altered() -> bool:
    """Whether the model has entered a mode in which calls give other results."""
    return bool(torch.is_grad_enabled() or torch._C._is_any_autocast_enabled() or torch.is_inference_mode_enabled())


def _likeness(x: Any, tracer: Any, tensors: list[Any]) -> Any:
    """All that a result can depend on. The tensors that are met go into `tensors`."""
    if type(x) in _PLAIN:
        return type(x), x
    if isinstance(x, list | tuple):
        return tuple([_likeness(part, tracer, tensors) for part in x])
    if isinstance(x, torch.SymInt) and x.node.hint is not None:  # without one, it depends on data
        return x.node.expr
    traced = tracer.tensor_tracker.get(x) if type(x) is fake_tensor.FakeTensor else None
    if traced is None or traced.constant is not None or x.constant is not None:
        raise _Unlike
    with torch._C.DisableTorchFunction():
        if x.layout != torch.strided or x.is_nested:
            raise _Unlike
        layout = [*x.shape, *x.stride(), x.storage_offset()]
    tensors.append(x)
    return x.dtype, x.fake_device, x.is_conj(), x.is_neg(), _likeness(layout, tracer, tensors)
