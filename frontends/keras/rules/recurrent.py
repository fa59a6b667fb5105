"""Recurrent layers, and the wrappers that work along time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ir.weights import Array, computed
from converter.ops.layout import move_axis
from converter.ops.tensors import filled

from ...common.checks import call_checked
from .. import versions
from ..calls import call_layer, is_built_in
from ..model import Layer, leaves, map_leaves
from ..table import Tensor, keeps_mask, rule
from .cells import Cell, lstm_step, run_cell, scan
from .convolution import convolve
from .operands import reversed_along, table_size, truth
from .reductions import reduce_any

# Takes a sequence, initial states (or none) and a mask; returns the outputs and then the last states.
Run = Callable[[Value, Sequence[Value], Value | None], list[Value]]
# Takes the sequence; returns the shape of each state, without the batch.
StateSizes = Callable[[Value], Sequence[Sequence[Int]]]

_OPERATORS = {"SimpleRNN": "RNN", "GRU": "GRU", "LSTM": "LSTM"}
_WITHOUT_EFFECT = {"units", "filters", "kernel_size", "unit_forget_bias", "dropout", "recurrent_dropout",
                   "implementation", "unroll", "use_cudnn"}  # fmt: skip


@dataclass
class _SequenceSettings:
    """The settings that every recurrent layer has, whatever its cell."""

    return_sequences: bool = False
    return_state: bool = False
    go_backwards: bool = False
    stateful: bool = False
    time_major: bool = False
    zero_output_for_mask: bool = False

    @classmethod
    def take(cls, settings: dict[str, Any]) -> _SequenceSettings:
        return cls(**{field.name: settings.pop(field.name) for field in fields(cls) if field.name in settings})

    def run(
        self, b: Builder, layer: Layer, run: Run, sizes: StateSizes, inputs: Any, initial_state: Any, masks: Any
    ) -> list[Value]:
        # Keras 2 passes states as inputs.
        x, *states = (value for value in leaves([inputs, initial_state]) if value is not None)
        mask = next((truth(b, mask) for mask in leaves(masks) if mask is not None), None)
        if self.time_major:
            x, mask = move_axis(b, x, 0, 1), mask and move_axis(b, mask, 0, 1)
        if self.go_backwards:
            x, mask = reversed_along(b, x, [1]), mask and reversed_along(b, mask, [1])
        if self.stateful and (layer.dialect == 2 or not states):
            states = _recalled(b, layer, [[b.dim(x, 0), *dims] for dims in sizes(x)], states)
        y, *last = run(x, states, mask)
        for position, state in enumerate(last if self.stateful else ()):
            assert layer.memory is not None
            layer.memory.keep((layer.identity, position), b.assume_shape(state, b.dims(states[position])))
        if mask is not None:
            # A masked step repeats the output before it, which starts as zeros.
            shown = (
                mask if self.zero_output_for_mask else b.Greater(b.CumSum(b.cast(mask, DataType.INT32), b.const(1)), 0)
            )
            y = b.Where(b.Unsqueeze(shown, list(range(2, b.rank(y)))), y, 0)
        if not self.return_sequences:
            y = b.Gather(y, -1, axis=1)
        elif self.time_major:
            y = move_axis(b, y, 1, 0)
        return [y, *last] if self.return_state else [y]


def _recalled(b: Builder, layer: Layer, shapes: Sequence[Sequence[Int]], given: Sequence[Value]) -> list[Value]:
    """The states that a stateful layer's last call left. Keras 2 takes the `given` ones if those are all zero."""
    assert layer.memory is not None
    states = []
    for position, shape in enumerate(shapes):
        table_size(math.prod(shape))
        first = np.zeros(list(map(int, shape)), layer.dtype.numpy())
        name = f"{layer.name}_state" + f"_{position}" * (len(shapes) > 1)
        states.append(layer.memory.recall((layer.identity, position), name, first))
    if not given:
        return states
    used = functools.reduce(b.Or, (reduce_any(b, b.Not(b.Equal(state, 0)), None) for state in states))
    return [b.Where(used, kept, initial) for kept, initial in zip(states, given, strict=True)]


def _state_sizes(b: Builder, cells: Sequence[Cell]) -> StateSizes:
    return lambda _: [[b.dim(cell.recurrent_kernel, 0)] for cell in cells for _ in range(cell.state_count)]


def _cell(
    b: Builder,
    layer: Layer,
    operator: str,
    *,
    activation: Layer,
    use_bias: bool,
    recurrent_activation: Layer | None = None,
    reset_after: bool = False,
    **others: object,
) -> Cell:
    _check_without_effect(others)
    gates = {"GRU": 3, "LSTM": 4}.get(operator)
    if gates and len(layer.weights) == 3 and layer.weights[2].dims == (2 * layer.weights[0].dims[-1],):
        layer = _from_cudnn(layer, gates)
    kernel, recurrent_kernel, bias = layer.variables(b, kernel=True, recurrent_kernel=True, bias=use_bias)
    return Cell(operator, kernel, recurrent_kernel, bias, activation, recurrent_activation, reset_after)


def _from_cudnn(layer: Layer, gates: int) -> Layer:
    """A CuDNN layer has two biases, and each gate's part of its matrices holds the transposed matrix's elements."""

    def reordered(matrix: Array) -> Array:
        return np.hstack([part.reshape(part.shape[::-1]).T for part in np.hsplit(matrix, gates)])

    *matrices, bias = layer.weights
    if any(len(matrix.dims) != 2 or matrix.dims[1] % gates for matrix in matrices):
        raise Refusal(f"its weights cannot be split into {gates} gates")
    bias = bias.reshaped([2, -1])
    if gates == 4:
        bias = computed(bias.dtype, bias.dims[1:], lambda both: both.sum(axis=0), bias)
    return layer.with_weights([*(computed(each.dtype, each.dims, reordered, each) for each in matrices), bias])


def _check_without_effect(settings: dict[str, object]) -> None:
    for name in sorted(settings.keys() - _WITHOUT_EFFECT):
        raise Refusal(f"'{name}' is unknown or not supported")


@rule(*_OPERATORS)
@keeps_mask
def recurrent(b: Builder, layer: Layer, x: Any, initial_state: Any = None, mask: Any = None, **settings: Any) -> Any:
    sequence = _SequenceSettings.take(settings)
    cell = call_checked(_cell, b, layer, _OPERATORS[layer.kind], **settings)
    return sequence.run(b, layer, functools.partial(run_cell, b, cell), _state_sizes(b, [cell]), x, initial_state, mask)


@rule("CuDNNGRU", "CuDNNLSTM")
@keeps_mask
def on_cudnn(b: Builder, layer: Layer, x: Any, initial_state: Any = None, **settings: Any) -> Any:
    tanh, sigmoid = (Layer(f"activations.{name}", name, layer.version) for name in ("tanh", "sigmoid"))
    settings |= {"activation": tanh, "recurrent_activation": sigmoid, "use_bias": True}
    plain = replace(layer, kind=layer.kind.removeprefix("CuDNN"))
    return recurrent(b, plain, x, initial_state, None, **settings, reset_after=plain.kind == "GRU")


@rule("RNN")
@keeps_mask
def of_cells(
    b: Builder, layer: Layer, x: Any, initial_state: Any = None, mask: Any = None, *, cell: Layer, **settings: Any
) -> Any:
    sequence = _SequenceSettings.take(settings)
    _check_without_effect(settings)
    parts = cell.parts() if cell.kind == "StackedRNNCells" else [cell]
    for part in parts:
        if not is_built_in(part) or not part.kind.endswith("Cell"):
            raise Refusal(f"its cell '{part.kind}' is custom code", "export a SavedModel and convert that")
    cells = [
        call_checked(_cell, b, part, _OPERATORS[part.kind.removesuffix("Cell")], **part.settings) for part in parts
    ]

    def run(y: Value, states: Sequence[Value], on: Value | None) -> list[Value]:
        # No cell depends on a later one, so each can run over the whole sequence in turn.
        last: list[Value] = []
        for each in cells:
            y, *own = run_cell(b, each, y, states[len(last) : len(last) + each.state_count], on)
            last += own
        return [y, *last]

    return sequence.run(b, layer, run, _state_sizes(b, cells), x, initial_state, mask)


@rule("SimpleRNNCell", "GRUCell", "LSTMCell")
def single_step(b: Builder, layer: Layer, x: Value, states: Any, **settings: Any) -> list[Value]:
    cell = call_checked(_cell, b, layer, _OPERATORS[layer.kind.removesuffix("Cell")], **settings)
    _, *last = run_cell(b, cell, b.Unsqueeze(x, [1]), list(leaves(states)), None)
    return [last[0], *last]


@rule("StackedRNNCells")
def stacked_step(b: Builder, layer: Layer, x: Value, states: Any, *, cells: Sequence[Layer]) -> list[Value]:
    last: list[Value] = []
    for cell, own in zip(cells, states, strict=True):
        x, *new = (result.value for result in call_layer(b, cell, [Tensor(x), map_leaves(Tensor, own)]))
        last += new
    return [x, *last]


@rule("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
@keeps_mask
def conv_lstm(b: Builder, layer: Layer, x: Any, initial_state: Any = None, mask: Any = None, **settings: Any) -> Any:
    sequence = _SequenceSettings.take(settings)
    geometry = {name: settings.pop(name) for name in ("strides", "padding", "data_format", "dilation_rate")}
    cell = call_checked(_cell, b, layer, "LSTM", **settings)
    axis = 1 if geometry["data_format"] == "channels_first" else -1

    def step(driven: Value, states: Sequence[Value]) -> list[Value]:
        fed_back = convolve(b, states[0], cell.recurrent_kernel, padding="same", data_format=geometry["data_format"])
        return lstm_step(b, cell, b.Add(driven, fed_back), states[1], axis)

    def drive(frames: Value) -> Value:
        return convolve(b, _time_into_batch(b, frames), cell.kernel, cell.bias, **geometry)

    def sizes(frames: Value) -> list[list[Int]]:
        shape = b.shape(drive(frames))
        shape[axis] //= 4
        return [shape[1:]] * 2

    def run(frames: Value, states: Sequence[Value], on: Value | None) -> list[Value]:
        states = states or [filled(b, [b.dim(frames, 0), *dims], 0, b.dtype(frames)) for dims in sizes(frames)]
        return scan(b, step, _time_from_batch(b, drive(frames), frames), states, on)

    return sequence.run(b, layer, run, sizes, x, initial_state, mask)


@rule("Bidirectional")
@keeps_mask
def bidirectional(
    b: Builder,
    wrapper: Layer,
    inputs: Any,
    initial_state: Any = None,
    mask: Any = None,
    *,
    layer: Layer,
    backward_layer: Layer,
    merge_mode: str | None,
) -> list[Tensor]:
    x, *states = (Tensor(value) for value in leaves([inputs, initial_state]) if value is not None)
    on, half = next(leaves(mask)), len(states) // 2
    sequences = layer.settings["return_sequences"]
    (ahead, *first_states), (back, *other_states) = (
        call_layer(
            b,
            replace(part, settings=part.settings | {"zero_output_for_mask": sequences}),
            [x, own],
            {"mask": on and Tensor(on)},
        )
        for part, own in ((layer, states[:half]), (backward_layer, states[half:]))
    )
    time = 0 if layer.settings.get("time_major") else 1
    both = [ahead.value, reversed_along(b, back.value, [time]) if sequences else back.value]
    match merge_mode:
        case "concat":
            both = [b.Concat(*both, axis=-1)]
        case "sum" | "mul":
            both = [b.Add(*both) if merge_mode == "sum" else b.Mul(*both)]
        case "ave":
            both = [b.Mul(b.Add(*both), 0.5)]
        case str():
            raise Refusal(f"the merge mode '{merge_mode}' is not supported")
    return [*map(Tensor, both), *first_states, *other_states]


@rule("TimeDistributed")
def time_distributed(b: Builder, wrapper: Layer, inputs: Any, mask: Any = None, *, layer: Layer) -> Any:
    first, outer_mask = next(leaves(inputs)), next(leaves(mask))
    tensors = [
        # A batch x time mask does not apply within one step, so the inner layer does not get it.
        Tensor(_time_into_batch(b, x), _time_into_batch(b, on) if on and b.rank(on) > 2 else None)
        for x, on in zip(leaves(inputs), leaves(mask), strict=True)
    ]

    def restored(y: Tensor) -> Tensor:
        value = _time_from_batch(b, y.value, first)
        if wrapper.dialect == 3 or not (y.mask or outer_mask):
            return Tensor(value, outer_mask if wrapper.version < versions.TIME_DROPS_MASKS else None)
        if y.mask is not None:
            return Tensor(value, _time_from_batch(b, y.mask, first))
        return Tensor(value, reduce_any(b, outer_mask, range(2, b.rank(outer_mask))))

    return map_leaves(restored, call_layer(b, layer, [tensors if isinstance(inputs, list) else tensors[0]]))


def _time_into_batch(b: Builder, x: Value) -> Value:
    batch, time, *others = b.shape(x)
    return b.Reshape(x, [batch * time, *others])


def _time_from_batch(b: Builder, x: Value, like: Value) -> Value:
    return b.Reshape(x, [*b.shape(like)[:2], *b.shape(x)[1:]])
