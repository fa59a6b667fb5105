"""Runs TorchScript's instructions. A branch or loop is unrolled if its condition is known, and otherwise kept."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from converter.errors import Refusal, UnsupportedModelError
from converter.ir.builder import Builder, Value
from converter.ir.origins import Origin
from converter.ir.sizes import Int
from converter.report import Problem
from converter.system import limits

from ..graph.names import StatefulModelError
from ..graph.nodes import Ref
from ..lowering.control.control_flow import ControlFlow, Results
from ..lowering.control.heap import Box, Failed, Heap, Raised
from ..lowering.control.merging import Merging
from . import containers, numbers, primitives  # noqa: F401 (they fill the table)
from .attributes import Attributes, Module
from .code import Block, Code, Instruction
from .table import DECLINED, MOVES, Machine, operations
from .tensors import Tensors

_ENDLESS = 2**63 - 1  # the count of a `while` loop
_MOST_UNROLLED = 512
_WITH_EFFECTS = ("prim.SetAttr", "prim.Enter")
Variables = dict[int, Any]


class Interpreter:
    def __init__(self, b: Builder, module_types: Collection[str]) -> None:
        self._b, self._module_types = b, module_types
        self.heap = Heap(self._fail)
        self._tensors = Tensors(b, self.heap)
        self.attributes = Attributes(b, self.heap)
        self.machine = Machine(b, self.heap, self.attributes)
        self._control = ControlFlow(b, self.heap, Merging(b, self.heap, self._fail))
        self._code: dict[tuple[str, str], Code] = {}
        self._calls: list[str] = []  # the paths of the modules that are running
        self._layer_calls: Counter[str] = Counter()
        self._open_blocks = 0
        self._current: Instruction | None = None
        # These are errors even if no output needs the result, since the code that failed may have had side effects.
        self.problems: dict[Problem, None] = {}
        self.found_state = False  # whether the script writes to its own module

    def call(self, module: Module, method: str, arguments: Sequence[Any]) -> Any:
        is_function = isinstance(module.script, torch.jit.ScriptFunction)
        key = (method if is_function else module.script.qualified_name, method)
        if key not in self._code:
            function = module.script if is_function else module.script._get_method(method)
            self._code[key] = Code(function.graph, self._module_types)
        limits.check("the nesting of modules", len(self._calls), limits.NESTING)
        self._calls.append(module.path)
        try:
            return self._run(self._code[key].body, {}, *[module] * (not is_function), *arguments)[0]
        finally:
            self._calls.pop()

    def _call_layer(self, module: Module, method: str, arguments: Sequence[Any]) -> Any:
        result = self.call(module, method, arguments)
        if not self._open_blocks:
            self._b.origins = [Origin(module.script.qualified_name.rpartition(".")[2], module.path)]
            with contextlib.suppress(Failed, Refusal):  # a failure is reported later, if the result is used
                if module.path and isinstance(result, Ref) and isinstance(x := self.heap.read(result), Value):
                    self._b.record(x, module.path, self._layer_calls[module.path])
            self._layer_calls[module.path] += 1
        return result

    def _run_block(self, block: Block, variables: Variables, *inputs: Any) -> Results:
        self._open_blocks += 1
        try:
            return self._run(block, variables, *inputs)
        finally:
            self._open_blocks -= 1

    def _run(self, block: Block, variables: Variables, *inputs: Any) -> Results:
        variables.update(zip(block.inputs, inputs, strict=True))
        outer = self._current, self._b.origins
        try:
            for instruction in block.instructions:
                self._current = instruction
                self._b.origins = [Origin(instruction.kind, self._calls[-1] or instruction.kind.partition(".")[2])]
                try:
                    results = self._execute(instruction, [variables[x] for x in instruction.inputs], variables)
                except Failed as failed:
                    results = [failed.with_traceback(None)] * len(instruction.outputs)
                variables.update(zip(instruction.outputs, results, strict=False))
        finally:
            self._current, self._b.origins = outer
        return tuple(variables[y] for y in block.outputs)

    def _execute(self, instruction: Instruction, given: list[Any], variables: Variables) -> Sequence[Any]:
        bodies = [functools.partial(self._run_block, block, variables) for block in instruction.blocks]
        try:
            match instruction.kind:
                case "prim.If":
                    return self._branch(instruction, given[0], *bodies)
                case "prim.Loop":
                    return self._loop(bodies[0], *given)
                case "prim.CallMethod" if isinstance(module := _usable(given[0]), Module):
                    if module.steps:
                        raise self._fail(
                            Refusal("it calls a method of a C++ class, or of an interface that is no module")
                        )
                    return [self._call_layer(module, instruction.node.s("name"), given[1:])]
        except Failed as failed:
            self.problems.update(dict.fromkeys(failed.problems))
            raise
        try:
            return self._attempt(instruction, given)
        except Failed as failed:
            for parameter, x in zip(instruction.schema.arguments if instruction.schema else (), given, strict=False):
                if parameter.is_write and isinstance(x, Ref | Box):
                    self.heap.spoil(x, failed)
            if instruction.kind in _WITH_EFFECTS or (instruction.schema is None and instruction.kind not in operations):
                self.problems.update(dict.fromkeys(failed.problems))
            raise

    def _branch(
        self, instruction: Instruction, condition: Any, then: Callable[[], Results], otherwise: Callable[[], Results]
    ) -> Results:
        if isinstance(condition, int):
            return then() if condition else otherwise()
        for raises_if, block, other in zip((True, False), instruction.blocks, (otherwise, then), strict=True):
            if block.always_raises:  # an assertion
                self._control.forbid(_usable(condition), raises_if, block.error_message)
                return other()
        return self._control.branch(_usable(condition), then, otherwise)

    def _loop(self, body: Callable[..., Results], count: Int, goes_on: Any, *initial: Any) -> Results:
        done, carried = 0, initial
        if isinstance(count, int) and (count <= _MOST_UNROLLED or count == _ENDLESS):
            while goes_on is True and done < min(count, _MOST_UNROLLED):
                results = body(done, *carried)
                done, goes_on, carried = done + 1, results[0], results[1:]
        if goes_on is False or (isinstance(count, int) and done >= count):
            return carried
        left = None if count == _ENDLESS else _usable(count) - done
        return self._control.loop(left, _usable(goes_on), carried, lambda number, *x: body(number + done, *x))

    def _attempt(self, instruction: Instruction, given: list[Any]) -> Sequence[Any]:
        """Run an instruction. A refusal becomes a `Failed` value, since scripts compute much that no output needs."""
        b = self._b
        with b.lowering(*b.origins[0]):
            try:
                return self._operate(instruction, given)
            except UnsupportedModelError as error:
                self.found_state |= isinstance(error, StatefulModelError)
                if not isinstance(error, Refusal):  # a write to the module matters even if no output depends on it
                    self.problems[Problem(b.origins[0].name, instruction.kind, error.message, error.hint)] = None
                raise
        problem, _ = b.problems.popitem()
        raise self._fail(Refusal(problem.message, problem.hint))

    def _operate(self, instruction: Instruction, given: list[Any]) -> Sequence[Any]:
        if instruction.kind == "prim.RaiseException":
            raise Raised(given[0] if isinstance(given[0], str) else "an exception", instruction.location)
        failures = [x for x in given if isinstance(x, Failed)]
        if failures and instruction.kind not in MOVES:
            raise Failed(problem for failed in failures for problem in failed.problems)
        self.machine.instruction = instruction
        for operation in operations.get(instruction.kind, ()):
            if (result := operation(self.machine, *given)) is not DECLINED:
                return [result] if len(instruction.outputs) == 1 and not isinstance(result, list) else result or []
        if instruction.schema is None:
            raise Refusal("this instruction of TorchScript is not supported", "convert the model's source")
        if numbers.has_no_tensors(instruction.schema):
            return numbers.compute(self.machine, given)
        return self._tensors.execute(instruction, given)

    def _fail(self, refusal: Refusal) -> Failed:
        operator, name = self._b.origins[0]
        where = self._current and self._current.location
        return Failed([Problem(name, operator, refusal.message + (f" ({where})" if where else ""), refusal.hint)])


def _usable(x: Any) -> Any:
    if isinstance(x, Failed):
        raise x
    return x
