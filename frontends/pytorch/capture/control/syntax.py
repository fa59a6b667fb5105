"""Rewrites a function, so that its branches and loops ask `expressions.Control` what to run.

Each run of simple statements becomes a nested function, a *step*, with the same variables and line numbers:

    def forward(self, x):                def forward(self, x):
        if x.max() > 1:                      _flow_ = CONTROL.flow(lambda: (self, x))
            x = x / 2                        def _step_0(_rest_): nonlocal x; x = x / 2
        return x                             def _step_1(_rest_): return _flow_.if_(x.max() > 1, [_step_0], [], ...)
                                             def _step_2(_rest_): _flow_.return_(x)
                                             return _flow_.run([_step_1, _step_2])

Each call `f(...)` becomes `CONTROL.adapt(f)(...)`.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, TypeVar

from .liveness import Liveness, blocks_of, bound_names

CONTROL = "<control>"  # a constant in the new code, which is then replaced by an object
OURS = "_ours_"  # a parameter that marks the functions that we add
_Node = TypeVar("_Node", bound=ast.AST)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_JUMPS = (ast.Return, ast.Break, ast.Continue)
_COMPOUND = (ast.If, ast.For, ast.While)
_SUSPENDING = (ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith, ast.TryStar)
_READ_FRAME = {"locals", "eval", "exec"}


def rewritten(tree: ast.Module, plain: Mapping[tuple[str, int], CodeType]) -> ast.Module:
    """`plain` has the code of each function as it is written, by its name and first line."""
    return ast.fix_missing_locations(_Expressions(plain).visit(tree))  # type: ignore[no-any-return]


def first_line(statement: ast.stmt) -> int:
    return min(x.lineno for x in (statement, *getattr(statement, "decorator_list", ())))


def _own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all inside them, other than the insides of nested functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _own_nodes(list(ast.iter_child_nodes(node)))


def _holds(nodes: Sequence[ast.AST], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in _own_nodes(nodes))


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], ast.arg(OURS), [], [], None, [])


def _lambda(body: ast.expr, *names: str) -> ast.Lambda:
    return ast.copy_location(ast.Lambda(_parameters(*names), body), body)


def _method(owner: ast.expr, name: str, args: Sequence[Any]) -> ast.Call:
    given = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in args]
    return ast.Call(ast.Attribute(owner, name, ast.Load()), given, [])


def _control(place: ast.AST, name: str, *args: Any) -> ast.Call:
    return ast.copy_location(_method(ast.Constant(CONTROL), name, args), place)


def _flow(name: str, *args: Any) -> ast.Call:
    return _method(_name("_flow_"), name, args)


def _on_line(node: _Node, place: Any) -> _Node:
    vars(node).update(lineno=place.lineno, end_lineno=place.lineno, col_offset=0, end_col_offset=0)
    return node


class _Expressions(ast.NodeTransformer):
    def __init__(self, plain: Mapping[tuple[str, int], CodeType]) -> None:
        self._plain = plain
        self._function: ast.FunctionDef | None = None  # set where expressions may be moved into lambdas
        self._has_class = False

    def visit_ClassDef(self, node: ast.ClassDef | ast.AsyncFunctionDef) -> ast.AST:
        outer, self._function = self._function, None
        node.body = [self.visit(statement) for statement in node.body]
        self._function = outer
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        code = self._plain.get((node.name, first_line(node)))
        node.decorator_list, node.args = [self.visit(x) for x in node.decorator_list], self.visit(node.args)
        outer = self._function, self._has_class
        self._function = node if code and _READ_FRAME.isdisjoint(code.co_names) else None
        self._has_class = bool(code and "__class__" in code.co_freevars)
        finally_blocks = [x for part in _own_nodes(node.body) if isinstance(part, ast.Try) for x in part.finalbody]
        has_steps = _holds(node.body, *_COMPOUND, ast.IfExp, ast.Assert) and not _holds(node.body, *_SUSPENDING)
        if code and self._function and has_steps and not _holds(finally_blocks, *_JUMPS):
            node.body = _Steps(node, code, self).body
        else:
            node.body = [self.visit(statement) for statement in node.body]
        self._function, self._has_class = outer
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        outer = self._function
        self._function = outer or ast.FunctionDef("", node.args, [], [])
        node.body = self.visit(node.body)
        self._function = outer
        return node

    def _can_move(self, node: ast.AST) -> bool:
        return self._function is not None and not _holds([node], ast.NamedExpr, *_SUSPENDING)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if self._function and self._has_class and getattr(node.func, "id", "") == "super" and not node.args:
            first = [*self._function.args.posonlyargs, *self._function.args.args][:1]
            node.args = [_name(name) for x in first for name in ("__class__", x.arg)]
        node.func = _control(node.func, "adapt", node.func)
        return node

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and self._can_move(node):
            operands = [_lambda(self.test(x)) for x in node.values]
            return _control(node, "test", isinstance(node.op, ast.Or), *operands)
        return self.visit(node)  # type: ignore[no-any-return]

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not self._can_move(node):
            return self.generic_visit(node)
        return _control(node, "junction", isinstance(node.op, ast.Or), *(_lambda(self.visit(x)) for x in node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        is_not = isinstance(node.op, ast.Not)
        return _control(node, "negation", self.test(node.operand)) if is_not else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not self._can_move(node):
            return self.generic_visit(node)
        sides = (_lambda(self.visit(side)) for side in (node.body, node.orelse))
        return _control(node, "choice", self.test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        can_move, signs = self._can_move(node), tuple(type(sign).__name__ for sign in node.ops)
        self.generic_visit(node)
        if signs[1:] and can_move:
            return _control(node, "chain", signs, node.left, *map(_lambda, node.comparators))
        is_flag = type(getattr(node.comparators[0], "value", None)) is bool
        if signs in (("Is",), ("IsNot",)) and is_flag:
            return _control(node, "compare", signs[0], node.left, node.comparators[0])
        if signs in (("Eq",), ("NotEq",), ("In",), ("NotIn",)) and not isinstance(node.comparators[0], ast.Constant):
            return _control(node, "compare", signs[0], node.left, node.comparators[0])
        return node

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.AST:
        can_move = self._can_move(node) and not any(loop.is_async for loop in node.generators)
        tests: list[ast.expr] = []
        if can_move and isinstance(node, ast.ListComp):
            tests, node.generators[-1].ifs = node.generators[-1].ifs, []
        self.generic_visit(node)
        if not can_move:
            return node
        items, node.generators[0].iter = node.generators[0].iter, _name("_items_")
        if tests:
            test = self.test(ast.copy_location(ast.BoolOp(ast.And(), tests), tests[0]) if tests[1:] else tests[0])
            pairs = ast.GeneratorExp(ast.Tuple([test, _lambda(node.elt)], ast.Load()), node.generators)
            return _control(node, "filter", items, _lambda(ast.copy_location(pairs, node), "_items_"))
        return _control(node, "collect", items, _lambda(node, "_items_"))

    visit_GeneratorExp = visit_ListComp

    def visit_List(self, node: ast.List) -> ast.AST:
        self.generic_visit(node)
        return _control(node, "new_list", node) if isinstance(node.ctx, ast.Load) else node


class _Plainer(ast.NodeTransformer):
    """Spells some statements with `if` and `=`. Gathers declarations, since each step must repeat them."""

    def __init__(self) -> None:
        self.globals: list[str] = []
        self.nonlocals: list[str] = []

    def visit(self, node: ast.AST) -> Any:
        made: ast.stmt
        match node:
            case ast.expr() | ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                return node
            case ast.Global(names) | ast.Nonlocal(names):
                (self.globals if isinstance(node, ast.Global) else self.nonlocals).extend(names)
                made = ast.Pass()
            case ast.AnnAssign(target, _, value):
                made = ast.Assign([target], value) if value else ast.Pass()
            case ast.Assert(test, message):
                error = ast.Call(_name("AssertionError"), [message] if message else [], [])
                made = ast.If(test, [_on_line(ast.Pass(), node)], [_on_line(ast.Raise(error), node)])
            case ast.Return(ast.IfExp(test, first, second)):
                made = ast.If(test, [_on_line(ast.Return(first), node)], [_on_line(ast.Return(second), node)])
            case ast.Assign([target], ast.IfExp(test, first, second)) if _is_plain_target(target):
                sides: list[ast.stmt] = [_on_line(ast.Assign([target], side), node) for side in (first, second)]
                made = ast.If(test, sides[:1], sides[1:])
            case _:
                return self.generic_visit(node)
        return self.visit(ast.copy_location(made, node))


def _is_plain_target(target: ast.expr) -> bool:
    return all(isinstance(x, ast.Name | ast.Tuple | ast.Store) for x in ast.walk(target))


class _Steps:
    """Turns one function's body into steps."""

    def __init__(self, function: ast.FunctionDef, code: CodeType, expressions: _Expressions) -> None:
        self._expressions, self._declared = expressions, _Plainer()
        statements = [self._declared.visit(statement) for statement in function.body]
        self._live = Liveness(statements).at_end
        parameters = {x.arg for x in ast.walk(function.args) if isinstance(x, ast.arg)}
        self._variables = (bound_names(function) | parameters) & {*code.co_varnames, *code.co_cellvars}
        self._definitions: list[ast.stmt] = []
        own = sorted({*code.co_varnames, *code.co_cellvars} - parameters)
        declarations: list[ast.stmt] = [ast.AnnAssign(ast.Name(x, ast.Store()), ast.Constant(0), None, 1) for x in own]
        declarations += [ast.Nonlocal(self._declared.nonlocals)] * bool(self._declared.nonlocals)
        self._shared = {*own, *parameters, *self._declared.nonlocals}
        self._class = code.co_qualname.rpartition(".")[0].rpartition(".")[2].lstrip("_")
        cells = _on_line(ast.Tuple([_name(x) for x in sorted(self._variables)], ast.Load()), function)
        start = ast.Assign([ast.Name("_flow_", ast.Store())], _control(cells, "flow", _lambda(cells)))
        end = ast.Return(_flow("run", self._block(statements)))
        self.body = [
            *(_on_line(x, function) for x in (*declarations, start)),
            *self._definitions,
            _on_line(end, function),
        ]

    def _dead(self, statement: ast.stmt) -> tuple[str, ...]:
        return tuple(sorted(self._variables - self._live[statement]))

    def _block(self, statements: Sequence[ast.stmt]) -> ast.List:
        steps: list[ast.expr] = []
        for is_simple, run in itertools.groupby(statements, lambda x: not _holds([x], *_COMPOUND, *_JUMPS)):
            group = list(run)
            if is_simple:
                steps.append(self._step(group[0], [self._expressions.visit(x) for x in group]))
            else:
                steps += [self._step(x, [self._statement(x)]) for x in group]
        return ast.List(steps, ast.Load())

    def _step(self, place: ast.stmt, body: list[ast.stmt]) -> ast.Name:
        bound = frozenset().union(*map(bound_names, body))
        shared = sorted(x for x in bound if x in self._shared or f"_{self._class}{x}" in self._shared)
        declarations: list[ast.stmt] = [ast.Nonlocal(shared)] * bool(shared)
        declarations += [ast.Global(self._declared.globals)] * bool(self._declared.globals)
        name = f"_step_{len(self._definitions)}"
        self._definitions.append(_on_line(ast.FunctionDef(name, _parameters("_rest_"), declarations + body, []), place))
        return _name(name)

    def _statement(self, node: ast.stmt) -> ast.stmt:
        visit, test, dead = self._expressions.visit, self._expressions.test, self._dead(node)
        match node:
            case ast.Return(value):
                call = _flow("return_", visit(value) if value else None)
            case ast.Break() | ast.Continue():
                call = _flow("break_" if isinstance(node, ast.Break) else "continue_")
            case ast.If(condition, body, otherwise):
                ends = tuple(_ending(side) for side in (body, otherwise))
                sides = self._block(body), self._block(otherwise)
                call = _flow("if_", test(condition), *sides, _name("_rest_"), dead, ends)
            case ast.While(condition, body, otherwise):
                is_endless = bool(getattr(condition, "value", None) in (True, 1)) and not _holds(body, ast.Break)
                asks = self._step(node, [_on_line(ast.Return(test(condition)), node)])
                call = _flow("while_", asks, self._block(body), self._block(otherwise), dead, is_endless)
            case ast.For(target, items, body, otherwise):
                assigns = self._step(node, [_on_line(ast.Assign([visit(target)], _name("_rest_")), node)])
                call = _flow("for_", visit(items), assigns, self._block(body), self._block(otherwise), dead)
            case _:
                return self._around_blocks(node)
        return _on_line(ast.Return(call), node)

    def _around_blocks(self, node: ast.stmt) -> ast.stmt:
        """A `with`, `try` or `match` stays Python's own, and runs each of its blocks as steps."""
        blocks = [block for block in blocks_of(node) if block is not getattr(node, "finalbody", None)]
        ends = [tuple(sorted(set(self._dead(block[-1])) & set(self._dead(node)))) for block in blocks]
        runs = [_flow("block", self._block(block), dead) for block, dead in zip(blocks, ends, strict=True)]
        calls = [_on_line(ast.Expr(run), node) for run in runs]
        for block in blocks:
            block.clear()
        self._expressions.visit(node)
        for block, call in zip(blocks, calls, strict=True):
            block.append(call)
        return node


def _ending(block: Sequence[ast.stmt]) -> str:
    """Whether a block always `raises`, always `leaves` in some way, or may go on."""
    match block[-1] if block else None:
        case ast.Raise() if not _holds(block, *_JUMPS):
            return "raises"
        case ast.Raise() | ast.Return() | ast.Break() | ast.Continue():
            return "leaves"
        case ast.If(_, body, otherwise) if _ending(body) and _ending(otherwise):
            return "leaves"
    return ""
