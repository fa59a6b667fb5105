"""What rewritten code calls (see `syntax`). Outside a trace, each method does just what Python does."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import python_calls
from ..numbers import Number
from ..sym_numbers import SYMBOLIC, compute, wrap
from . import iteration
from .engine import Condition, Engine
from .flow import Flow
from .junctions import Variables
from .lists import OpenList

Code = Callable[[], Any]
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq, "NotEq": operator.ne, "Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt,
    "GtE": operator.ge, "Is": operator.is_, "IsNot": operator.is_not, "In": lambda x, items: x in items,
    "NotIn": lambda x, items: x not in items,
}  # fmt: skip


class Control:
    def __init__(self, engine: Callable[[], Engine | None]) -> None:
        """`engine` gives that of the trace which this thread is in."""
        self._engine = engine

    def flow(self, variables: Any) -> Flow:
        return Flow(self._engine(), variables)

    def adapt(self, function: Any) -> Any:
        engine = self._engine()
        if engine is None:
            return function
        if function is list and engine.tracer.questions.rewriter.opens_lists:
            return lambda *items: (
                OpenList(made) if type(made := iteration.adapted(engine, list, list)(*items)) is list else made
            )
        return iteration.adapted(engine, function, python_calls.adapted(engine.tracer, function))

    def new_list(self, items: list[Any]) -> list[Any]:
        engine = self._engine()
        return OpenList(items) if engine and engine.tracer.questions.rewriter.opens_lists else items

    def collect(self, items: Any, comprehend: Callable[[Any], Any]) -> Any:
        engine = self._engine()
        made = iteration.collected(engine, items, comprehend) if engine else comprehend(items)
        return self.new_list(made) if type(made) is list else made

    def filter(self, items: Any, comprehend: Callable[[Any], Any]) -> Any:
        engine = self._engine()
        if engine is None:
            return [element() for test, element in comprehend(items) if test]
        made = iteration.filtered(engine, items, comprehend)
        return self.new_list(made) if type(made) is list else made

    def negation(self, x: Any) -> Any:
        engine = self._engine()
        return compute("sym_not", wrap(engine.truth(x))) if engine else not x

    def choice(self, test: Any, then: Code, otherwise: Code) -> Any:
        engine = self._engine()
        condition = engine.truth(test) if engine else bool(test)
        if engine and isinstance(condition, Number):
            return engine.choose(condition, then, otherwise, Variables([then, otherwise]))
        return then() if condition else otherwise()

    def test(self, is_or: bool, *operands: Code) -> Any:
        """The truth of `a and b`, or of `a or b`."""
        engine = self._engine()
        result: Condition = not is_or
        for operand in operands:
            if engine and isinstance(result, Number):
                result = engine.both(result, operand, Variables([operand]), is_or=is_or)
            else:
                result = engine.truth(operand()) if engine else bool(operand())
            if result is is_or:
                break
        return wrap(result)

    def junction(self, is_or: bool, first: Code, *others: Code) -> Any:
        """The value of `a and b`, or of `a or b`."""
        x, engine = first(), self._engine()
        if not others:
            return x
        condition = engine.truth(x) if engine else bool(x)
        rest = functools.partial(self.junction, is_or, *others)
        if not (engine and isinstance(condition, Number)):
            return x if condition is is_or else rest()
        is_flag = isinstance(x, bool)
        if is_flag and engine.is_only_arithmetic(rest, Variables(others)):
            y = rest()
            if isinstance(y, bool):
                return compute("or_" if is_or else "and_", x, y)
        sides: list[Code] = [rest, lambda: is_or if is_flag else x]
        return engine.choose(condition, sides[is_or], sides[not is_or], Variables(others))

    def chain(self, signs: Sequence[str], left: Any, *others: Code) -> Any:
        """`a < b < c`."""
        right = others[0]()
        first = functools.partial(self.compare, signs[0], left, right)
        later = functools.partial(self.chain, signs[1:], right, *others[1:])
        return self.junction(False, first, later) if signs[1:] else first()

    def compare(self, sign: str, left: Any, right: Any) -> Any:
        """Python compares lists and tuples item by item, and would ask about each."""
        if sign in ("Is", "IsNot") and isinstance(left, torch.SymBool) and type(right) is bool:
            return left if right == (sign == "Is") else compute("sym_not", left)
        if sign in ("Eq", "NotEq") and _holds_traced(left, right) and isinstance(left, list) == isinstance(right, list):
            pairs = map(operator.eq, left, right) if len(left) == len(right) else [False]
            holds = functools.reduce(functools.partial(compute, "and_"), pairs, True)
        elif sign in ("In", "NotIn") and _holds_traced([left], right):
            holds = functools.reduce(functools.partial(compute, "or_"), [left == x for x in right], False)
        else:
            return _COMPARISONS[sign](left, right)
        return compute("sym_not", holds) if sign.startswith("Not") else holds


def _holds_traced(first: Any, second: Any) -> bool:
    """Whether both are lists or tuples of numbers, and one of those is traced."""
    if not (isinstance(first, list | tuple) and isinstance(second, list | tuple)):
        return False
    return all(isinstance(x, int | float) for x in (*first, *second)) and any(
        isinstance(x, SYMBOLIC) for x in (*first, *second)
    )
