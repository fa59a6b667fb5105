"""Reads the statement that asks a question, to tell whether its answer matters and what the other answer does."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import operator
import re
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any

_MESSAGES = {"print", "warn", "warning", "warning_once", "info", "debug"}
_EXPORT_FLAGS = ("_compiling", "_exporting", "_tracing")  # functions that only return a flag
_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}  # fmt: skip
_EXACT_FLAG = re.compile(r"\bis (not )?(True|False)\b")
_EXACT_TYPE = re.compile(r"(?<![\w.])type\(.*\)\s*(is|==|!=|in|not in)\s.*\b(int|float|Tensor)\b")
_OWN_TESTS = (ast.IfExp, ast.comprehension, ast.Lambda, ast.NamedExpr)


def source_of(frame: FrameType) -> str:
    return "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))


@functools.lru_cache(maxsize=32)
def _tree(source: str) -> ast.Module | None:
    try:
        return ast.parse(source)
    except SyntaxError:
        return None


@functools.lru_cache(maxsize=32)
def _statements(source: str) -> dict[int, ast.If | ast.Assert | ast.Assign | None]:
    """The statement whose condition or value is on each line; `None` for a line with several."""
    found: dict[int, ast.If | ast.Assert | ast.Assign | None] = {}
    tree = _tree(source)
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.If | ast.Assert | ast.Assign):
            head = _head(node)
            plain = not any(isinstance(part, _OWN_TESTS) for part in ast.walk(head)) or not isinstance(node, ast.Assign)
            for line in range(node.lineno, (head.end_lineno or node.lineno) + 1):
                found[line] = node if plain and line not in found else None
    return found


def _head(statement: ast.If | ast.Assert | ast.Assign) -> ast.expr:
    return statement.value if isinstance(statement, ast.Assign) else statement.test


def _statement(frame: FrameType) -> ast.If | ast.Assert | ast.Assign | None:
    return _statements(source_of(frame)).get(frame.f_lineno)


def guarded_condition(frame: FrameType) -> str | None:
    """If the frame tests something only to raise an error, the text of what must hold."""
    match _statement(frame):
        case ast.Assert(test):
            return ast.unparse(test)
        case ast.If(test, _, otherwise) if _raises(otherwise):
            return ast.unparse(test)
        case ast.If(ast.UnaryOp(ast.Not(), test), body) if _raises(body):
            return ast.unparse(test)
        case ast.If(test, body) if _raises(body):
            return f"not ({ast.unparse(test)})"
    return None


def needs_every_part(condition: str) -> bool:
    """Whether a condition holds only if each of its tests has one outcome, unlike `a or b`."""

    def needs(node: ast.expr, outcome: bool) -> bool:
        match node:
            case ast.BoolOp(sign, parts):
                return isinstance(sign, ast.And) == outcome and all(needs(part, outcome) for part in parts)
            case ast.UnaryOp(ast.Not(), inner):
                return needs(inner, not outcome)
        return True

    return needs(ast.parse(f"({condition})", mode="eval").body, True)


def _raises(block: Sequence[ast.stmt]) -> bool:
    leaves = (ast.Return, ast.Break, ast.Continue)
    escapes = any(isinstance(node, leaves) for statement in block for node in ast.walk(statement))
    return bool(block) and isinstance(block[-1], ast.Raise) and not escapes


def is_irrelevant(frame: FrameType) -> bool:
    """Whether the frame computes the same for either outcome of the test that it is making."""
    statement = _statement(frame)
    if statement is None:
        return False
    if isinstance(statement, ast.If) and all(map(_is_message, [*statement.body, *statement.orelse])):
        return True
    head = _head(statement)
    if not isinstance(head, ast.BoolOp):
        return False
    # In `length > 1 and mask is None`, a mask settles the result whatever the length is.
    settling = isinstance(head.op, ast.Or)
    values = (_plain_value(operand, frame) for operand in head.values)
    if isinstance(statement, ast.Assign):
        return all(isinstance(x, ast.Compare | ast.Name) for x in head.values) and any(x is settling for x in values)
    return any(type(x) in (bool, int, str, type(None)) and bool(x) is settling for x in values)


def _is_message(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(_, name))):
            return name in _MESSAGES
    return isinstance(statement, ast.Pass)


def _plain_value(operand: ast.expr, frame: FrameType) -> Any:
    """The value of an operand that has no effects, or `NotImplemented`."""
    match operand:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return frame.f_locals.get(name, frame.f_globals.get(name, NotImplemented))
        case ast.Attribute(ast.Name() | ast.Attribute() as owner, name):
            return getattr(_plain_value(owner, frame), "__dict__", {}).get(name, NotImplemented)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name) as function, [], []) if name.endswith(_EXPORT_FLAGS):
            flag = _plain_value(function, frame)
            return flag() if callable(flag) else NotImplemented
        case ast.UnaryOp(ast.Not(), inner):
            value = _plain_value(inner, frame)
            return not value if type(value) in (bool, type(None)) else NotImplemented
        case ast.Compare(inner, [ast.Is() | ast.IsNot() as sign], [ast.Constant(None)]):
            value = _plain_value(inner, frame)
            return value if value is NotImplemented else (value is None) == isinstance(sign, ast.Is)
        case ast.Compare(left, [sign], [right]) if type(sign) in _COMPARISONS:
            numbers = _plain_value(left, frame), _plain_value(right, frame)
            # A comparison of traced sizes is plain if it can be proven.
            return _COMPARISONS[type(sign)](*numbers) if all(isinstance(x, int) for x in numbers) else NotImplemented
    return NotImplemented


def is_cache_lookup(frame: FrameType) -> bool:
    """Whether the frame hashes a key only for dicts that hold no plain number as a key, so that none can match."""
    tree = _tree(source_of(frame))
    line, last_line, column, last_column = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.expr) and (node.end_lineno, node.end_col_offset) == (last_line, last_column):
            match node:
                case (
                    ast.Compare(_, [ast.In() | ast.NotIn()], [table])
                    | ast.Subscript(table)
                    | ast.Call(ast.Attribute(table, "get" | "setdefault" | "pop"))
                ) if node.lineno != line or node.col_offset == column:
                    found = _plain_value(table, frame)
                    return isinstance(found, dict) and not any(map(_is_plain_key, found))
    return False


def _is_plain_key(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(_is_plain_key(part) or not isinstance(part, int | float) for part in key)
    return type(key) in (int, float)


def compares_exactly(code: CodeType, *, flags_too: bool) -> bool:
    """Whether the code has a test such as `type(x) is torch.Tensor` or `x is True`, which a traced value would fail."""
    tests = [_EXACT_TYPE] * ("type" in code.co_names)
    tests += [_EXACT_FLAG] * (flags_too and any(type(x) is bool for x in code.co_consts))
    lines = {line for *_, line in code.co_lines() if line} if tests else ()
    return any(test.search(linecache.getline(code.co_filename, line)) for test in tests for line in lines)
