"""Lists, tuples and dicts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Value
from converter.ir.sizes import Int, Size
from converter.ops.complex import real_part

from ..graph.nodes import Placement, Ref
from ..lowering.control import sequences
from ..lowering.control.heap import Box, Items, Raised
from ..rules import rule
from ..rules.views import axis_of
from .attributes import Member, Module
from .numbers import at_run_time
from .table import DECLINED, Machine, operation


def _key(key: Any) -> Any:
    if isinstance(key, Size | Value):
        raise Refusal("it takes a key or a position that is known only when the model runs")
    return key


@operation("prim.TupleConstruct", moves=True)
def new_tuple(m: Machine, *parts: Any) -> tuple[Any, ...]:
    return parts


@operation("prim.ListConstruct", moves=True)
def new_list(m: Machine, *parts: Any) -> Box:
    return m.heap.box(parts)


@operation("prim.DictConstruct")
def new_dict(m: Machine, *parts: Any) -> Box:
    return m.heap.box(dict(zip(map(_key, parts[::2]), parts[1::2], strict=True)))


@operation("aten.dict")
def dict_of(m: Machine, pairs: Any = ()) -> Box:
    return m.heap.box({_key(key): x for key, x in dict(m.heap.counted(pairs)).items()})


@operation("prim.TupleUnpack", "prim.ListUnpack")
def unpack(m: Machine, container: Any) -> list[Any]:
    content, count = m.heap.content(container), len(m.instruction.outputs)
    if isinstance(content, Items):
        return [sequences.item_at(m.b, m.heap, content, index) for index in range(count)]
    if len(content) != count:
        raise Raised(f"a list of {len(content)} is unpacked into {count}", m.instruction.location)
    return list(content)


@operation("aten.len")
def length(m: Machine, x: Any) -> Int:
    if isinstance(x, Ref):
        return m.b.dim(real_part(m.heap.read(x)), 0)
    content = m.heap.content(x)
    return m.b.size(m.b.SequenceLength(content.sequence)) if isinstance(content, Items) else len(content)


@operation("aten.__getitem__", "prim.TupleIndex")
def item(m: Machine, container: Any, index: Any) -> Any:
    b, content = m.b, m.heap.content(container)
    if isinstance(content, tuple) and isinstance(index, Size):
        if not all(isinstance(x, Ref) for x in content):
            return rule.apply("aten.item", b, [b.Gather(numbers_as_tensor(m, container), b.const(index))], {})
        content = sequences.as_items(b, m.heap, content)
    if isinstance(content, Items):
        return sequences.item_at(b, m.heap, content, index)
    try:
        return content[_key(index)]
    except LookupError as error:
        raise Raised(f"there is no item {index!r}", m.instruction.location) from error


def numbers_as_tensor(m: Machine, data: Any) -> Value:
    """A tensor of a number, or of nested lists of numbers. Floats become float64, as in Python."""
    b, content = m.b, m.heap.counted(data)
    if isinstance(content, Ref | Module | str | dict | None):
        raise Refusal("a list that is indexed at run time must hold tensors or numbers")
    if not isinstance(content, tuple):
        is_float = isinstance(content, float) or (isinstance(content, Value) and content.dtype != DataType.BOOL)
        return b.const(content, DataType.DOUBLE if is_float else None)
    if all(isinstance(x, int | float) for x in content):
        return b.const(list(content), DataType.DOUBLE if any(isinstance(x, float) for x in content) else None)
    return b.Concat(*(b.Unsqueeze(numbers_as_tensor(m, x), [0]) for x in content), axis=0)


def _sliced(m: Machine, container: Box, start: Int | None, stop: Int | None, step: Int) -> Any:
    content = m.heap.read(container)
    if isinstance(content, Items):
        return sequences.sliced(m.b, m.heap, content, start, stop, int(step))
    return content[start:stop:step]


@operation("aten.slice")
def part_of_list(m: Machine, container: Any, *bounds: Any) -> Any:
    return m.heap.box(_sliced(m, container, *bounds)) if isinstance(container, Box) else DECLINED


@operation("aten.reverse")
def reverse(m: Machine, container: Box) -> None:
    m.heap.write(container, _sliced(m, container, None, None, -1))


@operation("prim.TupleSlice")
def part_of_tuple(m: Machine, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return parts[m.instruction.node.i("beg") : m.instruction.node.i("end")]


@operation("aten.list", "aten.copy")
def copy(m: Machine, container: Any, *_: Any) -> Any:
    return m.heap.box(m.heap.read(container)) if isinstance(container, Box) else DECLINED


def _extended(m: Machine, content: Any, more: Any) -> Any:
    if not isinstance(content, Items):
        return content + more
    return functools.reduce(functools.partial(sequences.appended, m.b, m.heap), more, content)


@operation("aten.add")
def concatenate(m: Machine, left: Any, right: Any, *_: Any) -> Any:
    return m.heap.box(_extended(m, m.heap.read(left), m.heap.counted(right))) if isinstance(left, Box) else DECLINED


@operation("aten.mul")
def repeat(m: Machine, left: Any, right: Any, *_: Any) -> Any:
    if not isinstance(left, Box) and not isinstance(right, Box):
        return DECLINED
    container, times = (left, right) if isinstance(left, Box) else (right, left)
    return m.heap.box(m.heap.counted(container) * int(times))


@operation("aten.extend", "aten.add_")
def extend(m: Machine, container: Any, more: Any, *_: Any) -> Any:
    if not isinstance(container, Box):
        return DECLINED
    m.heap.write(container, _extended(m, m.heap.read(container), m.heap.counted(more)))
    return container if m.instruction.outputs else None


@operation("aten.append")
def append(m: Machine, container: Box, x: Any) -> Box:
    m.heap.write(container, _extended(m, m.heap.read(container), (x,)))
    return container


def _changing(method: str) -> Callable[..., Any]:
    """An operation that calls a mutating method of Python's list or dict on a copy, and stores the copy."""

    def apply(m: Machine, container: Any, *given: Any) -> Any:
        if not isinstance(container, Box):
            return DECLINED
        content = m.heap.counted(container)
        if method == "update":
            given = (m.heap.counted(given[0]),)
        if method == "remove" and not all(isinstance(x, int | float | str) for x in content):
            raise Refusal("it searches a list whose items are known only when the model runs")
        changed = dict(content) if isinstance(content, dict) else list(content)
        result = getattr(changed, method)(*map(_key, given[:1]), *given[1:])
        m.heap.write(container, changed if isinstance(changed, dict) else tuple(changed))
        return container if method == "__setitem__" and m.instruction.outputs else result

    return apply


for _name in ("insert", "pop", "clear", "remove", "update", "setdefault"):
    operation(f"aten.{_name}")(_changing(_name))
operation("aten._set_item")(_changing("__setitem__"))
operation("aten.Delete")(_changing("__delitem__"))


@operation("aten.keys", "aten.values", "aten.items")
def listing(m: Machine, container: Any) -> Any:
    if not isinstance(container, Box):
        return DECLINED
    return m.heap.box(tuple(getattr(m.heap.read(container), m.instruction.kind.removeprefix("aten."))()))


@operation("aten.get")
def get(m: Machine, container: Box, key: Any, default: Any = None) -> Any:
    return m.heap.read(container).get(_key(key), default)


@operation("aten.__contains__")
def contains(m: Machine, container: Any, x: Any) -> Any:
    content = m.heap.counted(container)
    if not isinstance(content, tuple):
        return _key(x) in content
    return at_run_time(m.b, "any", [False, *(_equal(m, part, x) for part in content)])


@operation("aten.eq", "aten.ne")
def compare(m: Machine, left: Any, right: Any, *_: Any) -> Any:
    if not isinstance(left, Box | tuple | Placement | Member):
        return DECLINED
    same = _equal(m, left, right)
    return same if m.instruction.kind == "aten.eq" else at_run_time(m.b, "__not__", same)


def _equal(m: Machine, left: Any, right: Any) -> Any:
    left, right = m.heap.counted(left), m.heap.counted(right)
    if isinstance(left, tuple) and isinstance(right, tuple):
        pairs = zip(left, right, strict=False)
        return len(left) == len(right) and at_run_time(m.b, "all", [True, *(_equal(m, *pair) for pair in pairs)])
    if any(isinstance(x, Size | Value | Ref | dict) for x in (left, right)):
        return at_run_time(m.b, "eq", left, right)
    return left == right


@operation("aten.stack", "aten.cat", "aten.concat", "aten.concatenate")
def join(m: Machine, tensors: Box, dim: int = 0, *out: Any) -> Any:
    if out or not isinstance(content := m.heap.read(tensors), Items):
        return DECLINED
    return sequences.joined(m.b, m.heap, content, dim, stack=m.instruction.kind == "aten.stack")


@operation("aten.unbind", "aten.split")
def split(m: Machine, tensor: Any, *settings: Any) -> Any:
    """Split into an ONNX sequence if the number of parts is dynamic. Otherwise the ATen rule handles it."""
    size, dim = settings[0] if len(settings) > 1 else None, settings[-1]
    if not isinstance(tensor, Ref) or isinstance(size, Box) or not isinstance(x := m.heap.read(tensor), Value):
        return DECLINED
    if isinstance(m.b.dims(x)[axis_of(dim, m.b.rank(x))], int) and not isinstance(size, Size):
        return DECLINED
    return m.heap.box(sequences.split(m.b, m.heap, tensor, dim, size))
