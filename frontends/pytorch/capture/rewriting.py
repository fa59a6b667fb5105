"""Changes what some functions run while a model is traced, and puts them back afterwards.

Python's own `if`, `for`, `int` or `max` need a plain value. So a function that gives them a traced one is compiled
again from its source, as `control.syntax` describes. All other code runs as it is.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import linecache
import threading
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from .control import syntax

_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")


class Rewriter(contextlib.AbstractContextManager["Rewriter"]):
    """Serves all the traces of one capture. Other threads, and calls between the traces, notice no difference."""

    def __init__(self, control: Callable[[Callable[[], Any]], Any]) -> None:
        """`control` makes what rewritten code calls, from a function that gives the thread's engine or `None`."""
        self._control = control(lambda: getattr(self._active, "engine", None))
        self.opens_lists = False  # whether the lists that rewritten code makes may get a length that is not known
        self.keeps_plain: set[str] = set()  # the lines of the branches and loops whose numbers must not be traced
        self.has_branched = False  # whether an If or a Loop on sizes was recorded
        self._new: dict[int, CodeType] = {}  # all the code that we have compiled
        self.called: set[FunctionType] = set()  # the replaced functions that a model has called
        self._originals: dict[FunctionType, CodeType] = {}
        self._tried: set[tuple[str, CodeType]] = set()
        self._active = threading.local()

    def __exit__(self, *_: object) -> None:
        for function, code in self._originals.items():
            function.__code__ = code

    @contextlib.contextmanager
    def active(self, engine: Any, replaced: Mapping[FunctionType, Callable[..., Any]]) -> Iterator[None]:
        """For one trace. A function is replaced also for the callers that imported it by name."""
        for function in replaced.keys() - self._originals.keys():
            original = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
            original.__kwdefaults__, self._originals[function] = function.__kwdefaults__, function.__code__
            function.__code__ = _hooked(_forward.__code__, functools.partial(self._call, function, original))
        self._active.engine, self._active.replaced = engine, replaced
        try:
            yield
        finally:
            vars(self._active).clear()

    def _call(self, function: FunctionType, original: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        self.called.add(function)
        return getattr(self._active, "replaced", {}).get(function, original)(*args, **kwargs)

    @property
    def has_rewritten(self) -> bool:
        return bool(self._new)

    def rewrite(self, running: CodeType, names: dict[str, Any]) -> bool:
        """Rewrite the class or function around code with these globals. Returns whether its next call runs new code."""
        if (running.co_filename, running) in self._tried or id(running) in self._new:
            return False
        self._tried.add((running.co_filename, running))
        (plain, compiled), changed = self._compiled(running, names), False
        functions = _functions(running, names, thoroughly=False) if compiled else []
        is_closure = "<locals>" in running.co_qualname and running.co_name not in _COMPREHENSIONS
        is_found = any(running in _nested(self._originals.get(x, x.__code__)) for x in functions)
        if compiled and (is_closure or not is_found):
            functions = _functions(running, names, thoroughly=True)
        for function in functions:
            old = function.__code__
            new = [code for code in compiled if _is_at_same_place(code, old)]
            if function in self._originals:
                changed |= running in _nested(self._originals[function])
            elif len(new) == 1 and id(old) not in self._new and any(_has_same_source(code, old) for code in plain):
                self._originals[function], function.__code__ = old, new[0]
                changed |= running in _nested(old)
        return changed

    def _compiled(self, running: CodeType, names: dict[str, Any]) -> tuple[list[CodeType], list[CodeType]]:
        """The functions of the class or function around the code: as they are written, and rewritten."""
        try:
            tree = ast.parse("".join(linecache.getlines(running.co_filename, names)))
        except SyntaxError:
            return [], []
        tree.body = [
            node for node in tree.body if syntax.first_line(node) <= running.co_firstlineno <= (node.end_lineno or 0)
        ]
        # This file postpones annotations, and so does the new code, so that they are never evaluated.
        plain = list(_nested(compile(tree, running.co_filename, "exec")))[1:]
        tree = syntax.rewritten(tree, {(code.co_name, code.co_firstlineno): code for code in plain})
        new = list(_nested(_hooked(compile(tree, running.co_filename, "exec"), self._control)))[1:]
        self._new |= {id(code): code for code in new}
        return plain, [code for code in new if syntax.OURS not in code.co_varnames]


def _forward(*args: Any, **kwargs: Any) -> Any:
    hook: Any = "<control>"
    return hook(*args, **kwargs)


def _hooked(code: CodeType, hook: Any) -> CodeType:
    constants = (
        _hooked(x, hook) if isinstance(x, CodeType) else hook if isinstance(x, str) and x == syntax.CONTROL else x
        for x in code.co_consts
    )
    return code.replace(co_consts=tuple(constants))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_at_same_place(new: CodeType, old: CodeType) -> bool:
    if (new.co_name, new.co_firstlineno, new.co_freevars) != (old.co_name, old.co_firstlineno, old.co_freevars):
        return False
    if old.co_name != "<lambda>":
        return True
    # One line may hold several lambdas.
    ours, theirs = ({x for inner in _nested(code) for x in inner.co_positions() if x[2]} for code in (new, old))
    return not theirs or not ours.isdisjoint(theirs)


def _has_same_source(new: CodeType, old: CodeType) -> bool:
    """The file may have been edited since it was imported."""

    def numbers(code: CodeType) -> set[Any]:
        return {x for x in code.co_consts if type(x) in (int, float)}

    has_same_names = set(new.co_names) - {"AssertionError"} <= set(old.co_names)
    return _is_at_same_place(new, old) and has_same_names and numbers(new) <= numbers(old)


def _functions(running: CodeType, names: dict[str, Any], *, thoroughly: bool) -> list[FunctionType]:
    """The functions of the code's file. The collector lists closures, but not objects that `gc.freeze` has hidden."""
    found = [x for x in gc.get_referrers(names) if type(x) is FunctionType] if thoroughly else []
    members = list(names.values())
    members += [x for owner in members if issubclass(type(owner), type) for x in vars(owner).values()]
    for member in members:
        while type(member) in (FunctionType, staticmethod, classmethod):
            found += [member] * (type(member) is FunctionType)
            member = getattr(member, "__wrapped__", None)
    return [x for x in dict.fromkeys(found) if x.__code__.co_filename == running.co_filename]
