"""Sizes that are not known until the model runs, and arithmetic on them.

A dimension is an `int` or a `str`, and equal strings are proven equal sizes. A string is a user's name, unless it
starts with `~`: then we generated it, and it is never written to an ONNX file. A generated symbol is an unknown size,
a polynomial in other sizes, or an opaque function of them.
"""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable

Dim = int | str
_Polynomial = dict[tuple[str, ...], int]

# Fixed width, so that unknowns sort in order of creation and can be renumbered in place.
UNKNOWN = re.compile(r"~\d{9}")
_LONGEST = 240
_counter = itertools.count()


def numbered_unknown(number: int) -> str:
    return f"~{number:09d}"


def unknown() -> str:
    """A new symbol, which is not known to equal any other size."""
    return numbered_unknown(next(_counter))


def is_ours(dim: Dim | None) -> bool:
    return isinstance(dim, str) and dim.startswith("~")


def opaque(function: str, *arguments: Dim) -> str:
    """A symbol for a function of other sizes. It equals only the same function of the same arguments."""
    return _bounded(f"~{function}({','.join(map(str, arguments))})")


def add(*dims: Dim) -> Dim:
    numbers = [dim for dim in dims if isinstance(dim, int)]
    if len(numbers) == len(dims):
        return sum(numbers)
    total: Counter[tuple[str, ...]] = Counter()
    for dim in dims:
        total.update(_terms(dim))
    return _dim(total)


def subtract(left: Dim, right: Dim) -> Dim:
    return add(left, multiply(right, -1))


def multiply(left: Dim, right: Dim) -> Dim:
    if isinstance(left, int) and isinstance(right, int):
        return left * right
    total: Counter[tuple[str, ...]] = Counter()
    for (first, a), (second, b) in itertools.product(_terms(left).items(), _terms(right).items()):
        total[tuple(sorted(first + second))] += a * b
    return _dim(total)


def product(dims: Iterable[Dim]) -> Dim:
    one: Dim = 1
    return functools.reduce(multiply, dims, one)


def floor_divide(left: Dim, right: Dim) -> Dim:
    if isinstance(left, int) and isinstance(right, int):
        return left // right
    if left == right:
        return 1
    if len(_terms(right)) == 1:
        ((factors, coefficient),) = _terms(right).items()
        divisor = Counter(factors)
        if all(divisor <= Counter(term) and count % coefficient == 0 for term, count in _terms(left).items()):
            return _dim(
                {
                    tuple(sorted((Counter(term) - divisor).elements())): count // coefficient
                    for term, count in _terms(left).items()
                }
            )
    return opaque("floor", left, right)


def never_negative(dim: Dim) -> bool:
    return all(count > 0 for count in _terms(dim).values())


@functools.lru_cache(maxsize=4096)
def _terms(dim: Dim) -> _Polynomial:
    if isinstance(dim, int):
        return {(): dim} if dim else {}
    if dim.startswith("~["):
        return {tuple(factors): count for count, *factors in json.loads(dim[1:])}
    return {(dim,): 1}


def _dim(polynomial: _Polynomial) -> Dim:
    terms = sorted((factors, count) for factors, count in polynomial.items() if count)
    if not any(factors for factors, _ in terms):
        return sum(count for _, count in terms)
    if len(terms) == 1 and len(terms[0][0]) == 1 and terms[0][1] == 1:
        return terms[0][0][0]
    return _bounded("~" + json.dumps([[count, *factors] for factors, count in terms], separators=(",", ":")))


def _bounded(text: str) -> str:
    return text if len(text) <= _LONGEST else unknown()
