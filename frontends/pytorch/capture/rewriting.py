"""Changes what some functions run while a model is traced, and puts them back afterwards.

Python's own `int`, `len` or `max` cannot return a traced number. So a function that passes one to them is compiled
again from its source, with each call `f(...)` turned into `adapt(f)(...)`. All other code runs as it is.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType
from typing import Any

from frontends.pytorch.capture.statements import source_of

_HOOK = "<hook>"  # a constant in the new code, which is then replaced by a function
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")


class Rewriter(contextlib.AbstractContextManager["Rewriter"]):
    """Serves all the traces of one capture. Other threads, and calls between the traces, notice no difference."""

    def __init__(self) -> None:
        self.called: set[FunctionType] = set()  # the replaced functions that a model has called
        self._originals: dict[FunctionType, CodeType] = {}
        self._tried: set[tuple[str, CodeType]] = set()
        self._active = threading.local()

    def __exit__(self, *_: object) -> None:
        for function, code in self._originals.items():
            function.__code__ = code

    @contextlib.contextmanager
    def active(
        self, adapt: Callable[[Any], Any], replaced: Mapping[FunctionType, Callable[..., Any]]
    ) -> Iterator[None]:
        """For one trace. A function is replaced also for the callers that imported it by name."""
        for function in replaced.keys() - self._originals.keys():
            original = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
            original.__kwdefaults__, self._originals[function] = function.__kwdefaults__, function.__code__
            function.__code__ = _hooked(_forward.__code__, functools.partial(self._call, function, original))
        self._active.adapt, self._active.replaced = adapt, replaced
        try:
            yield
        finally:
            vars(self._active).clear()

    def _call(self, function: FunctionType, original: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        self.called.add(function)
        return getattr(self._active, "replaced", {}).get(function, original)(*args, **kwargs)

    def _adapt(self, function: Any) -> Any:
        return self._active.adapt(function) if hasattr(self._active, "adapt") else function

    def rewrite(self, frame: FrameType) -> bool:
        """Rewrite the class or function around a running frame. Returns whether its next call runs new code."""
        running = frame.f_code
        if (running.co_filename, running) in self._tried or self._adapt in [
            x for x in running.co_consts if callable(x)
        ]:
            return False
        self._tried.add((running.co_filename, running))
        compiled, changed = self._compiled(frame), False
        functions = _functions(frame, thoroughly=False) if compiled else []
        is_closure = "<locals>" in running.co_qualname and running.co_name not in _COMPREHENSIONS
        is_found = any(running in _nested(self._originals.get(x, x.__code__)) for x in functions)
        if compiled and (is_closure or not is_found):
            functions = _functions(frame, thoroughly=True)
        for function in functions:
            old = function.__code__
            new = [code for code in compiled if _is_compiled_from_same_source(code, old)]
            if function in self._originals:
                changed |= running in _nested(self._originals[function])
            elif len(new) == 1:
                self._originals[function], function.__code__ = old, new[0]
                changed |= running in _nested(old)
        return changed

    def _compiled(self, frame: FrameType) -> list[CodeType]:
        try:
            tree = ast.parse(source_of(frame))
        except SyntaxError:
            return []
        tree.body = [node for node in tree.body if node.lineno <= frame.f_lineno <= (node.end_lineno or 0)]
        for call in [node for node in ast.walk(tree) if isinstance(node, ast.Call)]:
            adapted = ast.Call(ast.Attribute(ast.Constant(_HOOK), "__call__", ast.Load()), [call.func], [])
            call.func = ast.copy_location(adapted, call.func)
        # This file postpones annotations, and so does the new code, so that they are never evaluated.
        module = compile(ast.fix_missing_locations(tree), frame.f_code.co_filename, "exec")
        return list(_nested(_hooked(module, self._adapt)))[1:]


def _forward(*args: Any, **kwargs: Any) -> Any:
    hook: Any = "<hook>"
    return hook(*args, **kwargs)


def _hooked(code: CodeType, hook: Callable[..., Any]) -> CodeType:
    constants = (
        _hooked(x, hook) if isinstance(x, CodeType) else hook if isinstance(x, str) and x == _HOOK else x
        for x in code.co_consts
    )
    return code.replace(co_consts=tuple(constants))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_compiled_from_same_source(new: CodeType, old: CodeType) -> bool:
    """The file may have been edited since it was imported, and one line may hold several lambdas."""

    def numbers(code: CodeType) -> set[Any]:
        return {x for x in code.co_consts if type(x) in (int, float)}

    def columns(code: CodeType) -> set[Any]:
        return {place for place in code.co_positions() if place[2]} if code.co_name == "<lambda>" else set()

    return (
        (new.co_qualname, new.co_firstlineno, new.co_freevars) == (old.co_qualname, old.co_firstlineno, old.co_freevars)
        and set(new.co_names) - {"__call__", "AssertionError"} <= set(old.co_names)
        and numbers(new) <= numbers(old)
        and (not columns(old) or max(columns(old)) in columns(new))
    )


def _functions(frame: FrameType, *, thoroughly: bool) -> list[FunctionType]:
    """The functions of the frame's file. The collector lists closures, but not objects that `gc.freeze` has hidden."""
    found = [x for x in gc.get_referrers(frame.f_globals) if type(x) is FunctionType] if thoroughly else []
    members = list(frame.f_globals.values())
    members += [x for owner in members if issubclass(type(owner), type) for x in vars(owner).values()]
    for member in members:
        while type(member) in (FunctionType, staticmethod, classmethod):
            found += [member] * (type(member) is FunctionType)
            member = getattr(member, "__wrapped__", None)
    return [x for x in dict.fromkeys(found) if x.__code__.co_filename == frame.f_code.co_filename]
