"""Losses whose target is a list of labels for each sample."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ir.sizes import Int
from converter.ops.indices import require_in_range
from converter.ops.tensors import arange, filled

from .assertions import checked_indices, located
from .numeric import flat, part, reduce
from .table import rule

_NONE, _MEAN, _SUM = range(3)
Lengths = Value | Sequence[Int]


def _reduced(b: Builder, losses: Value, reduction: int) -> Value:
    return losses if reduction == _NONE else reduce(b, "ReduceMean" if reduction == _MEAN else "ReduceSum", losses)


@rule("aten.multilabel_margin_loss", "aten.multilabel_margin_loss_forward")
def multilabel_margin_loss(b: Builder, x: Value, target: Value, reduction: int = _MEAN) -> Value:
    """A sample's labels end at the first -1."""
    x, target = (y if b.rank(y) else flat(b, y) for y in (x, target))
    classes = b.dim(x, -1)
    require_in_range(b, b.Add(target, 1), classes + 1, located(b, "-1 <= label < classes"))
    counted = b.Equal(b.CumSum(b.cast(b.Less(target, 0), DataType.INT64), -1), 0)
    # The last two axes are now each label and each class.
    counted, scores = b.Unsqueeze(counted, [-1]), b.Unsqueeze(b.GatherElements(x, target, axis=-1), [-1])
    matches = b.cast(b.And(counted, b.Equal(b.Unsqueeze(target, [-1]), arange(b, classes))), DataType.FLOAT)
    is_other = b.Equal(reduce(b, "ReduceSum", matches, -2, True), 0)
    margins = b.Where(b.And(counted, is_other), b.Max(b.Add(b.Sub(1, scores), b.Unsqueeze(x, [-2])), 0), 0)
    return _reduced(b, b.Div(reduce(b, "ReduceSum", margins, [-2, -1]), b.const(classes, b.dtype(x))), reduction)


@rule("aten.ctc_loss")
def ctc_loss(
    b: Builder,
    log_probs: Value,
    targets: Value,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> Value:
    is_batch = b.rank(log_probs) == 3
    batched = log_probs if is_batch else b.Unsqueeze(log_probs, [1])
    losses = ctc_losses(b, batched, targets, input_lengths, target_lengths, blank)
    if zero_infinity:
        losses = b.Where(b.Equal(losses, math.inf), 0, losses)
    if reduction == _MEAN:
        losses = b.Div(losses, b.Max(flat(b, b.const(target_lengths, b.dtype(losses))), 1))
    return _reduced(b, losses if is_batch else b.Squeeze(losses, [0]), reduction)


@rule("aten._ctc_loss")
def ctc_losses(
    b: Builder,
    log_probs: Value,
    targets: Value,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    zero_infinity: bool = False,
) -> Value:
    """Sums the probabilities of all alignments, one time step at a time. `zero_infinity` affects only gradients."""
    (time, batch, _), dtype = b.shape(log_probs), b.dtype(log_probs)
    steps, lengths = (b.Reshape(b.const(x, DataType.INT64), [batch, 1]) for x in (input_lengths, target_lengths))
    require_in_range(b, steps, time + 1, located(b, "input lengths within the time axis"))
    states = _with_blanks(b, b.cast(targets, DataType.INT64), checked_indices(b, lengths), blank)
    places = arange(b, b.dim(states, 1))

    def shifted(x: Value, count: int, fill: float) -> Value:
        return b.assume_shape(part(b, b.Pad(x, [0, count, 0, 0], fill), 1, 0, -count), b.dims(x))

    may_skip = b.Not(b.Equal(states, shifted(states, 2, blank)))

    def advance(step: Value, reached: Value) -> list[Value | bool]:
        skipping = b.Where(may_skip, shifted(reached, 2, -math.inf), -math.inf)
        arriving = _log_of_sum(b, reached, shifted(reached, 1, -math.inf), skipping)
        emitting = b.Add(arriving, b.GatherElements(b.Gather(log_probs, step), states, axis=1))
        return [True, b.assume_shape(b.Where(b.Less(step, steps), emitting, reached), b.dims(states))]

    start = b.Where(b.Equal(places, 0), filled(b, b.shape(states), 0, dtype), -math.inf)
    (reached,) = b.loop(time, None, [b.assume_shape(start, b.dims(states))], advance)
    on_blank, on_label = (b.GatherElements(reached, b.Sub(b.Mul(lengths, 2), back), axis=1) for back in (0, 1))
    total = _log_of_sum(b, on_blank, b.Where(b.Greater(lengths, 0), on_label, -math.inf))
    return b.Neg(b.Squeeze(total, [1]))


def _with_blanks(b: Builder, targets: Value, lengths: Value, blank: int) -> Value:
    """Each sample's labels, with a blank before, between and after them. `targets` are padded rows, or all in one."""
    longest = b.size(reduce(b, "ReduceMax", lengths))
    places = arange(b, 2 * longest + 1)
    is_label = b.And(b.Equal(b.Mod(places, 2), 1), b.Less(b.Div(places, 2), lengths))
    if b.rank(targets) == 1:
        starts = b.CumSum(lengths, 0, exclusive=1)
    else:
        b.require(b.LessOrEqual(lengths, b.dim(targets, 1)), located(b, "target lengths within the targets"))
        starts = b.Mul(arange(b, b.dim(lengths, 0), trailing=1), b.dim(targets, 1))
    labels = b.Concat(flat(b, targets), [blank], axis=0)
    return b.Gather(labels, b.Where(is_label, b.Add(starts, b.Div(places, 2)), -1))


def _log_of_sum(b: Builder, *logarithms: Value) -> Value:
    largest = b.Max(*logarithms)
    largest = b.Where(b.Equal(largest, -math.inf), 0, largest)
    return b.Add(b.Log(b.Sum(*(b.Exp(b.Sub(x, largest)) for x in logarithms))), largest)
