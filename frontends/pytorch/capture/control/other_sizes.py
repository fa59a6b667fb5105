"""Finds sizes for which a condition has the outcome that the sample does not give it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from converter.ir.symbols import Dim
from converter.ir.symbols import _terms as terms

from ..algebra import Algebra
from ..numbers import Number

_NEAR = 66


def sizes_for(
    condition: Number, outcome: bool, sizes: Mapping[str, int], facts: Sequence[Number]
) -> dict[str, int] | None:
    """`sizes` with a change that gives the outcome and leaves the `facts` as they are, if one is found."""
    names, numbers = parts_of(condition)
    if condition.value_at(sizes) is None:
        return None
    groups = [*([name] for name in names), *map(list, itertools.combinations(names, 2))]
    for allows_zero, group in itertools.product((False, True), groups):
        for size in [0] if allows_zero else _candidates(sizes.get(group[0], 1), numbers):
            trial = {**sizes, **dict.fromkeys(group, size)}
            if condition.value_at(trial) == outcome and all(x.value_at(trial) in (None, x.hint) for x in facts):
                return trial
    return None


def _candidates(size: int, numbers: set[int]) -> list[int]:
    near = sorted(range(max(size - _NEAR, 1), size + _NEAR), key=lambda other: (other == 1, abs(other - size)))
    named = sorted(number + step for number in numbers for step in (0, 1, 2, -1))
    return [x for x in dict.fromkeys([*near, *named, *range(1, 9), *(2**power for power in range(4, 32))]) if x > 0]


def parts_of(number: Number) -> tuple[list[str], set[int]]:
    """The atoms that no formula defines, and the constants, from which a number is computed."""
    found = set(_parts(number, number.owner.algebra, set()))
    return sorted(x for x in found if isinstance(x, str)), {abs(x) for x in found if isinstance(x, int)}


def _parts(x: Any, algebra: Algebra, seen: set[Number]) -> Iterator[Dim]:
    if not isinstance(x, Number):
        if isinstance(x, int | float) and abs(x) < 2**31:
            yield int(x)
    elif x not in seen:
        seen.add(x)
        if x.symbol is not None and not x.function:
            yield from size_parts(x.symbol, algebra)
        for operand in x.operands:
            yield from _parts(operand, algebra, seen)


def size_parts(size: Dim, algebra: Algebra) -> Iterator[Dim]:
    for factors, count in terms(size).items():
        yield count
        for name in factors:
            operands = algebra.atoms[name].operands if name in algebra.atoms else ()
            yield from (part for operand in operands for part in size_parts(operand, algebra)) if operands else [name]
