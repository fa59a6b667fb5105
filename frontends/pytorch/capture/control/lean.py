"""Finds the branches that need no If: both sides are alike, or one is also right where the other is taken."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from converter.ir import symbols
from converter.ir.symbols import Dim
from converter.ir.symbols import _terms as terms

from ...graph.aliasing import aten
from ...graph.nodes import Graph, Node, Ref, substitute
from ..algebra import Algebra
from ..numbers import FUNCTIONS, OPPOSITES, Number
from ..sym_numbers import unwrap
from ..tensors import Memory, Traced
from ..tracer import Tracer
from .junctions import Junction, Variables
from .objects import Unmergeable
from .other_sizes import size_parts
from .paths import Path

_PADS = aten("pad constant_pad_nd")
# These change nothing if their result has the shape of their input, and they shift nothing.
_RESIZES = aten("alias view reshape expand expand_as repeat slice narrow contiguous roll")
_CAN_FAIL = ("python.pow", "python.sym_sqrt", "python.sym_log", "python.sym_log2", "python.check")
_DIVISIONS = ("python.floordiv", "python.mod", "python.truediv")
_HOLD_TENSORS = ("python.if", "python.loop", "python.list", "python.append", "python.item_at", "python.join")
_LONGEST_PERIOD = 4096


def cannot_fail(node: Node) -> bool:
    """Whether it is arithmetic on numbers that is defined for all of them."""
    if node.operator in _DIVISIONS:
        return not isinstance(node.args[1], Ref)
    is_arithmetic = node.operator.startswith("python.") and node.operator not in (*_CAN_FAIL, *_HOLD_TENSORS)
    return is_arithmetic or node.family == "aten.sym_size"


def are_alike(first: Graph, second: Graph) -> bool:
    """Whether two bodies differ only in the names of their results."""
    names: dict[str | None, str | None] = {}

    def renamed(x: Any) -> Any:
        return Ref(str(names.get(x.name, x.name))) if isinstance(x, Ref) else x

    for a, b in zip(first.nodes, second.nodes, strict=False):
        names |= zip(a.outputs, b.outputs, strict=False)
        sizes = [[getattr(first.declared.get(str(y)), "sizes", None) for y in node.outputs] for node in (a, b)]
        calls = [repr((a.operator, substitute(a.args, renamed), a.kwargs)), repr((b.operator, b.args, b.kwargs))]
        if calls[0] != calls[1] or sizes[0] != sizes[1] or any(isinstance(x, Graph) for x in a.args):
            return False
    return len(first.nodes) == len(second.nodes) and repr(substitute(first.outputs, renamed)) == repr(second.outputs)


def may_serve_both(general: Path, special: Path) -> bool:
    """Whether one side only pads, crops or expands, and the other does nothing."""
    calls = [[node for node in path.graph.nodes if not cannot_fail(node)] for path in (general, special)]
    return bool(calls[0]) and not calls[1] and all(node.family in _PADS | _RESIZES for node in calls[0])


def changes_nothing(
    tracer: Tracer, variables: Variables, trial: Path, special: Path, condition: Number, outcome: bool
) -> list[Memory]:
    """If the general side, tried where the condition has the special side's outcome, leaves what that side does: the
    memory of the tensors that it hands through. Otherwise nothing.
    """
    if trial.error or trial.written:
        return []
    is_zero = _zero_test(trial.algebra, condition, outcome)
    sources: dict[str, str] = {}
    for node in trial.graph.nodes:
        if not cannot_fail(node):
            if not _is_idle(tracer, node, is_zero):
                return []
            sources[str(node.outputs[0])] = sources.get(node.args[0].name, node.args[0].name)
    try:
        junction = Junction(tracer, variables, special)
        junction.widen(trial, special)
        junction.widen_result(trial, special)
    except Unmergeable:
        return []
    made, kept = junction.fillings(trial), junction.fillings(special)
    memories = []
    for slot, y in made.items():
        x = kept[slot]
        if isinstance(x, Traced) and isinstance(y, Traced) and sources.get(y.entry.name) == x.entry.name:
            memories.append(x.entry.memory)
        elif slot.kind is not int or slot.is_list or not _is_equal(tracer, x, y, is_zero):
            return []
    return memories


def _is_equal(tracer: Tracer, x: Any, y: Any, is_zero: Callable[[Dim], bool]) -> bool:
    first, second = (tracer.numbers.symbol_of(unwrap(number)) for number in (x, y))
    return first is not None and second is not None and is_zero(symbols.subtract(first, second))


def _is_idle(tracer: Tracer, node: Node, is_zero: Callable[[Dim], bool]) -> bool:
    if node.family not in _PADS | _RESIZES:
        return False
    declared = tracer.recording.graph.declared
    before, after = declared[node.args[0].name].sizes, declared[str(node.outputs[0])].sizes
    if len(before) != len(after) or not all(map(is_zero, map(symbols.subtract, before, after))):
        return False
    # Equal lengths are not enough for a pad, which may crop one end and fill the other.
    starts = node.args[1][::2] if node.family in _PADS else node.args[1] if node.family == "aten.roll" else []
    amounts = [tracer.numbers.symbols.get(x.name) if isinstance(x, Ref) else x for x in starts]
    return all(amount is not None and is_zero(amount) for amount in amounts)


def _zero_test(algebra: Algebra, condition: Number, outcome: bool) -> Callable[[Dim], bool]:
    facts = list(_facts(condition, outcome))

    def is_zero(size: Dim) -> bool:
        size = algebra.canonical(size)
        if algebra.is_not_negative(size) and algebra.is_not_negative(symbols.multiply(size, -1)):
            return True
        return any(_is_zero_in_each_period(algebra, size, *fact) for fact in facts)

    return is_zero


def _facts(condition: Any, outcome: bool) -> Iterator[tuple[Number, bool]]:
    if isinstance(condition, Number) and condition.function in OPPOSITES:
        yield condition, outcome
    elif isinstance(condition, Number) and condition.function in ("sym_not", "and_" if outcome else "or_"):
        for operand in condition.operands:
            yield from _facts(operand, outcome != (condition.function == "sym_not"))


def _is_zero_in_each_period(algebra: Algebra, size: Dim, fact: Number, outcome: bool) -> bool:
    """Proves that `-n % 4` is zero wherever `n % 4 == 0` holds, by trying one period of both."""
    sides = [fact.owner.symbol_of(x) for x in fact.operands]
    if sides[0] is None or sides[1] is None:
        return False
    tested = symbols.subtract(sides[0], sides[1])
    names = {part for x in (size, tested) for part in size_parts(x, algebra) if isinstance(part, str)}
    periods = _period(algebra, size), _period(algebra, tested)
    period = math.lcm(*periods)
    if len(names) != 1 or not 0 < period <= _LONGEST_PERIOD:
        return False
    (name,) = names
    if any(algebra.value(x, {name: 0}) != algebra.value(x, {name: period}) for x in (size, tested)):
        return False
    compare = FUNCTIONS[fact.function]
    return all(
        algebra.value(size, {name: n}) == 0
        for n in range(period)
        if compare(algebra.value(tested, {name: n}), 0) == outcome
    )


def _period(algebra: Algebra, size: Dim) -> int:
    """A step over which a sum of quotients always grows by the same amount. 0 for any other size."""
    periods = [1]
    for factors in terms(size):
        atom = algebra.atoms_of(factors[0])[0] if factors else None
        if factors[1:] or (atom and atom.function and not (atom.function == "floor" and type(atom.operands[1]) is int)):
            return 0
        if atom and atom.function:
            periods.append(_period(algebra, atom.operands[0]) * int(atom.operands[1]))
    return math.lcm(*periods)
