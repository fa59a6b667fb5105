"""Operators on Python's numbers and strings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx_ir import DataType

from converter.errors import Refusal, first_line
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int, Size

from ..graph.nodes import Ref, flatten
from ..rules import rule
from .table import DECLINED, Machine, operation

_RULES = {
    **{name: name for name in ("add", "sub", "mul", "neg", "abs", "floordiv", "floor", "ceil")},
    **{name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: f"sym_{name}" for name in ["sqrt", "sin", "cos", "tanh", "min", "max"]},
    "remainder": "mod", "div": "truediv", "Int": "sym_int", "Float": "sym_float", "__not__": "sym_not",
    "__and__": "and_", "__or__": "or_", "__xor__": "xor",
}  # fmt: skip


def has_no_tensors(schema: Any) -> bool:
    """Whether the operator neither takes nor returns a tensor."""
    parts = [*schema.arguments, *schema.returns]
    return schema.name.startswith(("aten::", "prim::")) and not any("Tensor" in str(part.type) for part in parts)


def compute(m: Machine, given: Sequence[Any]) -> list[Any]:
    """Run an operator on numbers: in PyTorch if all its inputs are known, and otherwise as graph nodes."""
    namespace, name, overload = m.instruction.operator.split(".")
    values = [m.heap.plain(x) for x in given]
    if m.instruction.schema.is_mutable or not values:
        raise Refusal("this operator of TorchScript is not supported", "convert the model's source")
    if not all(isinstance(x, int | float | complex | str | None) for x in flatten(values)):
        return [at_run_time(m.b, name, *values)]
    try:
        result = getattr(getattr(getattr(torch.ops, namespace), name), overload)(*values)
    except (RuntimeError, ArithmeticError, IndexError) as error:
        raise Refusal(first_line(error)) from error
    results = [result] if len(m.instruction.outputs) == 1 else result or ()
    return [m.attributes.value(x, name, lasting=False) for x in results]


def at_run_time(b: Builder, name: str, *numbers: Any) -> Any:
    if (proven := _proven(name, numbers)) is not None:
        return proven
    if name in ("min", "max", "sum", "any", "all") and isinstance(numbers[0], list) and len(numbers) == 1:
        pairwise = {"sum": "add", "any": "__or__", "all": "__and__"}.get(name, name)
        return functools.reduce(functools.partial(at_run_time, b, pairwise), numbers[0])
    if name in _FORMULAS:
        return _FORMULAS[name](b, *numbers)
    if name not in _RULES or not all(isinstance(x, int | float | Size | Value) for x in numbers):
        raise Refusal("it is supported only on values known before the model runs", "fix the sizes with --input-shape")
    return rule.apply(f"python.{_RULES[name]}", b, numbers, {})


def _proven(name: str, numbers: Sequence[Any]) -> Any:
    """The result, if it is the same for all dynamic values, and otherwise `None`. This avoids needless branches."""
    match name, *numbers:
        case "eq" | "le" | "ge" | "ne" | "lt" | "gt", Size() as left, Size() as right if left == right:
            return name in ("eq", "le", "ge")
        case "eq" | "le" | "ge" | "ne" | "lt" | "gt", Size(symbol=str()), int(bound) if bound < (name in ("ge", "lt")):
            return name in ("ne", "ge", "gt")
        case ("__and__" | "__or__", bool(known), other) | ("__and__" | "__or__", other, bool(known)):
            return other if known == (name == "__and__") else known
    return None


def _range_length(b: Builder, start: Int, stop: Int, step: Int) -> Int:
    return b.max(-((start - stop) // step), 0)


def _on_doubles(function: str) -> Callable[..., Any]:
    def apply(b: Builder, *numbers: Any) -> Any:
        doubles = [b.const(x, DataType.DOUBLE) for x in numbers]
        return rule.apply("aten.item", b, [rule.apply(f"aten.{function}", b, doubles, {})], {})

    return apply


_FORMULAS: dict[str, Callable[..., Any]] = {
    "__range_length": _range_length,
    "__derive_index": lambda b, index, start, step: index * step + start,
    "Bool": lambda b, x: at_run_time(b, "ne", x, 0),
    **{
        name: _on_doubles(name)
        for name in ["pow", "round", "exp", "log", "log1p", "log10", "fmod", "isnan", "isinf", "isfinite"]
    },
}


@operation("aten.Int", "aten.Float", "aten.Bool", "aten.IntImplicit", "aten.FloatImplicit", "aten.ScalarImplicit")
def number_of_tensor(m: Machine, x: Any) -> Any:
    if not isinstance(x, Ref):
        return x if m.instruction.kind.endswith("Implicit") else DECLINED
    name = m.instruction.kind.removeprefix("aten.").removesuffix("Implicit")
    number = rule.apply("aten.is_nonzero" if name == "Bool" else "aten.item", m.b, [m.heap.read(x)], {})
    if name in ("Bool", "Scalar") or (name == "Int" and isinstance(number, Size)):
        return number
    return at_run_time(m.b, name, number)


@operation("aten.format", "aten.str", "aten.percentFormat")
def text(m: Machine, *given: Any) -> Any:
    """Format a string, usually an error message. Python matches TorchScript only for integers and strings."""
    if not all(type(x) in (int, str) for x in given):
        raise Refusal("only known integers and strings can be formatted")
    if m.instruction.kind == "aten.format":
        return given[0].format(*given[1:])
    return str(given[0]) if m.instruction.kind == "aten.str" else given[0] % given[1:]
