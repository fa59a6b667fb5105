"""Traced numbers as the model sees them: `torch.SymInt` and its like, which PyTorch passes on unchanged.

They claim to be `int`, `float` or `bool` to `isinstance`, but are no subclasses of these. So no code can read their
value without asking for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from . import statements
from .frames import asking_frame
from .numbers import FUNCTIONS, MATH, OPPOSITES, Number, hint_of

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_UFUNCS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv",
    "remainder": "mod", "power": "pow", "negative": "neg", "absolute": "abs", "minimum": "sym_min",
    "maximum": "sym_max", "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt",
    "greater_equal": "ge", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "round",
    **{name: f"sym_{name}" for name in MATH},
}  # fmt: skip


def unwrap(x: Any) -> Any:
    """The `Number` behind a symbolic number. Other values stay as they are."""
    return x.node.number if isinstance(x, SYMBOLIC) else x.item() if isinstance(x, np.number | np.bool_) else x


def wrap(x: Any) -> Any:
    if not isinstance(x, Number):
        return x
    return {int: TracedInt, float: TracedFloat, bool: TracedBool}[type(x.hint)](SymNode(x))


def compute(function: str, *operands: Any) -> Any:
    """One of `numbers.FUNCTIONS`, on plain or symbolic numbers."""
    return wrap(_applied(function, *map(unwrap, operands)))


def _applied(function: str, *operands: Any) -> Any:
    owners = [x.owner for x in operands if isinstance(x, Number) and x.owner.answers]
    operands = tuple(x if isinstance(x, Number) and x.owner.answers else hint_of(x) for x in operands)
    return owners[0].apply(function, *operands) if owners else FUNCTIONS[function](*operands)


def fixed(x: Any) -> Any:
    """The plain value of a number. The graph then holds only for this value."""
    x = unwrap(x)
    return x.owner.answers.fix(x) if isinstance(x, Number) and x.owner.answers else hint_of(x)


def decided(x: Any) -> bool:
    """Whether a number is true. The graph then holds only for this outcome."""
    x = unwrap(x)
    x = x if type(hint_of(x)) is bool else _applied("ne", x, 0)
    return x.owner.answers.decide(x) if isinstance(x, Number) and x.owner.answers else bool(hint_of(x))


class SymNode:
    """The object that PyTorch's C++ code calls to compute with a symbolic number."""

    constant = shape_env = None

    def __init__(self, number: Any) -> None:
        self.number, self.hint = number, hint_of(number)

    def __getattr__(self, name: str) -> Callable[..., SymNode]:
        function = name.removeprefix("int_").removeprefix("float_").removesuffix("_by_natural")
        function = {"sym_and": "and_", "sym_or": "or_"}.get(function, function)
        if function not in FUNCTIONS:
            raise AttributeError(name)
        return lambda *others: SymNode(_applied(function, self.number, *(x.number for x in others)))

    def _wrap(self, number: Any) -> SymNode:
        return SymNode(number)

    def _fixed(self, *_: Any) -> Any:
        return fixed(self.number)

    def _decided(self, *_: Any) -> bool:
        return decided(self.number)

    def expect_true(self, *_: Any) -> bool:
        """`torch._check` and PyTorch's own tests of arguments, which raise if this is false."""
        condition = self.number
        if isinstance(condition, Number) and condition.owner.answers and condition.hint:
            condition.owner.answers.expect(condition)
        return bool(self.hint)

    def _text(self) -> Any:
        return self.number.text if isinstance(self.number, Number) else repr(self.number)

    def _no(self) -> bool:
        return False

    wrap_int = wrap_float = wrap_bool = _wrap
    int_ = guard_int = guard_float = _fixed
    bool_ = guard_bool = guard_size_oblivious = _decided
    is_nested_int = is_constant = _no
    _graph_repr = _text
    str = _text

    def clone(self) -> SymNode:
        return self

    def has_hint(self) -> bool:
        return True

    def is_symbolic(self) -> bool:
        return isinstance(self.number, Number)

    def is_int(self) -> bool:
        return type(self.hint) is int

    def is_float(self) -> bool:
        return type(self.hint) is float

    def is_bool(self) -> bool:
        return type(self.hint) is bool

    def maybe_as_int(self) -> int | None:
        return self.number if type(self.number) is int else None

    # PyTorch asks these where either answer is right, and one only saves work.
    def guard_or_false(self, *_: Any) -> bool:
        return self.number is True

    statically_known_true = guard_or_false

    def guard_or_true(self, *_: Any) -> bool:
        return self.number is not False


class _Arithmetic:
    node: SymNode

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.node.hint)

    def __bool__(self) -> bool:
        return decided(self)

    def __int__(self) -> int:
        return int(fixed(compute("trunc", self)))

    def __float__(self) -> float:
        return float(fixed(self))

    def __hash__(self) -> int:
        frame = asking_frame()
        if frame and frame.f_globals.get("__name__", "").startswith("einops."):
            raise TypeError("a traced size is not hashable")  # einops then works without its cache
        if frame and statements.is_cache_lookup(frame):
            return id(self.node.number)
        return hash(fixed(self))

    def __format__(self, spec: str) -> str:
        return format(self.node.hint, spec) if spec else repr(self)

    def __pos__(self) -> Any:
        return self

    def __deepcopy__(self, _: Any = None) -> Any:
        return self

    __copy__ = item = __deepcopy__

    def __round__(self, digits: int | None = None) -> Any:
        return compute("round", self) if digits is None else round(fixed(self), digits)

    def __divmod__(self, other: Any) -> Any:
        return compute("floordiv", self, other), compute("mod", self, other)

    def __lshift__(self, other: Any) -> Any:
        return compute("mul", self, 2**other)

    def __rshift__(self, other: Any) -> Any:
        return compute("floordiv", self, 2**other)

    def is_integer(self) -> Any:
        return compute("eq", compute("floor", self), self)

    def astype(self, dtype: Any) -> Any:
        """NumPy's functions return scalars that have this method."""
        return compute("sym_float" if np.dtype(dtype).kind == "f" else "trunc", self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **settings: Any) -> Any:
        function = _UFUNCS.get(ufunc.__name__)
        if function is None or method != "__call__" or settings or not all(map(_is_number, inputs)):
            return getattr(ufunc, method)(*(fixed(x) if isinstance(x, SYMBOLIC) else x for x in inputs), **settings)
        result = compute(function, *(x.item() if isinstance(x, np.ndarray) else x for x in inputs))
        keeps_float = function in ("floor", "ceil", "trunc", "round") and isinstance(inputs[0], float)
        return compute("sym_float", result) if keeps_float else result


def _is_number(x: Any) -> bool:
    return isinstance(x, (int, float, np.integer, np.floating, *SYMBOLIC)) or (isinstance(x, np.ndarray) and not x.ndim)


def _operator(function: str, *, reflected: bool) -> Callable[..., Any]:
    def method(self: Any, *others: Any) -> Any:
        if not all(map(_is_number, others)):
            return NotImplemented
        others = tuple(x.item() if isinstance(x, np.ndarray) else x for x in others)
        return compute(function, *others, self) if reflected else compute(function, self, *others)

    return method


for _function in FUNCTIONS.keys() - {"round"}:
    _name = _function.removesuffix("_")
    setattr(_Arithmetic, f"__{_name}__", _operator(_function, reflected=False))
    if _name not in OPPOSITES:
        setattr(_Arithmetic, f"__r{_name}__", _operator(_function, reflected=True))


class TracedInt(_Arithmetic, torch.SymInt):  # type: ignore[misc]
    def __index__(self) -> int:
        return int(fixed(self))


class TracedFloat(_Arithmetic, torch.SymFloat):  # type: ignore[misc]
    pass


class TracedBool(_Arithmetic, torch.SymBool):  # type: ignore[misc]
    def __index__(self) -> int:
        return int(decided(self))

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """With this, PyTorch's argument parser takes it for a flag, and so the tracer sees the call."""

        def plain(x: Any) -> Any:
            return [plain(part) for part in x] if type(x) in (list, tuple) else decided(x) if type(x) is cls else x

        return function(*plain(args), **{key: plain(x) for key, x in (kwargs or {}).items()})
