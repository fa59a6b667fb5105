"""Turns a loop that runs a recurrent cell over a sequence into one LSTM, GRU or RNN node."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Value
from converter.ir.sizes import Int
from converter.ops.layout import move_axis
from converter.ops.masked_steps import masked_layer
from converter.ops.tensors import arange

from ..graph.nodes import Node, Tensor, origin
from ..rules.tensor_list import TensorList, enlarged
from ..rules.tensor_utils import here, int64, require_at_most, trailing
from .loop_body import Body, Mismatch, Walk, is_zero, operands, require
from .recurrent_cells import Cell, match_cell
from .stacking import WRITES

_SELECTS = ("Select", "SelectV2")


def lower_recurrence(walk: Walk, loop: Node, initial: Mapping[int, Any]) -> dict[int, Any] | None:
    """The last value of each variable in `initial`, or `None` if the loop does more than run one cell."""
    body = Body(walk, loop, initial)
    for port, start in initial.items():
        if isinstance(start, Value) and start.dtype == DataType.FLOAT and start.shape and len(start.shape) == 2:
            with contextlib.suppress(Mismatch):
                return _Recurrence(body, loop, initial, port).results()
    return None


class _Recurrence:
    """A loop whose variable at `port` is a cell's output. Raises `Mismatch` if it is not."""

    def __init__(self, body: Body, loop: Node, initial: Mapping[int, Any], port: int) -> None:
        self.b, self._body, self._loop, self._initial = body.b, body, loop, initial
        state = Tensor(loop.parameters[port], 0)
        self._test, new, _ = self._choice(self._next(port))
        self._cell: Cell = match_cell(body, state, new)
        for variable, value in self._cell.states.items():
            expected = (self._test, value, variable if self._test else None)
            require(self._choice(self._next(body.port_of(variable))) == expected)

        self._x = body.sequence(self._cell.step)
        require(self.b.rank(self._x) == 3)
        bound = self._least_bound(origin(loop.bodies[0][0]))
        self._count = bound if bound == self.b.dim(self._x, 0) else self.b.max(bound, 0)
        self._mask = self._test and self._mask_of(*self._test)
        self._outputs, *last = self._run()
        self._last = dict(zip(map(body.port_of, self._cell.states), last, strict=True))

    def results(self) -> dict[int, Any]:
        return {port: self._last.get(port) or self._result(port) for port in self._initial}

    def _next(self, port: int) -> Tensor:
        return origin(self._loop.bodies[1][port])

    def _choice(self, tensor: Tensor) -> tuple[tuple[Tensor, bool] | None, Tensor, Tensor | None]:
        """Splits a masked value into the mask and its value for steps that run, the new value, and the other one."""
        if tensor.node.op not in _SELECTS:
            return None, tensor, None
        test, chosen, other = operands(tensor, *_SELECTS)
        if test.node.op == "GreaterEqual":  # TF1 tests whether a row has ended
            require(tensor.node.op == "Select")
            return (test, False), other, chosen
        if test.node.op == "Tile":  # Keras repeats a column of the mask
            test, repeats = operands(test, "Tile")
            require(self._body.numbers(repeats).ravel().tolist()[:1] == [1])
        return (test, True), chosen, other

    def _least_bound(self, condition: Tensor, depth: int = 0) -> Int:
        """The number of steps, from a condition that compares counters with fixed numbers."""
        first, second = operands(condition, "Less", "LogicalAnd")
        if condition.node.op == "Less":
            require(self._body.is_counter(first))
            return self.b.size(self._body.fixed(second))
        require(depth < 2)
        left, right = self._least_bound(first, depth + 1), self._least_bound(second, depth + 1)
        return left if left == right else self.b.min(left, right)

    def _mask_of(self, test: Tensor, runs_if: bool) -> Value:
        """As batch x time."""
        b = self.b
        if runs_if:
            columns = self._body.sequence(test)
            require(b.dims(columns)[2:] == (1,))
            mask = b.Squeeze(self._batch_first(columns), [2])
        else:
            time, lengths = operands(test, "GreaterEqual")
            require(self._body.is_counter(time) and b.rank(self._body.fixed(lengths)) == 1)
            mask = b.Less(arange(b, self._count), trailing(b, int64(b, self._body.fixed(lengths)), 1))
        return mask if b.dim(mask, 0) == b.dim(self._x, 1) else b.Expand(mask, [b.dim(self._x, 1), 1])

    def _batch_first(self, sequence: Value) -> Value:
        """The steps that the loop reads, as batch x time x features."""
        b = self.b
        if b.dim(sequence, 0) != self._count:
            require_at_most(b, self._count, b.dim(sequence, 0), f"an input for each step{here(b)}")
            sequence = b.assume_shape(b.Slice(sequence, [0], [self._count], [0]), [self._count, None, None])
        return move_axis(b, sequence, 0, 1)

    def _run(self) -> list[Value]:
        b, cell, x = self.b, self._cell, self._batch_first(self._x)
        ports = list(map(self._body.port_of, cell.states))
        states = [self._initial[port] for port in ports]
        batch, units = b.dims(x)[0], b.dims(cell.weights.recurrent_kernel)[1]
        # TensorFlow would broadcast a batch of 1.
        require(all(b.dims(state)[1:] == (units,) and (b.dims(state)[0] == 1) == (batch == 1) for state in states))
        if all(is_zero(self._loop.inputs[port]) and b.dims(self._initial[port])[0] == batch for port in ports):
            states = []
        # onnxruntime aborts the process on an empty batch, and on a GRU of no steps. Add a row or a step then.
        least = [1, int(cell.operator == "GRU")]
        padded, mask = enlarged(b, x, [*least, b.dim(x, 2)]), self._mask and enlarged(b, self._mask, least)
        given = [enlarged(b, state, [1, b.dim(state, 1)]) for state in states]
        outputs, *last = masked_layer(b, cell.operator, padded, cell.weights, cell.gates, given, mask, **cell.settings)
        outputs, last = self._cropped(outputs, b.shape(x)[:2]), [self._cropped(y, b.shape(x)[:1]) for y in last]
        if mask is None and (states or least[1]):
            last = [self._if_any_step(y, before) for y, before in zip(last, states or [0] * len(last), strict=True)]
        return [outputs, *last]

    def _cropped(self, y: Value, leading: list[Int]) -> Value:
        b = self.b
        axes = [axis for axis, size in enumerate(leading) if b.dim(y, axis) != size]
        part = b.Slice(y, [0] * len(axes), [leading[axis] for axis in axes], axes) if axes else y
        return b.assume_shape(part, [*leading, b.dims(y)[-1]])

    def _if_any_step(self, after: Value, before: Any) -> Value:
        if isinstance(self._count, int) and self._count > 0:
            return after
        return self.b.Where(self.b.Greater(self.b.const(self._count), 0), after, before)

    def _result(self, port: int) -> Any:
        """The last value of a counter, of a list of outputs, or of a variable that holds the latest output."""
        b, start, variable, new = self.b, self._initial[port], Tensor(self._loop.parameters[port], 0), self._next(port)
        if self._body.is_counter(variable):
            return b.const(self._count, b.dtype(start))
        if not isinstance(start, TensorList):
            return self._if_any_step(self._last_output(new), start)
        inputs = operands(new, *WRITES)
        require(inputs[WRITES[new.node.op]] == variable and start.items is None and not start.grows)
        if self._body.is_counter(inputs[1]):
            require_at_most(b, self._count, start.reserved, f"room for each step's output{here(b)}")
            items = move_axis(b, self._all_outputs(inputs[2]), 1, 0)
            return dataclasses.replace(start, items=enlarged(b, items, [start.reserved, *b.shape(items)[1:]]))
        require(self._body.is_number(inputs[1], 0) and start.reserved == 1)
        return dataclasses.replace(start, items=b.Unsqueeze(self._last_output(inputs[2]), [0]))

    def _last_output(self, output: Tensor) -> Value:
        if self._mask is None:
            require(output == next(iter(self._cell.states.values())))
            return next(iter(self._last.values()))
        return self.b.Gather(self._all_outputs(output), -1, axis=1)

    def _all_outputs(self, output: Tensor) -> Value:
        """The values of this tensor at all steps, as batch x time x units."""
        b, (test, new, other) = self.b, self._choice(output)
        require(test == self._test and new == next(iter(self._cell.states.values())))
        if other is None or self._mask is None:
            return self._outputs
        if self._body.is_fixed(other):
            shown, start, value = self._mask, other, self._body.fixed(other)
        else:  # a masked step repeats the output before it
            port = self._body.port_of(other)
            require(self._choice(self._next(port)) == (test, new, other))
            shown = b.Greater(b.CumSum(b.cast(self._mask, DataType.INT32), b.const(1)), 0)
            start, value = self._loop.inputs[port], self._initial[port]
        require(b.rank(value) == 2)
        return b.Where(trailing(b, shown, 1), self._outputs, 0 if is_zero(start) else b.Unsqueeze(value, [1]))
