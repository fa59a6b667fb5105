"""Python's and PyTorch's functions that make or consume many items, for when their number depends on the inputs."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from types import BuiltinMethodType, CellType, MethodType
from typing import Any

import torch

from .. import python_calls
from ..numbers import Number
from ..sym_numbers import SYMBOLIC, compute, fixed, wrap
from ..tensors import Traced, aten
from .engine import Engine
from .junctions import Variables
from .lists import Counted, OpenList, Stored, counted_in
from .loops import is_below, record_loop
from .objects import Unmergeable

Handler = Callable[..., Any]
_HANDLERS: dict[Any, Handler] = {}  # each takes the engine first, and returns `NotImplemented` for plain arguments
_METHODS: dict[str, Handler] = {}  # of a tensor


def adapted(engine: Engine, function: Any, otherwise: Any) -> Any:
    """What to call in place of `function`. It passes plain arguments on to `otherwise`."""
    if isinstance(function, BuiltinMethodType | MethodType) and isinstance(function.__self__, Traced):
        handler = _METHODS.get(function.__name__)
        handler = handler and functools.partial(handler, engine, function.__self__)
    else:
        handler = _HANDLERS.get(id(function))
        handler = handler and functools.partial(handler, engine)
    return functools.partial(_either, handler, otherwise) if handler else otherwise


def _either(handler: Handler, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = handler(*args, **kwargs)
    return plain(*args, **kwargs) if result is NotImplemented else result


def _handles(*functions: Any, method: str = "") -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(map(id, functions), handler))
        _METHODS.update({method: handler} if method else {})
        return handler

    return register


def as_counted(items: Any) -> Counted | None:
    """The items by position, if a traced number can be that position."""
    if isinstance(items, Traced) and items.dim():
        return Counted(items.size(0), lambda at: aten.select.int(items, 0, at))
    if type(items) is range:
        return Counted(len(items), lambda at: items.start + at * items.step)
    return counted_in(items)


def _of_unknown_length(items: Any) -> Counted | None:
    counted = as_counted(items)
    return counted if counted and isinstance(counted.length(), SYMBOLIC) else None


def _by_position(items: Any) -> Counted | None:
    is_sequence = isinstance(items, list | tuple | torch.nn.ModuleList | torch.nn.Sequential | torch.nn.ParameterList)
    return Counted(len(items), lambda at: items[fixed(at)]) if is_sequence else None


def _open(length: Any, item: Callable[[Any], Any]) -> Any:
    return OpenList([Counted(length, item)]) if isinstance(length, SYMBOLIC) else NotImplemented


def folded(
    engine: Engine, items: Counted, total: Any, add: Callable[[Any, Any], Any], *roots: Any, start: int = 0
) -> Any:
    """Apply `total = add(total, item)` to each item from `start` on."""
    held, count = CellType(total), compute("sym_max", items.length() - start, 0)

    def step(at: Any) -> None:
        held.cell_contents = add(held.cell_contents, items.item(at + start))

    variables = Variables([held, *roots])
    if isinstance(count, SYMBOLIC) and not engine.follows_sample:
        with contextlib.suppress(Unmergeable):
            record_loop(engine, count, True, functools.partial(_always_again, step), variables)
            return held.cell_contents
    for at in itertools.count():
        if not engine.guarded(is_below(engine, at, count), functools.partial(step, at), variables):
            break
    return held.cell_contents


def _always_again(step: Callable[[Any], None], at: Any) -> bool:
    step(at)
    return True


def collected(engine: Engine, items: Any, comprehend: Callable[[Any], Any]) -> Any:
    """A comprehension, which `comprehend` runs on any items."""
    counted = _of_unknown_length(items)
    if counted is None:
        return comprehend(items)
    return folded(engine, counted, OpenList(), lambda made, item: made.__iadd__(comprehend([item])), comprehend)


def extend(engine: Engine, target: list[Any], items: Counted) -> None:
    if type(target) is OpenList:
        folded(engine, items, target, lambda made, item: made.__iadd__([item]))
    else:
        engine.open_lists()


def filtered(engine: Engine, items: Any, comprehend: Callable[[Any], Any]) -> Any:
    """A comprehension with an `if`. For each item, `comprehend` gives the test, and a function for the element."""

    def add(made: OpenList, some: Any) -> OpenList:
        for test, element in comprehend(some):
            engine.guarded(engine.truth(test), functools.partial(_append, made, element), Variables([made, element]))
        return made

    counted = _of_unknown_length(items)
    made = (
        folded(engine, counted, OpenList(), lambda made, x: add(made, [x]), comprehend)
        if counted
        else add(OpenList(), items)
    )
    return made if counted_in(made) else list(made)


def _append(made: OpenList, element: Callable[[], Any]) -> None:
    made.append(element())


def _stored(engine: Engine, items: Any) -> Any:
    """The items as a `Stored`, or as a plain list if their number is known after all."""
    if not isinstance(counted_in(items), Stored):
        items = collected(engine, items, list)
    stored = counted_in(items)
    return stored if isinstance(stored, Stored) else list(items)


# Making items


@_handles(range)
def _range(engine: Engine, *bounds: Any) -> Any:
    numbers = [engine.tracer.item(x) if isinstance(x, Traced) else x for x in bounds]
    if not any(isinstance(x, SYMBOLIC) for x in numbers) or not all(isinstance(x, int) for x in numbers):
        return NotImplemented
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    is_known = type(step) is int and step > 0
    count = (stop - start + step - 1) // step if is_known else -((start - stop) // step)
    return _open(compute("sym_max", count, 0), lambda at: start + at * step)


@_handles(enumerate)
def _enumerate(_: Engine, iterable: Any, start: int = 0) -> Any:
    items = _of_unknown_length(iterable)
    return _open(items.length(), lambda at: (at + start, items.item(at))) if items else NotImplemented


@_handles(zip)
def _zip(_: Engine, *iterables: Any, strict: bool = False) -> Any:
    if not any(map(_of_unknown_length, iterables)):
        return NotImplemented
    columns = [counted for x in iterables if (counted := as_counted(x) or _by_position(x))]
    if len(columns) < len(iterables):
        return NotImplemented
    for column in columns[1:] if strict else ():
        torch._check_value(column.length() == columns[0].length(), lambda: "zip() arguments differ in length")
    length = functools.reduce(functools.partial(compute, "sym_min"), [column.length() for column in columns])
    return _open(length, lambda at: tuple(column.item(at) for column in columns))


@_handles(reversed)
def _reversed(_: Engine, sequence: Any) -> Any:
    items = _of_unknown_length(sequence)
    return OpenList([items])[::-1] if items else NotImplemented


@_handles(list, tuple)
def _copy(_: Engine, *iterables: Any) -> Any:
    items = _of_unknown_length(iterables[0]) if iterables else None
    return OpenList([items]) if items else NotImplemented


@_handles(torch.unbind, method="unbind")
def _unbind(_: Engine, input: Any, dim: int = 0) -> Any:
    is_traced = isinstance(input, Traced) and input.dim()
    return _open(input.size(dim), lambda at: aten.select.int(input, dim, at)) if is_traced else NotImplemented


@_handles(method="tolist")
def _to_list(engine: Engine, x: Any) -> Any:
    if not x.dim() or not isinstance(x.size(0), SYMBOLIC):
        return NotImplemented
    copy = x.clone()
    return _open(x.size(0), lambda at: _either(functools.partial(_to_list, engine), Traced.tolist, copy[at]))


@_handles(torch.split, method="split")
def _split(engine: Engine, tensor: Any, split_size: Any = None, dim: int = 0, **named: Any) -> Any:
    each = named.get("split_size_or_sections", split_size)
    if not isinstance(tensor, Traced):
        return NotImplemented
    if isinstance(each, int):
        count = compute("sym_max", (tensor.size(dim) + each - 1) // each, 1)
        return _open(count, lambda at: aten.slice.Tensor(tensor, dim, at * each, (at + 1) * each))
    if not counted_in(each):
        return NotImplemented
    lengths = _new_tensor(engine, each)
    ends = lengths.cumsum(0)
    torch._check(lengths.sum().item() == tensor.size(dim), lambda: "the lengths do not add up to the tensor's")
    starts = ends - lengths
    return _open(lengths.size(0), lambda at: aten.slice.Tensor(tensor, dim, starts[at].item(), ends[at].item()))


# Using items


@_handles(len)
def _length(_: Engine, x: Any) -> Any:
    items = counted_in(x)
    return items.length() if items else NotImplemented


@_handles(bool)
def _bool(engine: Engine, *values: Any) -> Any:
    return wrap(engine.truth(*values)) if values else NotImplemented


@_handles(sum)
def _sum(engine: Engine, iterable: Any, start: Any = 0) -> Any:
    items = _of_unknown_length(iterable)
    if items is None:
        return NotImplemented
    if isinstance(some := engine.truth(items.length()), Number):  # without items, the sum is a plain number
        some = engine.require(some, bool(some.hint) or engine.tracer.is_off_path, source_raises=False)
    return folded(engine, items, start + items.item(0), lambda total, item: total + item, start=1) if some else start


def _extreme(function: Any, engine: Engine, *args: Any, **kwargs: Any) -> Any:
    items = _of_unknown_length(args[0]) if len(args) == 1 and not kwargs else None
    if items is None:
        return NotImplemented
    return folded(engine, items, items.item(0), python_calls.adapted(engine.tracer, function), start=1)


_handles(min)(functools.partial(_extreme, min))
_handles(max)(functools.partial(_extreme, max))


def _any_or_all(is_any: bool, engine: Engine, iterable: Any) -> Any:
    """Once an answer is traced, the later items are computed whatever it is."""

    def add(total: Any, item: Any) -> Any:
        return compute("or_" if is_any else "and_", total, wrap(engine.truth(item)))

    total = not is_any
    if items := _of_unknown_length(iterable):
        return folded(engine, items, total, add)
    for item in iterable:
        if (total := add(total, item)) is is_any:
            break
    return total


_handles(any)(functools.partial(_any_or_all, True))
_handles(all)(functools.partial(_any_or_all, False))


def _joined(
    stack: bool, engine: Engine, tensors: Any = None, dim: int = 0, *, axis: int | None = None, **more: Any
) -> Any:
    if more or not counted_in(tensors):
        return NotImplemented
    items, dim = _stored(engine, tensors), dim if axis is None else axis
    return (
        items.joined(dim, stack=stack)
        if isinstance(items, Stored)
        else (torch.stack if stack else torch.cat)(items, dim)
    )


_handles(torch.stack)(functools.partial(_joined, True))
_handles(torch.cat, torch.concat, torch.concatenate)(functools.partial(_joined, False))


@_handles(torch.vstack)
def _vstack(engine: Engine, tensors: Any, **more: Any) -> Any:
    if more or not counted_in(tensors):
        return NotImplemented
    rows = collected(engine, tensors, lambda some: [torch.atleast_2d(x) for x in some])
    return _either(functools.partial(_joined, False, engine), torch.cat, rows)


@_handles(torch.tensor, torch.as_tensor)
def _new_tensor(engine: Engine, data: Any, dtype: Any = None, **_: Any) -> Any:
    if not counted_in(data):
        return NotImplemented
    items = _stored(engine, data)
    if not isinstance(items, Stored):
        return torch.tensor(items, dtype=dtype)
    # ONNX cannot join an empty sequence.
    filler = torch.zeros([1] * len(items.dims), dtype=items.dtype) if items.kind is torch.Tensor else items.kind()
    values = (items.appended(filler) or items).joined(0, stack=True).flatten()[:-1]
    return values.to(dtype or (torch.get_default_dtype() if items.kind is float else items.dtype))


@_handles(torch.LongTensor)
def _new_integers(engine: Engine, *args: Any, **_: Any) -> Any:
    return _new_tensor(engine, args[0], torch.int64) if args else NotImplemented


@_handles(torch.nn.utils.rnn.pad_sequence)
def _pad_sequence(
    engine: Engine, sequences: Any, batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Any:
    items = counted_in(sequences)
    if items is None:
        return NotImplemented
    longest = folded(engine, items, 0, lambda most, x: compute("sym_max", most, x.size(0)))

    def padded(x: Any) -> Any:
        ends = [0, longest - x.size(0)][:: 1 if padding_side == "right" else -1]
        return aten.constant_pad_nd.default(x, [0, 0] * (x.dim() - 1) + ends, padding_value)

    return _joined(
        True, engine, OpenList([Counted(items.length(), lambda at: padded(items.item(at)))]), int(not batch_first)
    )
