"""The losses that models return beside their predictions. The rarer ones are left to PyTorch's decompositions."""

from __future__ import annotations

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops.arithmetic import is_float, log1p
from converter.ops.promotion import promote
from converter.ops.tensors import along

from .activations import log_sigmoid, log_softmax
from .assertions import checked_indices, located
from .numeric import in_floats, reduce
from .special import xlogy
from .table import rule

_NONE, _MEAN, _SUM = range(3)


def _reduced(b: Builder, losses: Value, reduction: int, weight: Value | None = None) -> Value:
    losses = losses if weight is None else b.Mul(losses, b.cast(weight, b.dtype(losses)))
    return losses if reduction == _NONE else reduce(b, {_MEAN: "ReduceMean", _SUM: "ReduceSum"}[reduction], losses)


@rule("aten.mse_loss")
@in_floats(2)
def mse_loss(b: Builder, x: Value, target: Value, reduction: int = _MEAN) -> Value:
    error = b.Sub(x, target)
    return _reduced(b, b.Mul(error, error), reduction)


@rule("aten.l1_loss")
@in_floats(2)
def l1_loss(b: Builder, x: Value, target: Value, reduction: int = _MEAN) -> Value:
    return _reduced(b, b.Abs(b.Sub(x, target)), reduction)


@rule("aten.huber_loss")
@in_floats(2)
def huber_loss(b: Builder, x: Value, target: Value, reduction: int = _MEAN, delta: float = 1.0) -> Value:
    error = b.Abs(b.Sub(x, target))
    slope = b.Min(error, delta)
    return _reduced(b, b.Mul(slope, b.Sub(error, b.Mul(slope, 0.5))), reduction)


@rule("aten.smooth_l1_loss")
@in_floats(2)
def smooth_l1_loss(b: Builder, x: Value, target: Value, reduction: int = _MEAN, beta: float = 1.0) -> Value:
    return b.Div(huber_loss(b, x, target, reduction, beta), beta) if beta else l1_loss(b, x, target, reduction)


@rule("aten.kl_div")
@in_floats(2)
def kl_div(b: Builder, x: Value, target: Value, reduction: int = _MEAN, log_target: bool = False) -> Value:
    if log_target:
        return _reduced(b, b.Mul(b.Exp(target), b.Sub(target, x)), reduction)
    return _reduced(b, b.Sub(xlogy(b, target, target), b.Mul(target, x)), reduction)


@rule("aten.binary_cross_entropy")
@in_floats(2)
def binary_cross_entropy(
    b: Builder, x: Value, target: Value, weight: Value | None = None, reduction: int = _MEAN
) -> Value:
    for probabilities in (x, target):
        inside = b.And(b.GreaterOrEqual(probabilities, 0), b.LessOrEqual(probabilities, 1))
        b.require(inside, located(b, "probabilities from 0 to 1"))
    yes, no = (b.Max(logarithm, -100) for logarithm in (b.Log(x), log1p(b, b.Neg(x))))
    return _reduced(b, b.Sub(b.Mul(b.Sub(target, 1), no), b.Mul(target, yes)), reduction, weight)


@rule("aten.binary_cross_entropy_with_logits")
@in_floats(2)
def binary_cross_entropy_with_logits(
    b: Builder,
    x: Value,
    target: Value,
    weight: Value | None = None,
    pos_weight: Value | None = None,
    reduction: int = _MEAN,
) -> Value:
    positive = target if pos_weight is None else b.Mul(target, b.cast(pos_weight, b.dtype(x)))
    losses = b.Sub(b.Mul(b.Sub(target, 1), log_sigmoid(b, b.Neg(x))), b.Mul(positive, log_sigmoid(b, x)))
    return _reduced(b, losses, reduction, weight)


def _class_axis(b: Builder, x: Value) -> int:
    return int(b.rank(x) > 1)


def _weighted(b: Builder, x: Value, weight: Value | None) -> Value:
    return x if weight is None else b.Mul(x, along(b, b.cast(weight, b.dtype(x)), _class_axis(b, x), b.rank(x)))


@in_floats()
def _negative_likelihood(
    b: Builder, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int, smoothing: float
) -> Value:
    axis, scores = _class_axis(b, x), _weighted(b, x, weight)
    target = b.cast(target if b.rank(x) > 1 else b.Reshape(target, []), DataType.INT64)
    counted = b.Not(b.Equal(target, ignore_index))
    classes = checked_indices(b, b.Where(counted, target, 0))
    picked = b.Squeeze(b.GatherElements(scores, b.Unsqueeze(classes, [axis]), axis=axis), [axis])
    if smoothing:
        picked = b.Add(b.Mul(picked, 1 - smoothing), b.Mul(reduce(b, "ReduceMean", scores, axis), smoothing))
    losses = b.Where(counted, b.Neg(picked), 0)
    if reduction != _MEAN:
        return _reduced(b, losses, reduction)
    total = _reduced(b, b.cast(counted, b.dtype(x)), _SUM, weight and b.Gather(weight, classes))
    return b.Div(_reduced(b, losses, _SUM), total)


@rule("aten.nll_loss", "aten.nll_loss2d", "aten.nll_loss_nd")
def nll_loss(
    b: Builder, x: Value, target: Value, weight: Value | None = None, reduction: int = _MEAN, ignore_index: int = -100
) -> Value:
    return _negative_likelihood(b, x, target, weight, reduction, ignore_index, 0)


@rule("aten.cross_entropy_loss")
def cross_entropy(
    b: Builder,
    x: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Value:
    axis = _class_axis(b, x)
    scores = log_softmax(b, x, axis)
    if not is_float(b, target):
        return _negative_likelihood(b, scores, target, weight, reduction, ignore_index, label_smoothing)
    scores, target = promote(b, scores, target)
    if label_smoothing:
        target = b.Add(
            b.Mul(target, 1 - label_smoothing), b.Div(label_smoothing, b.const(b.dim(x, axis), b.dtype(target)))
        )
    return _reduced(b, b.Neg(reduce(b, "ReduceSum", b.Mul(_weighted(b, scores, weight), target), axis)), reduction)
