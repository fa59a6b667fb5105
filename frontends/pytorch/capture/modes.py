"""Puts the tracer between the model and PyTorch, at two levels.

At the dispatcher, every call arrives as one ATen operator, and is recorded. One level up, at PyTorch's Python
functions, we catch the calls whose C++ code would read a traced tensor's data or make a symbolic number plain.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import splitting  # noqa: F401  (it adds to FUNCTIONS)
from .control.engine import Engine
from .control.junctions import Variables
from .functions import FUNCTIONS
from .numbers import Number
from .operators import OPERATORS, require_fitting_sizes
from .quantized import call_quantized, is_quantized_call
from .redispatch import run_body
from .sym_numbers import SYMBOLIC, fixed, unwrap, wrap
from .tensors import LAYOUT_QUERIES, Traced, leaves, sample_value
from .tracer import Tracer

# These layers of the dispatcher would split `linear` or `lstm` into smaller operators before we see them.
_AUTOGRAD = ("AutogradFunctionality", "AutogradOther", "AutogradNestedTensor", "ADInplaceOrView")


@contextlib.contextmanager
def tracing(engine: Engine) -> Iterator[None]:
    tracer, functions = engine.tracer, _Functions(engine)
    with _autograd(enabled=False), _Operators(tracer, functions), functions:
        yield


@contextlib.contextmanager
def _autograd(*, enabled: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for key in _AUTOGRAD:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(getattr(torch.DispatchKey, key), not enabled))
        yield


class _Functions(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine, self._tracer = engine, engine.tracer
        self.running: tuple[str, Sequence[Any], dict[str, Any]] = "", (), {}  # a C++ function's name and arguments

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer, kwargs = self._tracer, kwargs or {}
        if tracer.is_paused:
            return function(*args, **kwargs)
        if tracer.weights.replaced:
            args = tuple(map(tracer.weights.current, args))
        tracks_gradients = torch.is_grad_enabled() and any(
            isinstance(x, Traced) and x.requires_grad for x in leaves((args, kwargs))
        )
        if tracks_gradients or function is torch.autograd.grad:
            with _autograd(enabled=True):
                return self._call(function, types, args, kwargs)
        return self._call(function, types, args, kwargs)

    def _call(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        own = FUNCTIONS.get(function)
        if own and (result := own(self._tracer, *args, **kwargs)) is not NotImplemented:
            return result
        if not isinstance(function, FunctionType):
            return self._call_cpp(function, args, kwargs)
        if function.__module__ == "torch._tensor":  # such a method comes back here through `super()`
            return function(*args, **kwargs)
        return run_body(self, function, types, args, kwargs)

    def _call_cpp(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The argument parser asks for plain numbers wherever a schema says `int`. `_Operators` takes that back."""
        questions = self._tracer.questions
        if flag := [x for x in (*args, *kwargs.values()) if isinstance(x, torch.SymBool)][:1]:
            return self._call_with_flag(function, flag[0], args, kwargs)
        outer, asked = (self.running, questions.postponed), list[Number]()
        self.running, questions.postponed = (getattr(function, "__name__", ""), args, kwargs), asked
        try:
            result = function(*args, **kwargs)
        finally:
            self.running, questions.postponed = outer
        for number in asked:
            fixed(wrap(number))
        return result

    def _call_with_flag(self, function: Any, flag: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """C++ takes only a plain flag, as for `is_causal=length > 1`. So each of its values is a side of a branch."""

        def call(value: bool) -> Any:
            named = {key: value if x is flag else x for key, x in kwargs.items()}
            return self._call_cpp(function, [value if x is flag else x for x in args], named)

        condition = self._engine.truth(flag)
        if isinstance(condition, Number):
            return self._engine.choose(condition, lambda: call(True), lambda: call(False), Variables([args, kwargs]))
        return call(condition)


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, tracer: Tracer, functions: _Functions) -> None:
        super().__init__()
        self._tracer, self._functions = tracer, functions

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would import its compiler, which takes a second

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer, kwargs = self._tracer, kwargs or {}
        if operator in LAYOUT_QUERIES and isinstance(args[0], Traced):
            with tracer.paused():
                return LAYOUT_QUERIES[operator](args[0].entry, *args[1:])
        if tracer.is_paused or operator.namespace == "profiler":
            return operator(*args, **kwargs)
        asked, tracer.questions.postponed = tracer.questions.postponed, None
        try:
            if asked:
                args, kwargs = self._with_traced_numbers(operator, list(args), dict(kwargs), asked)
            if is_quantized_call(operator, args):
                return call_quantized(tracer, operator, args, kwargs)
            own = OPERATORS.get(operator.overloadpacket)
            if own and (result := own(tracer, operator, *args, **kwargs)) is not NotImplemented:
                return result
            result = tracer.call(operator, args, kwargs)
            require_fitting_sizes(tracer, operator, args, result)
            return result
        except Exception as error:
            tracer.questions.note_failure(error)
            raise
        finally:
            tracer.questions.postponed = asked

    def _with_traced_numbers(
        self, operator: Any, args: list[Any], kwargs: dict[str, Any], asked: list[Number]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Put back the numbers that the model passed and the parser made plain, and remove them from `asked`."""
        name, passed, named = self._functions.running
        if name != operator.overloadpacket.__name__:
            return args, kwargs
        parameters = operator._schema.arguments
        count = sum(not parameter.kwarg_only for parameter in parameters)
        if len(passed) > count > 0:  # as in `x.view(2, 3)`
            passed = [*passed[: count - 1], passed[count - 1 :]]
        originals = dict(zip((parameter.name for parameter in parameters), passed, strict=False)) | named
        # The dispatcher leaves out the last arguments if they equal their defaults.
        last = max((at for at, x in enumerate(parameters[:count]) if x.name in originals), default=0)
        args += [parameter.default_value for parameter in parameters[len(args) : last + 1]]
        pairs = zip(parameters, args, strict=False)
        return (
            [self._restored(originals.get(parameter.name), x, asked) for parameter, x in pairs],
            {key: self._restored(originals.get(key), x, asked) for key, x in kwargs.items()},
        )

    def _restored(self, original: Any, parsed: Any, asked: list[Number]) -> Any:
        if isinstance(parsed, list):
            parts = leaves(original) * len(parsed) if len(leaves(original)) == 1 else leaves(original)
            return (
                [self._restored(*pair, asked) for pair in zip(parts, parsed, strict=True)]
                if len(parts) == len(parsed)
                else parsed
            )
        if type(parsed) not in (int, float):
            return parsed
        if isinstance(original, Traced):
            original = self._tracer.item(original)
        if not isinstance(original, SYMBOLIC) or sample_value(original) != parsed:
            return parsed
        asked[:] = [number for number in asked if number is not unwrap(original)]
        return original
