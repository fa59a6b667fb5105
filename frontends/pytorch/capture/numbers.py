"""Traced numbers: dynamic sizes and results of `.item()`, with Python's arithmetic recorded in the graph."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from converter.ir import symbols
from converter.ir.symbols import Dim

from ..graph.nodes import Ref
from .algebra import Algebra, Atom, enclosed, shortened
from .recording import Recording


class Reach(enum.IntEnum):
    """What a traced tensor or number depends on. A result has the highest of its arguments'."""

    LITERALS = 0
    WEIGHTS = 1
    SIZES = 2  # of the inputs
    VALUES = 3  # of the inputs, of random numbers, or of weights that are not loaded
    EARLIER = 4  # the values of an earlier call


class Answers(Protocol):
    """Gives Python a plain value for a traced number, and makes sure that the graph agrees with it."""

    def decide(self, condition: Number) -> bool: ...

    def fix(self, number: Number) -> Any: ...

    def expect(self, condition: Number) -> None: ...

    def leave_trace(self, reach: Reach, taker: str) -> None: ...


@dataclass(eq=False)
class Number:
    owner: Numbers
    name: str  # in the graph
    hint: Any  # its value for the sample
    reach: Reach
    text: str
    names: frozenset[str]  # the user's sizes that it depends on
    symbol: Dim | None = None  # of an integer
    function: str = ""  # a key of `FUNCTIONS`, if it was computed from `operands`
    operands: tuple[Any, ...] = ()
    chosen_at: frozenset[str] = frozenset()  # the lines of the branches and loops that it comes from

    def value_at(self, sizes: Mapping[str, int]) -> Any:
        """Its value for other input sizes, or `None` if that is not known."""
        if self.symbol is not None and (value := self.owner.algebra.value(self.symbol, sizes)) is not None:
            return value
        values = [x.value_at(sizes) if isinstance(x, Number) else x for x in self.operands]
        try:
            return FUNCTIONS[self.function](*values) if self.function and None not in values else None
        except (ArithmeticError, ValueError):
            return None


_SIGNS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "and_": "&",
    "or_": "|", "xor": "^", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
MATH = ("sqrt", "sin", "cos", "tanh", "log2", "log", "exp")
# By the name of the `python.` rule that lowers each.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in (*_SIGNS, "neg", "abs")},
    **{f"sym_{name}": getattr(math, name) for name in MATH},
    "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "round": round, "sym_float": float,
    "sym_min": min, "sym_max": max, "sym_not": operator.not_,
}  # fmt: skip


def hint_of(x: Any) -> Any:
    return x.hint if isinstance(x, Number) else x


class Numbers:
    """The traced numbers of one trace. A number that is proven to be constant is a plain Python number."""

    answers: Answers | None = None  # unset once the trace is over

    def __init__(self, recording: Recording) -> None:
        self.algebra, self._recording = Algebra(), recording
        self.made: ChainMap[Hashable, Number] = ChainMap()  # by symbol, or by function and operands
        self.symbols: dict[str, Dim | None] = {}  # of each number, by its name in the graph
        # Set for code that the sample does not reach: sizes with which it would.
        self.other_sizes: dict[str, int] | None = None

    def hint_for(self, symbol: Dim, actual: int) -> int:
        """The value to compute with for a size, which a tensor made earlier has as `actual`."""
        if isinstance(symbol, int) or self.other_sizes is None:
            return symbol if isinstance(symbol, int) else actual
        value = self.algebra.value(symbol, self.other_sizes)
        if value is None and self.algebra.is_from_values(symbol):
            return actual or 1  # few operators take an empty tensor
        return actual if value is None else max(value, 0)

    def learn(self, condition: Number, outcome: bool) -> None:
        """Take the outcome as certain from now on. It must be the condition's hint."""
        self.made["checked", condition] = condition
        sizes = [size for size in map(self.symbol_of, condition.operands) if size is not None]
        if condition.function in OPPOSITES and len(sizes) == 2:
            relation = condition.function if outcome else OPPOSITES[condition.function]
            self.algebra.learn(relation, symbols.subtract(*sizes))

    def size(self, symbol: Dim, tensor: str, axis: int, hint: int) -> Number | int:
        """The size of an axis of the tensor that has this name."""
        if self.answers is None:
            return hint
        symbol = self.algebra.canonical(symbol)
        if isinstance(symbol, int):
            return symbol
        if symbol not in self.made:
            hint = self.hint_for(symbol, hint)
            self.sized(self._recording.add_number("aten.sym_size.int", [Ref(tensor), axis], hint), symbol, hint)
        return self.made[symbol]

    def sized(self, name: str, symbol: Dim, hint: int) -> Number:
        """The number of the graph that has this name, and is this size."""
        reach = Reach.VALUES if self.algebra.is_from_values(symbol) else Reach.SIZES
        number = Number(self, name, hint, reach, self.algebra.spelled(symbol), self.algebra.names_in(symbol), symbol)
        self.made[symbol], self.symbols[name] = number, symbol
        return number

    def item(self, tensor: str, hint: Any, reach: Reach) -> Number:
        """The only element of the tensor that has this name."""
        key = ("item", tensor, self._recording.writes)
        if key not in self.made:
            name = self._recording.add_number("aten.item.default", [Ref(tensor)], hint)
            number = self.made[key] = Number(self, name, hint, reach, "item", frozenset())
            if type(hint) is int:
                number.symbol = self.algebra.new(Atom("item", signed=True, from_values=reach >= Reach.VALUES))
                self.made[number.symbol] = number
        return self.made[key]

    def symbol_of(self, x: Any) -> Dim | None:
        symbol = x.symbol if isinstance(x, Number) else x if type(x) is int else None
        return None if symbol is None else self.algebra.canonical(symbol)

    def apply(self, function: str, *operands: Any) -> Any:
        """One of `FUNCTIONS`, on plain or traced numbers."""
        hint = self._hint(function, [hint_of(x) for x in operands])
        traced = [x for x in operands if isinstance(x, Number)]
        if not traced or self.answers is None:
            return hint
        if (simpler := self._simplified(function, operands)) is not None:
            return simpler
        symbol = self._symbol(function, operands) if type(hint) is int else None
        if isinstance(symbol, int):
            return symbol
        key = symbol or (function, *((type(x), x) for x in operands))
        if key not in self.made:
            if function in ("sym_min", "sym_max") and any(isinstance(hint_of(x), float) for x in operands):
                hint = float(hint)  # the graph needs one type, whichever is chosen
            arguments = [Ref(x.name) if isinstance(x, Number) else x for x in operands]
            name, reach = (
                self._recording.add_number(f"python.{function}", arguments, hint),
                max(x.reach for x in traced),
            )
            text, names = _spelled(function, operands), frozenset(name for x in traced for name in x.names)
            if type(hint) is int and symbol is None:
                symbol = self.algebra.new(Atom(text, names, signed=True, from_values=reach >= Reach.VALUES))
            number = Number(self, name, hint, reach, text, names, symbol, function, operands)
            number.chosen_at = frozenset(line for x in traced for line in x.chosen_at)
            self.made[key] = self.made[symbol or key] = number
            self.symbols[name] = symbol
        return self.made[key]

    def _hint(self, function: str, hints: list[Any]) -> Any:
        try:
            return FUNCTIONS[function](*hints)
        except (ArithmeticError, ValueError):
            if self.other_sizes is None:
                raise
            return FUNCTIONS[function](*(type(x)(1) for x in hints))  # the values are made up anyway

    def _simplified(self, function: str, operands: tuple[Any, ...]) -> Any:
        first, last = operands[0], operands[-1]
        sizes = [size for size in map(self.symbol_of, operands) if size is not None]
        if function in OPPOSITES and len(sizes) == 2:
            return self.algebra.compare(function, symbols.subtract(*sizes))
        if function in ("floor", "ceil", "trunc", "round") and sizes:
            return first
        if function == "sym_float" and type(first.hint) is float:
            return first
        if function in ("floor", "ceil", "trunc", "round") and first.function == "sym_float":
            return self.apply(function, *first.operands)
        if function in ("floor", "ceil", "trunc") and first.function == "truediv":
            # Whole numbers keep what is known about a quotient, and floats would lose it.
            top, bottom = first.operands
            size = self.symbol_of(top)
            if size is not None and not isinstance(bottom, Number) and bottom > 0 and bottom == int(bottom):
                if function == "ceil":
                    return self.apply("floordiv", self.apply("add", top, int(bottom) - 1), int(bottom))
                if function == "floor" or self.algebra.is_not_negative(size):
                    return self.apply("floordiv", top, int(bottom))
        if function == "sym_not" and first.function in OPPOSITES and None not in map(self.symbol_of, first.operands):
            return self.apply(OPPOSITES[first.function], *first.operands)
        if function in ("and_", "or_") and all(type(hint_of(x)) is bool for x in operands):
            for plain, other in ((first, last), (last, first)):
                if type(plain) is bool:
                    return other if plain == (function == "and_") else plain
        return None

    def _symbol(self, function: str, operands: tuple[Any, ...]) -> Dim | None:
        sizes = [size for size in map(self.symbol_of, operands) if size is not None]
        algebra = self.algebra
        formulas: dict[str, Callable[..., Dim | None]] = {
            "add": symbols.add,
            "sub": symbols.subtract,
            "mul": symbols.multiply,
            "neg": functools.partial(symbols.multiply, -1),
            "abs": lambda x: x if algebra.is_not_negative(x) else None,
            "pow": lambda x, n: symbols.product([x] * n) if isinstance(n, int) and n <= 8 else None,
            "floordiv": algebra.floor_divide,
            "mod": lambda x, n: symbols.subtract(x, symbols.multiply(n, algebra.floor_divide(x, n))),
            "sym_min": algebra.minimum,
            "sym_max": algebra.maximum,
        }
        return formulas[function](*sizes) if function in formulas and len(sizes) == len(operands) else None


def _spelled(function: str, operands: tuple[Any, ...]) -> str:
    texts = [x.text if isinstance(x, Number) else repr(x) for x in operands]
    if function in OPPOSITES:
        return f" {_SIGNS[function]} ".join(texts)
    if function in _SIGNS:
        left = texts[0] if function in ("add", "sub") else enclosed(texts[0])
        return shortened(f"{left} {_SIGNS[function]} {enclosed(texts[1])}")
    prefix = {"neg": "-", "sym_not": "not "}.get(function)
    return prefix + enclosed(texts[0]) if prefix else shortened(f"{function.removeprefix('sym_')}({', '.join(texts)})")
