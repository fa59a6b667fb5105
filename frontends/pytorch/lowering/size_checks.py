"""Turns the conditions that a graph was captured under into run-time checks."""

from __future__ import annotations

import ast
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int

from ..graph.guards import Condition
from ..rules import rule

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.USub: "neg", ast.Not: "sym_not", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le",
    ast.Gt: "gt", ast.GtE: "ge", ast.And: "and_", ast.Or: "or_",
}  # fmt: skip


def require_conditions(b: Builder, inputs: Sequence[Value], conditions: Sequence[Condition]) -> None:
    axes = {size: (x, axis) for x in reversed(inputs) for axis, size in enumerate(b.dims(x))}
    for condition in conditions:
        with b.lowering("condition", str(condition)):
            sizes = {name: b.dim(*axes[name]) for name in sorted(condition.names)}
            b.require(_lowered(b, condition.tree, sizes), str(condition))


def _lowered(b: Builder, tree: ast.expr, sizes: Mapping[str, Int]) -> Any:
    def apply(name: str, *operands: Any) -> Any:
        return rule.apply(f"python.{name}" if f"python.{name}" in rule else f"python.sym_{name}", b, operands, {})

    lower = functools.partial(_lowered, b, sizes=sizes)
    match tree:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Name(name):
            return sizes[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return apply(_OPERATORS[type(sign)], lower(operand))
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS:
            return apply(_OPERATORS[type(sign)], lower(left), lower(right))
        case ast.BoolOp(joint, parts):
            return functools.reduce(functools.partial(apply, _OPERATORS[type(joint)]), map(lower, parts))
        case ast.Call(ast.Name(name), [argument]):
            return apply(name, lower(argument))
        case ast.Call(ast.Name("min" | "max" as name), arguments):
            return functools.reduce(functools.partial(apply, name), map(lower, arguments))
    raise Refusal("this condition on sizes cannot be checked", "fix those sizes with --input-shape")
