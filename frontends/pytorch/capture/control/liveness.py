"""Finds the variables that a function may still read. Only those are passed on by an If or a Loop."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Names = frozenset[str]
_READ_LATER = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)
_CONSUMERS = ("sum", "any", "all", "min", "max", "list", "tuple", "sorted")  # these use up a generator at once


class _Exits(NamedTuple):
    """What is live where control goes, other than to the next statement."""

    on_error: Names = frozenset()
    on_jump: Names = frozenset()  # by `break` or `continue`


class Liveness:
    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.at_end: dict[ast.AST, Names] = {}  # of each statement; for a loop, at the end of an iteration
        nested = [node for statement in body for node in ast.walk(statement) if isinstance(node, _READ_LATER)]
        calls = [node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Call)]
        used_up = {x for call in calls if getattr(call.func, "id", "") in _CONSUMERS for x in call.args}
        nested = [node for node in nested if not (node in used_up and isinstance(node, ast.GeneratorExp))]
        self._captured = frozenset(name for node in nested for name in _read(node))
        self._block(body, frozenset(), _Exits())

    def _block(self, block: Sequence[ast.stmt], live: Names, exits: _Exits) -> Names:
        for statement in reversed(block):
            jumps = any(isinstance(node, ast.Break | ast.Continue) for node in ast.walk(statement))
            self.at_end[statement] = live | self._captured | exits.on_error | (exits.on_jump if jumps else frozenset())
            live = self._before(statement, live, exits) | exits.on_error
        return live

    def _before(self, statement: ast.stmt, live: Names, exits: _Exits) -> Names:
        match statement:
            case ast.If(test, body, otherwise):
                return _read(test) | self._block(body, live, exits) | self._block(otherwise, live, exits)
            case ast.For() | ast.While():
                return self._before_loop(statement, live, exits)
            case ast.Return() | ast.Raise():
                return _read(statement)
            case ast.Break() | ast.Continue():
                return exits.on_jump
            case ast.Assign(targets):
                return live.difference(*map(_assigned, targets)) | _read(statement)
            case ast.With(items, body):
                return self._block(body, live, exits).union(*map(_read, items))
            case ast.Try(body, handlers, otherwise, last):
                live |= self._block(last, live, exits)
                self.at_end[statement] |= live
                exits = exits._replace(on_error=exits.on_error.union(*map(_read, last)))
                caught = Names().union(
                    *(self._block(x.body, live, exits) | _read(x.type or ast.Pass()) for x in handlers)
                )
                live = self._block(otherwise, live, exits)
                return self._block(body, live, exits._replace(on_error=exits.on_error | caught))
        return live.union(_read(statement), *(self._block(block, live, exits) for block in blocks_of(statement)))

    def _before_loop(self, loop: ast.For | ast.While, live: Names, exits: _Exits) -> Names:
        head = live | self._block(loop.orelse, live, exits)
        test, target = (
            (_read(loop.test), Names()) if isinstance(loop, ast.While) else (_read(loop.target), _assigned(loop.target))
        )
        while (more := test | (self._block(loop.body, head, exits._replace(on_jump=head)) - target)) - head:
            head |= more
        self.at_end[loop] |= head
        return head | (_read(loop.iter) if isinstance(loop, ast.For) else test)


def blocks_of(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    """The blocks of a `with`, `try` or `match`."""
    match statement:
        case ast.With():
            yield statement.body
        case ast.Try():
            parts = (statement.body, *(x.body for x in statement.handlers), statement.orelse, statement.finalbody)
            yield from filter(None, parts)
        case ast.Match():
            yield from (case.body for case in statement.cases)


def _read(node: ast.AST) -> Names:
    """The variables from around this code that it may use."""
    inside = Names().union(*map(_read, ast.iter_child_nodes(node)))
    match node:
        case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
            return inside | {name}
        case ast.Nonlocal(names):
            return Names(names)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return inside.difference(*(_assigned(x.target) for x in node.generators)) | _read(node.generators[0].iter)
        case ast.Lambda(parameters) | ast.FunctionDef(_, parameters):
            return inside - {x.arg for x in ast.walk(parameters) if isinstance(x, ast.arg)} | _read(parameters)
    return inside


def _assigned(target: ast.expr) -> Names:
    if isinstance(target, ast.Tuple | ast.List):
        return Names().union(*map(_assigned, target.elts))
    return frozenset([target.id] if isinstance(target, ast.Name) else [])


def bound_names(tree: ast.AST) -> Names:
    """Every name that this code may bind or delete, in any scope."""
    names: list[str | None] = []
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                names.append(name)
            case ast.alias(module, alias):
                names.append(alias or module.partition(".")[0])
            case ast.MatchMapping():
                names.append(node.rest)
            case _:
                names.append(getattr(node, "name", None))
    return frozenset(filter(None, names))
