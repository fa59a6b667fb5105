"""RNN, GRU and LSTM, as a Scan over their steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import dims_of, input_at, setting
from converter.ir.weights import weight_of
from converter.ops.tensors import arange, filled, flipped
from converter.opsets.tables import Results, is_used, rebuilt

Activation = Callable[[Value], Value]

_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# The attributes that an activation takes from the node's lists, with their defaults.
_PARAMETERS: dict[str, dict[str, float]] = {
    "Relu": {}, "Tanh": {}, "Sigmoid": {}, "Softsign": {}, "Softplus": {},
    "LeakyRelu": {"alpha": 0.01}, "ThresholdedRelu": {"alpha": 1.0}, "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5}, "Affine": {"alpha": 1.0, "beta": 0.0},
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
}  # fmt: skip
_SPELLINGS = {name.lower(): name for name in _PARAMETERS}


def lacks_first_states(node: ir.Node) -> bool:
    """Whether a first state is left out, or is the same value as the other, although the batch is dynamic."""
    dynamic = isinstance((dims_of(node.inputs[0]) or (0, 0))[1 - setting(node, "layout", 0)], str)
    hidden, cell = input_at(node, 5), input_at(node, 6)
    return dynamic and (hidden is None or (node.op_type == "LSTM" and cell in (None, hidden)))


def with_first_states(b: Builder, node: ir.Node, x: Value, kernel: Value, recurrent: Value, *others: Value) -> Results:
    if setting(node, "layout", 0):
        return None
    zeros = filled(b, [b.dim(recurrent, 0), b.dim(x, 1), b.dim(recurrent, 2)], 0, b.dtype(x))
    states = [input_at(node, 5) or zeros]
    if node.op_type == "LSTM":
        states.append(b.Gather(input_at(node, 6) or zeros, arange(b, b.dim(recurrent, 0)), axis=0))
    return rebuilt(b, node, [x, kernel, recurrent, input_at(node, 3), input_at(node, 4), *states, input_at(node, 7)])


def as_scan(b: Builder, node: ir.Node, x: Value, *others: Value | None) -> Results:
    if setting(node, "layout", 0):
        return None
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[setting(node, "direction")]
    activations, count = _activations(b, node, len(backwards)), len(_USUAL[node.op_type])
    results = [
        _Direction(b, node, index, activations[index * count :]).run(x, reverse=reverse)
        for index, reverse in enumerate(backwards)
    ]
    return [
        b.Concat(*(b.Unsqueeze(part, [axis]) for part in parts), axis=axis) if is_used(node, position) else None
        for position, (parts, axis) in enumerate(zip(zip(*results, strict=True), (1, 0, 0), strict=False))
    ]


def _activations(b: Builder, node: ir.Node, directions: int) -> list[Activation]:
    given = {name: iter(setting(node, f"activation_{name}", [])) for name in ("alpha", "beta")}

    def make(name: str) -> Activation:
        settings = {key: next(given[key], default) for key, default in _PARAMETERS[name].items()}
        if name == "Affine":
            return lambda x: b.Add(b.Mul(x, settings["alpha"]), settings["beta"])
        if name == "ScaledTanh":
            return lambda x: b.Mul(b.Tanh(b.Mul(x, settings["beta"])), settings["alpha"])
        return lambda x: b.node(name, [x], settings)[0]

    names = node.attributes.get_strings("activations") or _USUAL[node.op_type] * directions
    return [make(_SPELLINGS[name.lower()]) for name in names]


class _Direction:
    def __init__(self, b: Builder, node: ir.Node, index: int, activations: Sequence[Activation]) -> None:
        self._b, self._node, self._activations = b, node, activations
        self._lengths = input_at(node, 4)
        kernel, recurrent, bias, _, *self._initial, self._peepholes = (
            None if at == 4 or (given := input_at(node, at)) is None else _row(b, given, index) for at in range(1, 8)
        )
        assert kernel is not None and recurrent is not None
        self._kernel, self._recurrent = _transposed(b, kernel), _transposed(b, recurrent)
        self._hidden = b.dim(recurrent, 1)
        self._biases = self._parts(bias, 2) if bias is not None else None

    def run(self, x: Value, *, reverse: bool) -> list[Value]:
        """The outputs of all steps, then the last states."""
        b = self._b
        products = b.MatMul(x, self._kernel)
        sequences = [b.Add(products, self._biases[0]) if self._biases else products]
        if self._lengths is not None:
            steps = arange(b, b.dim(x, 0), b.dtype(self._lengths), trailing=2)
            sequences.append(b.Less(steps, b.Unsqueeze(self._lengths, [1])))
        initial = [
            given or filled(b, [b.dim(x, 1), self._hidden], 0, b.dtype(x))
            for given in self._initial[: 2 if self._node.op_type == "LSTM" else 1]
        ]

        def in_order(sequence: Value) -> Value:
            return b.assume_shape(flipped(b, sequence, [0]), b.dims(sequence)) if reverse else sequence

        *states, outputs = b.scan(initial, list(map(in_order, sequences)), self._step)
        if self._lengths is not None:  # onnxruntime ends an empty sequence with zeros
            states = [b.Where(b.Greater(b.Unsqueeze(self._lengths, [1]), 0), state, 0) for state in states]
        return [in_order(outputs), *states]

    def _step(self, *values: Value) -> list[Value]:
        b, op_type = self._b, self._node.op_type
        count = 2 if op_type == "LSTM" else 1
        old, (x, *inside) = values[:count], values[count:]
        new = self._with_cell(x, *old) if count == 2 else (self._gated if op_type == "GRU" else self._simple)(x, *old)
        if not inside:
            return [*new, new[0]]
        return [*(b.Where(inside[0], *pair) for pair in zip(new, old, strict=True)), b.Where(inside[0], new[0], 0)]

    def _simple(self, x: Value, h: Value) -> list[Value]:
        return [self._activate(0, self._b.Add(x, self._recur(h)))]

    def _gated(self, x: Value, h: Value) -> list[Value]:
        b, own, carried = self._b, self._parts(x, 3), self._parts(self._recur(h), 3)
        update, reset = (self._activate(0, b.Add(own[gate], carried[gate])) for gate in (0, 1))
        if setting(self._node, "linear_before_reset"):
            recurred = b.Mul(reset, carried[2])
        else:
            recurred = self._parts(self._recur(b.Mul(reset, h)), 3)[2]
        candidate = self._activate(1, b.Add(own[2], recurred))
        return [b.Add(b.Mul(b.Sub(1, update), candidate), b.Mul(update, h))]

    def _with_cell(self, x: Value, h: Value, cell: Value) -> list[Value]:
        b, sums = self._b, self._parts(self._b.Add(x, self._recur(h)), 4)
        peepholes = self._parts(self._peepholes, 3) if self._peepholes is not None else None

        def gate(position: int, seen: Value) -> Value:
            total = b.Add(sums[position], b.Mul(peepholes[position], seen)) if peepholes else sums[position]
            return self._activate(0, total)

        admit = gate(0, cell)
        keep = b.Sub(1, admit) if setting(self._node, "input_forget") else gate(2, cell)
        cell = b.Add(b.Mul(keep, cell), b.Mul(admit, self._activate(1, sums[3])))
        return [b.Mul(gate(1, cell), self._activations[2](cell)), cell]

    def _recur(self, h: Value) -> Value:
        product = self._b.MatMul(h, self._recurrent)
        return self._b.Add(product, self._biases[1]) if self._biases else product

    def _activate(self, position: int, x: Value) -> Value:
        limit = setting(self._node, "clip")
        return self._activations[position](self._b.Clip(x, -limit, limit) if limit else x)

    def _parts(self, x: Value, count: int) -> list[Value]:
        b, axis = self._b, self._b.rank(x) - 1
        size = int(b.dim(x, axis)) // count
        if (weight := weight_of(x)) is not None:
            return [b.const(weight.sliced(axis, part * size, (part + 1) * size)) for part in range(count)]
        return b.node("Split", [x, [size] * count], {"axis": axis}, count)


# Weights of any size stay constants, since not every runtime lets a body read what is computed outside it.
def _row(b: Builder, x: Value, index: int) -> Value:
    if (weight := weight_of(x)) is None:
        return b.Gather(x, index, axis=0)
    return b.const(weight.sliced(0, index, index + 1).reshaped(weight.dims[1:]))


def _transposed(b: Builder, x: Value) -> Value:
    weight = weight_of(x)
    return b.Transpose(x, perm=[1, 0]) if weight is None else b.const(weight.transposed([1, 0]))
