"""Guards: the conditions that capture assumed about input sizes. They are parsed and evaluated, never executed."""

from __future__ import annotations

import ast
import functools
import itertools
import math
import operator
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

Ranges = Mapping[str, tuple[int, int]]

_LONGEST = 2000
_HUGE = 2**31 - 1
_STEPS = (0, 1, 2, 3, 5, 10, 29, 62, 998, 10**6 + 1)  # a condition is tested at the smallest size plus each of these
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: math.pow, ast.USub: operator.neg,
    ast.Not: operator.not_, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min, "max": max, "float": float, "int": int, "abs": abs, "round": round, "floor": math.floor,
    "ceil": math.ceil, "trunc": math.trunc, "sqrt": math.sqrt,
}  # fmt: skip
_SYMPY_OPERATORS = {"Add": "+", "Mul": "*", "FloorDiv": "//", "Mod": "%", "PythonMod": "%", "Pow": "**"}
_SIZE = re.compile(r"L((?:\[[^\]]+\]|\.\w+)+?)\.size\(\)\[(\d+)\]")
_QUALIFIER = re.compile(r"\b(?:torch\._?sym_|math\.)")


def _parse(text: str) -> ast.expr | None:
    if len(text) > _LONGEST:
        return None
    text = _SIZE.sub(lambda match: axis_key("_".join(re.findall(r"\w+", match[1])), int(match[2])), text)
    try:
        return ast.parse(_QUALIFIER.sub("", text), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


@functools.lru_cache(maxsize=1024)
def from_sympy(text: str) -> str:
    """Translate a saved sympy expression to Python: `Mul(Integer(2), Symbol('s0'))` becomes `(2 * s0)`."""

    def spell(tree: ast.expr) -> str:
        if not isinstance(tree, ast.Call) or not isinstance(tree.func, ast.Name):
            return str(tree.value) if isinstance(tree, ast.Constant) else ast.unparse(tree)
        name, parts = tree.func.id, [spell(part) for part in tree.args]
        if name in _SYMPY_OPERATORS:
            return "(" + f" {_SYMPY_OPERATORS[name]} ".join(parts) + ")"
        return "".join(parts) if name in ("Symbol", "Integer") else f"{name.lower()}({', '.join(parts)})"

    tree = _parse(text)
    return text if tree is None else spell(tree)


class Condition:
    """A comparison of sizes, in the user's names for them."""

    def __init__(self, tree: ast.expr) -> None:
        self.tree = tree
        called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        self.names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called}
        self.numbers = {x.value for x in ast.walk(tree) if isinstance(x, ast.Constant) and isinstance(x.value, int)}

    @classmethod
    def of(cls, text: str) -> Condition:
        """Parse a condition that we wrote ourselves, and that is therefore valid."""
        return cls(ast.parse(text, mode="eval").body)

    @classmethod
    def read(cls, text: str, sizes: Mapping[str, int | str]) -> Condition | None:
        """Parse a guard, replacing each symbol and `axis_key` as `sizes` says. `None` if it uses other names."""
        tree = _parse(text)
        if tree is None or not cls(tree).names <= set(sizes):
            return None

        class Rename(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.expr:
                size = sizes.get(node.id, node.id)
                return ast.Constant(size) if isinstance(size, int) else ast.Name(size)

        return cls(Rename().visit(tree))

    def __str__(self) -> str:
        text = ast.unparse(self.tree)
        return re.sub(r"\(-(\d+) \+ (\w+)\)", r"(\2 - \1)", re.sub(r"\+ -1 \* (\w+)(?! [%/])\b", r"- \1", text))

    def holds(self, sizes: Mapping[str, int]) -> bool:
        """Whether the condition is true at these sizes. One that cannot be evaluated counts as true."""
        try:
            return bool(_value(self.tree, sizes))
        except (ArithmeticError, KeyError, TypeError, ValueError):
            return True

    def pin(self) -> tuple[str, int] | None:
        """If the condition fixes one dimension, as `n == 4` does: its name and size."""
        match self.tree:
            case ast.Compare(ast.Name(name), [ast.Eq()], [ast.Constant(int(size))]):
                return name, size
            case ast.Compare(ast.Constant(int(size)), [ast.Eq()], [ast.Name(name)]):
                return name, size
        return None

    def bounds(self) -> tuple[str, int, int] | None:
        """If the condition only bounds one dimension: its name, and its smallest and largest size."""
        match self.tree:
            case ast.Compare(ast.Name(name), [ast.GtE() | ast.Gt() as sign], [ast.Constant(int(limit))]):
                return name, limit + isinstance(sign, ast.Gt), _HUGE
            case ast.Compare(ast.Name(name), [ast.LtE() | ast.Lt() as sign], [ast.Constant(int(limit))]):
                return name, 0, limit - isinstance(sign, ast.Lt)
            case ast.Compare(ast.Name(name), [ast.Eq()], [ast.Call(ast.Name("min"), [ast.Constant(int(limit)), same])]):
                return (name, 0, limit) if ast.unparse(same) == name else None
        return None

    def is_same_as(self, other: Condition) -> bool:
        """Whether both hold at the same sizes, judging by small sizes and those around the numbers in them."""
        if self.names != other.names or len(self.names) > 3:
            return False
        near = {2, 3, 4, 7} | {max(number + step, 2) for number in self.numbers | other.numbers for step in (-1, 0, 1)}
        return all(self.holds(sizes) == other.holds(sizes) for sizes in _grid(dict.fromkeys(self.names, near)))

    def implies_bound(self, bound: Condition) -> bool:
        """Whether `bound` is exactly the limit that this condition puts on one size, if the others are 2 or more."""
        limits = bound.bounds()
        if limits is None or limits[0] not in self.names or len(self.names) > 4:
            return False
        name, low, high = limits
        inside, outside = (low, low - 1) if high == _HUGE else (high, high + 1)
        others = dict.fromkeys(self.names, (2, _HUGE))
        return [any(map(self.holds, _grid(others | {name: [size]}))) for size in (inside, outside)] == [True, False]

    def counts_elements(self) -> bool:
        """Whether this is PyTorch's test for fewer than two elements, which makes any layout contiguous."""
        match self.tree:
            case ast.Compare(ast.BinOp(), [ast.GtE()], [ast.Constant(2)]):
                return True
        return False

    def excludes(self) -> bool:
        """Whether this only rules a value out."""
        return isinstance(self.tree, ast.Compare) and isinstance(self.tree.ops[0], ast.NotEq)

    def is_incidental(self, ranges: Ranges | None = None) -> bool:
        """Whether the condition is a by-product of capture, and not a real constraint of the model.

        That is so if it holds throughout `ranges` (by default, for all sizes from 2 up). It is also so for what
        operators test internally: whether a size is 1 or equals a stride, to choose a memory layout, and whether it is
        huge, to choose a kernel.
        """
        tree, names = self.tree, sorted(self.names)
        if isinstance(tree, ast.BoolOp):
            parts = (Condition(part).is_incidental(ranges) for part in tree.values)
            return all(parts) if isinstance(tree.op, ast.And) else any(parts)
        if max(self.numbers, default=0) >= _HUGE:
            return True
        match tree:
            case ast.Compare(ast.Name(), [ast.NotEq()], [ast.Constant(int(size))]):
                return size < 2
            case ast.Compare(
                ast.Name() | ast.BinOp(_, ast.Mod(), ast.Constant()), [ast.NotEq()], [ast.Name() | ast.Constant()]
            ):
                pass
            case ast.Compare(_, [ast.NotEq()], _):
                return True
        limits = [(ranges or {}).get(name, (2, _HUGE)) for name in names]
        trials = (
            {
                name: min(low + _STEPS[(start + stride * at) % len(_STEPS)], high)
                for at, (name, (low, high)) in enumerate(zip(names, limits, strict=True))
            }
            for start in range(len(_STEPS))
            for stride in range(3)
        )
        return all(map(self.holds, trials))


def _grid(choices: Mapping[str, Iterable[int]]) -> Iterator[dict[str, int]]:
    return (dict(zip(choices, sizes, strict=True)) for sizes in itertools.product(*choices.values()))


def essential(conditions: Sequence[Condition]) -> list[Condition]:
    """The conditions to check: each size's range, then the other conditions, shortest first.

    A condition is left out if random trials suggest that the earlier ones imply it.
    """
    ranges: dict[str, tuple[int, int]] = {}
    for name, low, high in filter(None, (condition.bounds() for condition in conditions)):
        known = ranges.get(name, (2, _HUGE))
        ranges[name] = max(known[0], low), min(known[1], high)
    found = [_bound(name, ast.GtE(), low) for name, (low, _) in ranges.items() if low > 2]
    found += [_bound(name, ast.LtE(), high) for name, (_, high) in ranges.items() if high < _HUGE]
    significant = {str(condition): condition for condition in conditions if not condition.is_incidental(ranges)}
    names = sorted({name for condition in significant.values() for name in condition.names})
    generator = random.Random(0)
    numbers = sorted({number for condition in significant.values() for number in condition.numbers})
    trials = [
        {name: _random_size(generator, numbers, *ranges.get(name, (2, _HUGE))) for name in names} for _ in range(1000)
    ]
    for text in sorted(significant, key=len):
        kept = list(filter(significant[text].holds, trials))
        if len(kept) < len(trials) or len(trials) < 20:
            found.append(significant[text])
        trials = kept
    return found


def _bound(name: str, sign: ast.cmpop, limit: int) -> Condition:
    return Condition(ast.Compare(ast.Name(name), [sign], [ast.Constant(limit)]))


def _random_size(generator: random.Random, numbers: Sequence[int], low: int, high: int) -> int:
    """A random size. Prefers multiples and the numbers in the conditions, since that is where conditions change."""
    if numbers and generator.random() < 0.25:
        return min(max(generator.choice(numbers), low), high)
    unit = generator.choice((1, 1, 6, 16, 64))
    return min(-(-low // unit) * unit + unit * generator.randrange(12), high)


def solved(size: str, axis: str) -> tuple[str, str, str] | None:
    """For an axis of a derived size such as `32*s0 + 1`: the symbol, its value, and the condition on the axis."""
    tree = _parse(size)
    if tree is None or isinstance(tree, ast.Name) or len(names := Condition(tree).names) != 1:
        return None
    (symbol,) = names
    try:
        offset, second, far = (_value(tree, {symbol: value}) for value in (0, 1, 1000))
    except (ArithmeticError, KeyError, TypeError, ValueError):
        return None
    if (step := second - offset) < 1 or far != offset + 1000 * step:
        return None
    return (
        symbol,
        f"(({axis} - {offset}) // {step})" if offset else f"({axis} // {step})",
        f"{axis} % {step} == {offset % step}",
    )


def axis_key(placeholder: str, axis: int) -> str:
    return f"{placeholder.lower()}__{axis}"


def is_incidental(text: str) -> bool:
    tree = _parse(text)
    return tree is not None and Condition(tree).is_incidental()


def _value(tree: ast.expr, sizes: Mapping[str, int]) -> Any:
    match tree:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Name(name):
            return sizes[name]
        case ast.UnaryOp(sign, operand):
            return _OPERATORS[type(sign)](_value(operand, sizes))
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            return _OPERATORS[type(sign)](_value(left, sizes), _value(right, sizes))
        case ast.BoolOp(joint, parts):
            return (all if isinstance(joint, ast.And) else any)(_value(part, sizes) for part in parts)
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name](*(_value(part, sizes) for part in arguments))
    raise ValueError("not arithmetic")
