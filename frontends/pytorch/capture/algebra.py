"""What is known about the dynamic sizes of one trace, and proofs about them.

A size is a polynomial of `converter.ir.symbols` over atoms. An atom is a name that the user gave, a quotient, a
minimum, or a size about which nothing more is known.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace

from converter.ir import symbols
from converter.ir.symbols import Dim, add, multiply, subtract
from converter.ir.symbols import _dim as from_terms
from converter.ir.symbols import _terms as terms

_PROOF_DEPTH = 4
_FUNCTION = re.compile(r"~(\w+)\(")
_PLAIN = re.compile(r"[^,)]+")
_FORMULAS: dict[str, Callable[[int, int], int]] = {
    "floor": lambda left, right: left // right,
    "min": min,
    "broadcast": lambda left, right: right if left == 1 else left,
}


@dataclass(frozen=True)
class Atom:
    text: str  # how messages and checks write it
    names: frozenset[str] = frozenset()  # the user's sizes that it depends on
    function: str = ""  # a key of `_FORMULAS`, if it is defined by one
    operands: tuple[Dim, ...] = ()
    signed: bool = False
    from_values: bool = False  # whether it depends on the inputs' values, as the length of `nonzero` does


class Algebra:
    def __init__(self) -> None:
        self.atoms: dict[str, Atom] = {}
        self._by_key: dict[Hashable, str] = {}
        # What the run-time checks so far guarantee.
        self._equal: dict[str, Dim] = {}
        self._not_negative: list[Dim] = []
        self._not_zero: list[Dim] = []
        # What has been worked out from them.
        self._canonical: dict[str, Dim] = {}
        self._proofs: dict[tuple[str, int], bool] = {}

    def named(self, name: str) -> str:
        self.atoms.setdefault(name, Atom(name, frozenset([name])))
        return name

    def new(self, atom: Atom, key: Hashable = None) -> Dim:
        """A symbol for `atom`. The same key gives the same symbol."""
        if key is None or key not in self._by_key:
            self._by_key[key] = f"~s{len(self.atoms)}"
            self.atoms[self._by_key[key]] = atom
        return self.canonical(self._by_key[key])

    def atoms_of(self, *sizes: Dim) -> list[Atom]:
        unknown = Atom("size", signed=True)  # `symbols` puts a new name in place of a very long polynomial
        return [self.atoms.get(name, unknown) for size in sizes for factors in terms(size) for name in factors]

    def names_in(self, *sizes: Dim) -> frozenset[str]:
        return frozenset(name for atom in self.atoms_of(*sizes) for name in atom.names)

    def is_from_values(self, *sizes: Dim) -> bool:
        return any(atom.from_values for atom in self.atoms_of(*sizes))

    def is_signed(self, *sizes: Dim) -> bool:
        """Whether an atom of these sizes may be negative. The builder assumes that none is."""
        return any(atom.signed for atom in self.atoms_of(*sizes))

    def canonical(self, size: Dim) -> Dim:
        """The size, rewritten by the equalities that checks guarantee."""
        if isinstance(size, int) or not self._equal:
            return size
        if size not in self._canonical:
            equal = self._equal
            self._canonical[size] = _substituted(
                size, lambda name: self.canonical(equal[name]) if name in equal else name
            )
        return self._canonical[size]

    # Arithmetic beyond polynomials

    def floor_divide(self, left: Dim, right: Dim) -> Dim:
        if isinstance(right, int) and right < 0:
            return self.floor_divide(multiply(left, -1), -right)
        if isinstance(right, int) and right:
            uneven = [count for factors, count in terms(left).items() if factors and count % right]
            if uneven and max(uneven) < 0:  # rounding down what is negative is rounding up its opposite
                return multiply(self.floor_divide(subtract(right - 1, left), right), -1)
            # Take out the whole multiples, so that equal quotients get one atom.
            whole = from_terms({factors: count // right for factors, count in terms(left).items()})
            rest = subtract(left, multiply(whole, right))
            if self.is_not_negative(rest) and self.is_not_negative(subtract(right - 1, rest)):
                return whole
            common = math.gcd(right, *(count for factors, count in terms(rest).items() if factors))
            rest = from_terms({factors: count // common for factors, count in terms(rest).items()})
            return add(whole, self._quotient(rest, right // common))
        quotient = _exact_quotient(left, right)
        return self._defined("floor", left, right) if quotient is None else quotient

    def _quotient(self, left: Dim, right: int) -> Dim:
        """A quotient of a quotient is written as one."""
        offset = terms(left).get((), 0)
        inner = self.atoms.get(str(subtract(left, offset)))
        if inner and inner.function == "floor" and isinstance(divisor := inner.operands[1], int):
            return self.floor_divide(add(inner.operands[0], offset * divisor), divisor * right)
        return self._defined("floor", left, right)

    def minimum(self, left: Dim, right: Dim) -> Dim:
        if self.is_not_negative(subtract(right, left)):
            return left
        if self.is_not_negative(subtract(left, right)):
            return right
        return self._defined("min", *sorted((left, right), key=str))

    def maximum(self, left: Dim, right: Dim) -> Dim:
        return subtract(add(left, right), self.minimum(left, right))

    def broadcast(self, left: Dim, right: Dim) -> Dim:
        for one, other in ((left, right), (right, left)):
            # The result is `one` unless that is 1 and `other` is not.
            if one == other or other == 1 or self.compare("ne", subtract(one, 1)) or self._is_one_with(other, one):
                return one
        return self._defined("broadcast", *sorted((left, right), key=str))

    def _is_one_with(self, size: Dim, name: Dim) -> bool:
        atom = self.atoms.get(str(size))
        if atom and atom.function == "broadcast" and name in atom.operands:
            return False
        return name in self.atoms and self.value(size, {str(name): 1}) == 1

    def sliced(self, size: Dim, start: Dim, end: Dim, step: Dim) -> Dim | None:
        """The length of a slice, or `None` if a bound may count from either end."""
        bounds = []
        for bound in (start, end):
            if isinstance(bound, int) and bound >= 2**31 - 1:
                bounds.append(size)
            elif self.is_not_negative(bound):
                bounds.append(self.minimum(bound, size))
            elif self.is_not_negative(subtract(-1, bound)):
                bounds.append(subtract(size, self.minimum(multiply(bound, -1), size)))
            else:
                return None
        first, last = bounds
        length = last if first == 0 else subtract(last, self.minimum(first, last))
        return self.floor_divide(add(length, step, -1), step)

    def _defined(self, function: str, left: Dim, right: Dim) -> Dim:
        texts = [self.spelled(left), self.spelled(right)]
        text = " // ".join(map(enclosed, texts)) if function == "floor" else f"{function}({', '.join(texts)})"
        signed = self._may_be_negative(function, left, right)
        names, from_values = self.names_in(left, right), self.is_from_values(left, right)
        return self.new(
            Atom(shortened(text), names, function, (left, right), signed, from_values), (function, left, right)
        )

    def _may_be_negative(self, function: str, left: Dim, right: Dim) -> bool:
        return function != "broadcast" and not (self.is_not_negative(left) and self.is_not_negative(right))

    def adopt(self, size: Dim, unknown: Callable[[str], Dim]) -> Dim:
        """Translate a size that the builder inferred. `unknown` gives the symbol for a part that it left open."""

        def atom(name: str) -> Dim:
            if name in self.atoms:
                return self.canonical(name)
            function, operands = _parsed(name)
            known: dict[str, Callable[..., Dim | None]] = {"floor": self.floor_divide, "slice": self.sliced}
            if function not in ("broadcast", *known) or (function == "slice" and str(operands[3]).startswith("-")):
                return unknown(name)
            parts = [self.adopt(operand, unknown) for operand in operands]
            while function == "broadcast" and len(parts) > 1:
                parts[-2:] = [self.broadcast(*parts[-2:])]
            found = parts[0] if function == "broadcast" else known[function](*parts)
            return unknown(name) if found is None else found

        adopted = _substituted(size, atom)
        return unknown(str(size)) if self.is_signed(adopted) else adopted

    # Proofs

    def compare(self, relation: str, size: Dim) -> bool | None:
        """Whether `size` is `eq`, `ne`, `lt`, `le`, `gt` or `ge` to zero, or `None` if that is not proven."""
        size = self.canonical(size)
        if relation in ("eq", "ne"):
            common = math.gcd(*(count for factors, count in terms(size).items() if factors))
            differs = (
                bool(common and terms(size).get((), 0) % common)
                or size in self._not_zero
                or self.compare("gt", size)
                or self.compare("lt", size)
            )
            return relation == "eq" if size == 0 else relation == "ne" if differs else None
        margin = _margin(relation, size)
        return True if self.is_not_negative(margin) else False if self.is_not_negative(subtract(-1, margin)) else None

    def is_not_negative(self, size: Dim, depth: int = _PROOF_DEPTH) -> bool:
        if isinstance(size, int):
            return size >= 0
        if (size, depth) not in self._proofs:
            self._proofs[size, depth] = self._proves_not_negative(size, depth)
        return self._proofs[size, depth]

    def _proves_not_negative(self, size: str, depth: int) -> bool:
        candidates = [size, *(subtract(size, known) for known in self._not_negative[-16:])]
        if any(symbols.never_negative(rest) and not self.is_signed(rest) for rest in candidates):
            return True
        # Replace the newest quotient or minimum by a bound on it.
        defined = [factors[0] for factors in terms(size) if len(factors) == 1 and factors[0] in self.atoms]
        defined = [name for name in defined if self.atoms[name].function in ("floor", "min")]
        if not depth or not defined:
            return False
        name = max(defined, key=lambda name: int(name[2:]))
        count, atom = terms(size)[(name,)], self.atoms[name]
        rest, (left, right) = subtract(size, multiply(name, count)), atom.operands
        if count > 0 and not atom.signed and self.is_not_negative(rest, depth - 1):
            return True
        if atom.function == "min":
            proofs = (self.is_not_negative(add(rest, multiply(x, count)), depth - 1) for x in (left, right))
            return all(proofs) if count > 0 else any(proofs)
        if not isinstance(right, int):
            return False
        bound = add(left, 1 - right) if count > 0 else left
        return self.is_not_negative(add(multiply(rest, right), multiply(bound, count), right - 1), depth - 1)

    def learn(self, relation: str, size: Dim) -> None:
        """Take a comparison with zero as true from now on, because a run-time check guarantees it."""
        size, self._proofs = self.canonical(size), {}
        if relation == "ne":
            self._not_zero += [size, multiply(size, -1)]
            self._not_negative += [add(x, -1) for x in self._not_zero[-2:] if self.is_not_negative(x)]
        elif relation != "eq":
            if self.is_not_negative(multiply(_margin(relation, size), -1)):  # as in `size <= 0`
                self.learn("eq", _margin(relation, size))
            self._not_negative.append(_margin(relation, size))
        elif self._is_sum_of_sizes(size) or self._is_sum_of_sizes(multiply(size, -1)):
            for (name,) in terms(size):
                self.equate(name, 0)
        else:
            factors = [name for term in terms(size) for name in term]
            lone = [name for name in self.atoms if factors.count(name) == 1 and terms(size).get((name,)) in (1, -1)]
            # An atom can only be replaced by older ones, or its definition could come to contain itself.
            if lone and lone[-1] == [name for name in self.atoms if name in factors][-1]:
                self.equate(lone[-1], subtract(lone[-1], multiply(size, terms(size)[(lone[-1],)])))

    def _is_sum_of_sizes(self, size: Dim) -> bool:
        return all(len(factors) == 1 and count > 0 for factors, count in terms(size).items()) and not self.is_signed(
            size
        )

    def equate(self, name: str, size: Dim) -> None:
        if not self.is_signed(size):
            self._equal[name], self._canonical = size, {}

    def saved(self) -> Callable[[], None]:
        """A function that forgets what is learned from now on. A check in a branch holds only in that branch."""
        before = dict(self._equal), list(self._not_negative), list(self._not_zero)
        count = len(self.atoms)

        def restore() -> None:
            self._equal, self._not_negative, self._not_zero = before
            self._proofs, self._canonical = {}, {}
            for name, atom in list(self.atoms.items())[count:]:
                if atom.function and not atom.signed and self._may_be_negative(atom.function, *atom.operands):
                    self.atoms[name], self._proofs = replace(atom, signed=True), {}

        return restore

    # Values and texts

    def value(self, size: Dim, sizes: Mapping[str, int]) -> int | None:
        """The size for given values of the user's names, or `None` if they do not determine it."""
        values = dict(sizes)

        def evaluate(size: Dim) -> int:
            return sum(count * math.prod(map(atom, factors)) for factors, count in terms(size).items())

        def atom(name: str) -> int:
            if name not in values:
                values[name] = _FORMULAS[self.atoms[name].function](*map(evaluate, self.atoms[name].operands))
            return values[name]

        try:
            return evaluate(size)
        except (KeyError, ZeroDivisionError):
            return None

    def spelled(self, size: Dim) -> str:
        text = ""
        for factors, count in sorted(terms(size).items(), key=lambda term: (not term[0], term[1] < 0)):
            parts = [str(abs(count))] * (abs(count) != 1 or not factors)
            parts += [atom.text for name in factors for atom in self.atoms_of(name)]
            text += (" - " if count < 0 else " + ") + (" * ".join(map(enclosed, parts)) if parts[1:] else parts[0])
        return shortened(text[3:] if text.startswith(" + ") else f"0{text}")


def enclosed(text: str) -> str:
    """The text in parentheses, unless it is one name, number or call."""
    return text if re.fullmatch(r"[\w.]+(\([^()]*\))?", text) else f"({text})"


def shortened(text: str) -> str:
    return text if len(text) <= 120 else "derived_size"


def _margin(relation: str, size: Dim) -> Dim:
    """A size that is not negative exactly if `size` has this relation to zero."""
    return add(multiply(size, 1 if relation[0] == "g" else -1), -(relation[1] == "t"))


def _substituted(size: Dim, substitute: Callable[[str], Dim]) -> Dim:
    return add(*(symbols.product([count, *map(substitute, factors)]) for factors, count in terms(size).items()))


def _exact_quotient(left: Dim, right: Dim) -> Dim | None:
    """Polynomial long division; `None` if it leaves a remainder."""

    def leading(size: Dim) -> tuple[tuple[str, ...], int]:
        return max(terms(size).items(), key=lambda term: (len(term[0]), term[0][::-1]))

    quotient: Dim = 0
    while left != 0 and right != 0:
        step = symbols.floor_divide(*(from_terms(dict([leading(x)])) for x in (left, right)))
        if multiply(step, from_terms(dict([leading(right)]))) != from_terms(dict([leading(left)])):
            return None
        quotient, left = add(quotient, step), subtract(left, multiply(step, right))
    return quotient if right != 0 else None


def _parsed(name: str) -> tuple[str, list[Dim]]:
    """The function and the operands of a symbol from `symbols.opaque`."""

    def skip(start: int) -> int:
        if name.startswith("~[", start):
            return json.JSONDecoder().raw_decode(name, start + 1)[1]
        if inner := _FUNCTION.match(name, start):
            end = skip(inner.end())
            while name[end] == ",":
                end = skip(end + 1)
            return end + 1
        plain = _PLAIN.match(name, start)
        return plain.end() if plain else start

    call = _FUNCTION.match(name)
    operands: list[Dim] = []
    start = call.end() if call else len(name)
    while start < len(name):
        text = name[start : skip(start)]
        operands.append(int(text) if text.lstrip("-").isdigit() else text)
        start += len(text) + 1
    return call[1] if call else "", operands
