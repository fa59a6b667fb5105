"""What capture assumed of the inputs' sizes. The texts are parsed and worked out here, and never run."""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

_LONGEST = 2000
_HUGE = 2**31 - 1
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
    try:
        return ast.parse(_QUALIFIER.sub("", text), mode="eval").body if len(text) <= _LONGEST else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


@functools.lru_cache(maxsize=1024)
def from_sympy(text: str) -> str:
    """A size as a saved file spells it, `Mul(Integer(2), Symbol('s0'))`, as Python: `(2 * s0)`."""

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
        self._tree = tree
        called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        self.names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called}

    @classmethod
    def read(cls, text: str, sizes: Mapping[str, int | str]) -> Condition | None:
        """`sizes` tells what each symbol and each `axis_key` stands for. `None` where the text speaks of others."""

        def keyed(match: re.Match[str]) -> str:
            return axis_key("_".join(re.findall(r"\w+", match[1])), int(match[2]))

        tree = _parse(_SIZE.sub(keyed, text))
        if tree is None or not cls(tree).names <= set(sizes):
            return None

        class Rename(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.expr:
                size = sizes.get(node.id, node.id)
                return ast.Constant(size) if isinstance(size, int) else ast.Name(size)

        return cls(Rename().visit(tree))

    def __str__(self) -> str:
        return ast.unparse(self._tree)

    def holds(self, sizes: Mapping[str, int]) -> bool:
        """Also true where it cannot be worked out."""
        try:
            return bool(_value(self._tree, sizes))
        except (ArithmeticError, KeyError, TypeError, ValueError):
            return True

    def pin(self) -> tuple[str, int] | None:
        """The size that this fixes, and at what."""
        match self._tree:
            case ast.Compare(ast.Name(name), [ast.Eq()], [ast.Constant(int(size))]):
                return name, size
            case ast.Compare(ast.Constant(int(size)), [ast.Eq()], [ast.Name(name)]):
                return name, size
        return None

    def is_incidental(self) -> bool:
        """Whether it says nothing of the model.

        Operators ask if a size is 0 or 1 only to work out strides, and if it is huge only to choose a kernel.
        """
        return _is_idle(self._tree)


def _is_idle(tree: ast.expr) -> bool:
    if isinstance(tree, ast.BoolOp):
        return (all if isinstance(tree.op, ast.And) else any)(map(_is_idle, tree.values))
    nodes = list(ast.walk(tree))
    numbers = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, int)]
    if max(numbers, default=0) >= _HUGE:
        return True
    condition = Condition(tree)
    names = sorted(condition.names)
    sizes = [2, 3, 4, 5, 7, 12, 31, 64, 1000, 10**6 + 3]
    match tree:
        case ast.Compare(_, [ast.NotEq()], [ast.Constant(0 | 1)]) if not any(isinstance(x, ast.Mod) for x in nodes):
            return True
        case ast.Compare(_, [ast.NotEq()], _) if condition.holds(dict.fromkeys(names, 1)):
            return False  # what it rules out is not the size 1
    trials = (
        {name: sizes[(start + step * at) % len(sizes)] for at, name in enumerate(names)}
        for start in range(len(sizes))
        for step in range(3)
    )
    return all(map(condition.holds, trials))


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
