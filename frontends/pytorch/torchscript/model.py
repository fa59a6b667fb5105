"""Lowers a call of a script's method to a model in our IR."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch

from converter.errors import Refusal, UnsupportedModelError
from converter.ir.builder import Builder, Value
from converter.ops.complex import COMPLEX_PARTS
from converter.options import Dims

from ..graph.names import StatefulModelError, stateful
from ..graph.nodes import Ref
from ..live.calls import Call, Method
from ..lowering.control.heap import Box, Failed, Items, Raised
from ..lowering.walk import export_tensor, import_tensor
from .attributes import Module
from .interpreter import Interpreter


class ScriptLowering:
    def __init__(self, script: Any) -> None:
        is_module = isinstance(script, torch.jit.ScriptModule)
        self._root = Module(script._c if is_module else script, "")
        self._b = Builder()
        module_types = {part._c.qualified_name for part in script.modules()} if is_module else set()
        self._interpreter = Interpreter(self._b, module_types)
        self.squeezed = self._interpreter.machine.squeezed

    def call(
        self, name: str, method: Method, call: Call, types: Mapping[str, ir.DataType], shapes: Mapping[str, Dims]
    ) -> list[Value]:
        """Lower the method `name`, and give the tensors and numbers that it returns."""
        b, interpreter = self._b, self._interpreter
        given = arguments_of(method, call, [self._input(key, types[key], shapes[key]) for key in call.sample])
        arguments = [interpreter.attributes.value(x, key, lasting=False) for key, x in given.items()]
        try:
            returned = interpreter.call(self._root, name, arguments)
        except Raised as raised:
            b.problems.update(interpreter.problems)
            self._check()  # an earlier refusal may be the cause
            message, where = raised.args
            raise UnsupportedModelError(
                f"the script raises an error for all inputs of these shapes and types: {message}"
                + (f" ({where})" if where else ""),
                "check the inputs' shapes and types",
            ) from raised
        b.problems.update(interpreter.problems)
        results = list(self._outputs(returned))
        if changed := interpreter.attributes.changed_attribute():
            interpreter.found_state = True
            with b.lowering("output", "output"):
                raise stateful(changed)
        self._check()
        return results

    def _check(self) -> None:
        """Raise one error for all the problems so far: a `StatefulModelError` if state is among them."""
        try:
            self._b.check()
        except UnsupportedModelError as error:
            if not self._interpreter.found_state:
                raise
            refusal = StatefulModelError(error.message, error.hint, error.problems)
            refusal.partial = error.partial
            raise refusal from error

    def _input(self, name: str, dtype: ir.DataType, shape: Dims) -> Ref:
        b, pair = self._b, (2,) if dtype in COMPLEX_PARTS else ()
        with b.lowering("input", name):
            x = import_tensor(b, b.input(name, COMPLEX_PARTS.get(dtype, dtype), (*shape, *pair)), dtype)
        return self._interpreter.heap.tensor(x)

    def _outputs(self, x: Any) -> Iterator[Value]:
        b = self._b
        with b.lowering("output", "output"):
            try:
                content = self._interpreter.heap.read(x) if isinstance(x, Ref | Box | Failed) else x
            except Failed as failed:
                b.problems.update(dict.fromkeys(failed.problems))
                return
            if isinstance(content, Items):
                raise Refusal("it is a list whose length is known only when the model runs", "torch.stack it")
            if isinstance(content, tuple | dict):
                for part in content.values() if isinstance(content, dict) else content:
                    yield from self._outputs(part)
            elif content is not None and not isinstance(content, str):
                is_float = content is x and isinstance(x, Value) and x.dtype != ir.DataType.BOOL
                yield b.cast(content, ir.DataType.FLOAT) if is_float else export_tensor(b, content)

    def finish(self, names: Sequence[str], results: Sequence[Value]) -> ir.Model:
        if not results:
            raise UnsupportedModelError("the model returns no tensor", "choose a method that does with --method")
        return self._b.finish(dict(zip(names, results, strict=True)))


def arguments_of(method: Method, call: Call, tensors: Sequence[Any]) -> dict[str, Any]:
    """Each parameter's value, with `tensors` in place of the sample's tensors."""
    args, kwargs = call.rebuild(tensors)
    bound = method.signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return {name: _as_declared(x, method.module.types[name]) for name, x in bound.arguments.items()}


def _as_declared(x: Any, kind: str) -> Any:
    """Convert an argument as PyTorch would: an int to a float, or a list to a tuple."""
    if type(x) is int and kind in ("float", "Optional[float]"):
        return float(x)
    return tuple(x) if isinstance(x, list) and kind.startswith(("Tuple", "Optional[Tuple")) else x
