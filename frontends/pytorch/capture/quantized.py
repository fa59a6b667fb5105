"""Quantized tensors and modules. The graph computes on floats, and rounds them wherever PyTorch holds integers.

So a quantized layer becomes DequantizeLinear, the plain operator, and QuantizeLinear, which runtimes fuse again.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch
from onnx_ir import DataType

from ..graph import aliasing
from ..graph.nodes import Ref
from ..live.tensors import element_type
from .functions import handles as handles_function
from .operators import handles
from .tensors import Traced, aten, leaves, mapped, sample_value
from .tracer import Tracer

_SMALLEST_SCALE = 6.1e-5  # as in PyTorch
_QUANTIZERS = (aten.quantize_per_tensor, aten.quantize_per_tensor_dynamic)
# These only choose among the levels that their input has.
_KEEP_LEVELS = aliasing.VIEWS | aliasing.RESHAPES_IF_POSSIBLE | aliasing.SAME_IF_POSSIBLE
_KEEP_LEVELS |= aliasing.aten("clone relu relu_ max_pool1d max_pool2d max_pool3d channel_shuffle")
_LEVEL_QUERIES = aliasing.aten("q_scale q_zero_point qscheme")
_LIKE_ATEN = {"add": aten.add.Tensor, "mul": aten.mul.Tensor, "matmul": aten.matmul.default, "cat": aten.cat.default}
_LIKE_ATEN |= {"hardswish": aten.hardswish.default, "sigmoid": aten.sigmoid.default, "softmax": aten.softmax.int}
_LIKE_ATEN |= {"layer_norm": aten.layer_norm.default, "group_norm": aten.group_norm.default}


def is_quantized_call(operator: Any, args: Sequence[Any]) -> bool:
    if operator.namespace == "quantized" or operator.overloadpacket in _QUANTIZERS:
        return True
    return any(isinstance(x, Traced) and x.quantized is not None for x in leaves(args[:1]))


def call_quantized(tracer: Tracer, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with tracer.paused():
        real = operator(*mapped(_as_in_pytorch, args), **mapped(_as_in_pytorch, kwargs))
    family = f"{operator.namespace}.{operator.overloadpacket.__name__}"
    if family == "aten.dequantize":
        return tracer.call(aten.clone.default, args, {})
    if not any(isinstance(x, Traced) and not x.entry.is_known for x in leaves(args)) or family in _LEVEL_QUERIES:
        return real
    if family == "aten.quantize_per_tensor" and all(tracer.entry(x).is_known for x in args[1:] if torch.is_tensor(x)):
        return _rounded(tracer, args[0], real)
    if family.startswith("quantized.linear") and "dynamic" in family:
        return _dynamic_linear(tracer, family, *args)
    if family == "quantized.embedding_byte":
        return _embedding(tracer, *args[:2])
    if "dynamic" in family or not all(torch.is_tensor(y) and y.is_quantized for y in leaves(real)):
        _refuse(tracer, family)
    y = _on_floats(tracer, family, args) if operator.namespace == "quantized" else tracer.call(operator, args, kwargs)
    if family not in _KEEP_LEVELS:
        rounded = _rounded(tracer, y, real)
        return tracer.call(aten.copy_.default, [y, rounded], {}) if family.endswith("_") else rounded
    for part, own in zip(leaves(y), leaves(real), strict=True):
        part.quantized = own
    return y


def _refuse(tracer: Tracer, family: str) -> None:
    tracer.refuse(f"the quantized operator {family} is not supported", "convert the model in floats, with --quantize")


def _as_in_pytorch(x: Any) -> Any:
    return x.quantized if isinstance(x, Traced) and x.quantized is not None else sample_value(x)


def _on_floats(tracer: Tracer, family: str, args: Sequence[Any]) -> Any:
    """A layer of the `quantized` namespace. Its last two arguments say how its result is rounded."""
    name, *given = family.removeprefix("quantized."), *args[:-2]
    plain = name.removesuffix("_relu")
    if plain in ("add", "mul") and not torch.is_tensor(args[1]):
        plain += "_scalar"
    if plain in _LIKE_ATEN:
        y = tracer.call(_LIKE_ATEN[plain], given, {})
    elif plain in ("add_scalar", "mul_scalar"):  # these choose their result's levels themselves
        y = tracer.call(getattr(aten, plain[:3]).Scalar, args[:2], {})
    elif name == "relu6":
        return tracer.call(aten.relu6.default, args[:1], {})
    elif name in ("elu", "celu"):
        return tracer.call(getattr(aten, name).default, [args[0], *args[3:]], {})
    elif name == "instance_norm":
        return tracer.call(aten.instance_norm.default, [*given[:3], None, None, True, 0.0, given[3], False], {})
    elif name == "leaky_relu":
        return tracer.call(aten.leaky_relu.default, given[:2], {})
    elif re.fullmatch(r"batch_norm(\dd)?", plain):
        y = tracer.call(aten.batch_norm.default, [*given[:5], False, 0.0, given[5], False], {})
    elif plain == "linear":
        y = tracer.call(aten.linear.default, [given[0], *_unpacked(tracer, given[1])], {})
    elif re.fullmatch(r"conv(_transpose)?\dd", plain):
        y = _convolution(tracer, plain, *given)
    else:
        _refuse(tracer, family)
    return tracer.call(aten.relu.default, [y], {}) if name.endswith("_relu") else y


def _embedding(tracer: Tracer, packed: Any, indices: Any) -> Any:
    with tracer.paused():
        table = torch.ops.quantized.embedding_bag_unpack(packed).dequantize()
    return tracer.call(aten.embedding.default, [table, indices], {})


def _convolution(tracer: Tracer, name: str, x: Any, packed: Any) -> Any:
    rank, is_transposed = int(name[-2]), "transpose" in name
    with tracer.paused():
        weight, bias = getattr(torch.ops.quantized, f"{name}_unpack")(packed)
        sizes = [list(part)[-rank:] for part in (packed.stride(), packed.padding(), packed.dilation())]
        settings = [*sizes, is_transposed, list(packed.output_padding())[-rank:], packed.groups()]
    return tracer.call(aten.convolution.default, [x, _weight(tracer, weight), bias, *settings], {})


def _dynamic_linear(tracer: Tracer, family: str, x: Any, packed: Any, reduce_range: bool = False) -> Any:
    """The input is rounded to levels that span its own range and zero."""

    def call(operator: Any, *args: Any) -> Any:
        return tracer.call(operator, args, {})

    if not family.endswith("fp16"):
        highest = 127 if reduce_range else 255
        depth = call(aten.relu.default, call(aten.neg.default, call(aten.min.default, x)))
        span = call(aten.add.Tensor, call(aten.relu.default, call(aten.max.default, x)), depth)
        scale = call(aten.clamp_min.default, call(aten.div.Tensor, span, highest), _SMALLEST_SCALE)
        zero_point = call(aten.to.dtype, call(aten.round.default, call(aten.div.Tensor, depth, scale)), torch.int32)
        x = call(aten.fake_quantize_per_tensor_affine.tensor_qparams, x, scale, zero_point, 0, highest)
    y = call(aten.linear.default, x, *_unpacked(tracer, packed))
    return call(aten.relu.default, y) if "relu" in family else y


def _unpacked(tracer: Tracer, packed: Any) -> list[Any]:
    with tracer.paused():
        weight, bias = packed.unpack()
    return [_weight(tracer, weight), bias]


def _weight(tracer: Tracer, weight: Any) -> Any:
    with tracer.paused():
        if not weight.is_quantized:
            return weight
        levels = tracer.constant(weight.int_repr())
        if weight.qscheme() == torch.per_tensor_affine:
            kind, grid = "tensor", [weight.q_scale(), weight.q_zero_point()]
        else:
            parts = weight.q_per_channel_scales().float(), weight.q_per_channel_zero_points()
            kind, grid = "channel", [*map(tracer.constant, parts), weight.q_per_channel_axis()]
        operator = f"quantized_decomposed.dequantize_per_{kind}.default"
        return _add(tracer, operator, [levels, *grid, *_range(levels.dtype)], weight.dequantize(), levels)


def _rounded(tracer: Tracer, x: Any, real: Any) -> Traced:
    """`x` at the levels of PyTorch's own result."""
    with tracer.paused():
        integers = real.int_repr()
        grid = [real.q_scale(), real.q_zero_point(), *_range(integers.dtype)]
        levels = _add(tracer, "quantized_decomposed.quantize_per_tensor.default", [x, *grid], integers, x)
        y = _add(tracer, "quantized_decomposed.dequantize_per_tensor.default", [levels, *grid], real.dequantize(), x)
    y.quantized = real
    return y


def _range(dtype: Any) -> tuple[int, int, DataType]:
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max, element_type(dtype)


def _add(tracer: Tracer, operator: str, args: list[Any], value: Any, like: Any) -> Traced:
    """Record a call whose result has this value for the sample, and the shape of `like`."""
    y = tracer.new(operator.split(".")[1], value, tracer.entry(like).dims)
    node = tracer.recording.node(operator, [Ref(tracer.entry(x).name) if torch.is_tensor(x) else x for x in args], {})
    node.outputs = [y.entry.name]
    tracer.recording.nodes.append(node)
    return y


@handles_function(torch.Tensor.is_quantized.__get__)
def _is_quantized(_: Tracer, x: Any) -> Any:
    return True if isinstance(x, Traced) and x.quantized is not None else NotImplemented


@handles_function(torch.Tensor.dtype.__get__)
def _dtype(_: Tracer, x: Any) -> Any:
    return x.quantized.dtype if isinstance(x, Traced) and x.quantized is not None else NotImplemented


@handles(aten.fused_moving_avg_obs_fake_quant)
def _fake_quantize(tracer: Tracer, operator: Any, x: Any, observes: Any, rounds: Any, *rest: Any) -> Any:
    """The module that quantization-aware training inserts. It chooses its levels from the range that it has seen."""
    if tracer.item(observes):
        tracer.refuse(
            "an observer of quantization-aware training still adapts to each input",
            "call model.apply(torch.ao.quantization.disable_observer) first",
        )
    if not tracer.item(rounds):
        return tracer.call(aten.clone.default, [x], {})
    with tracer.paused():
        given = [
            tracer.data_of(tracer.entry(y)).clone() if torch.is_tensor(y) else y for y in (x, observes, rounds, *rest)
        ]
        operator(*given)
        scale, zero_point, _, lowest, highest, axis, *flags = given[5:]
        if flags and flags[0]:
            return tracer.call(
                aten.fake_quantize_per_channel_affine.default, [x, scale, zero_point, axis, lowest, highest], {}
            )
        grid = [scale.item(), zero_point.item(), lowest, highest]
    return tracer.call(aten.fake_quantize_per_tensor_affine.default, [x, *grid], {})
