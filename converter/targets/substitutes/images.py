"""Substitutes for resizing, pooling and folding."""

from __future__ import annotations

import functools
import math

import numpy as np
import onnx
import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.ir.weights import Array
from converter.ops.padding import pad_spatial, reach
from converter.ops.tensors import along
from converter.opsets.tables import DOWN, Results, rebuilt
from converter.system import ort
from converter.targets.substitutes.table import substitute

_RESIZE_OPSET = 19


def resize_all_axes(b: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    """The form of opset 17, without `axes` or a kept aspect ratio."""
    results: Results = DOWN[18].rules["Resize"](b, node, *inputs)
    return results


def resize_by_taps(b: Builder, node: ir.Node, x: Value, *others: Value | None) -> Results:
    """With fixed sizes, each element of a resized axis is a fixed mix of a few of the original ones."""
    rank, old, new = b.rank(x), b.dims(x), b.dims(node.outputs[0])
    axes, scales = [axis % rank for axis in setting(node, "axes", range(rank))], setting(node, "scales", [])
    crops = setting(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    stretches = setting(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
    if scales is None or crops or not stretches or not b.dtype(x).is_floating_point():
        return None
    for position, axis in enumerate(axes):
        before, after, scale = old[axis], new[axis], scales[position] if scales else None
        if before == after and scale in (None, 1):
            continue
        if not isinstance(before, int) or not isinstance(after, int):
            return None
        mix = _mix(node, before, after, scale)
        sources = np.argsort(mix == 0, axis=1, kind="stable")[:, : np.count_nonzero(mix, axis=1).max()]
        shares = np.take_along_axis(mix, sources, axis=1).astype(b.dtype(x).numpy())
        taps = zip(sources.T, shares.T, strict=True)
        terms = [b.Mul(b.Gather(x, at, axis=axis), share.reshape(-1, *[1] * (rank - 1 - axis))) for at, share in taps]
        x = functools.reduce(b.Add, terms)
    return x


def _mix(node: ir.Node, before: int, after: int, scale: float | None) -> Array:
    """The matrix that the Resize applies to one axis. It is what onnxruntime makes of an identity matrix."""
    target = np.array([after, before]) if scale is None else np.array([scale, 1], np.float32)
    resize = onnx.helper.make_node("Resize", ["x", "", *([""] if scale is None else []), "target"], ["y"])
    resize.attribute.extend(ir.serde.serialize_attribute(a) for a in node.attributes.values() if a.name != "axes")
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = onnx.helper.make_graph([resize], "mix", [x], [y], [onnx.numpy_helper.from_array(target, "target")])
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", _RESIZE_OPSET)])
    session = ort.plain_session(model.SerializeToString(), threads=1)
    return np.asarray(session.run(None, {"x": np.eye(before, dtype=np.float32)})[0])


def pool_in_two_dimensions(b: Builder, node: ir.Node, x: Value) -> Results:
    """Pooling along one axis, as that of an image with one column."""
    if b.rank(x) != 3 or len(node.outputs) > 1:
        return None
    changed = {name: [*node.attributes[name].value, 1] for name in ("kernel_shape", "strides", "dilations")
               if name in node.attributes}  # fmt: skip
    if pads := setting(node, "pads"):
        changed["pads"] = [pads[0], 0, pads[1], 0]
    return b.Squeeze(rebuilt(b, node, [b.Unsqueeze(x, [3])], **changed)[0], [3])


def subsample_first(b: Builder, node: ir.Node, x: Value, *weights: Value | None) -> Value:
    """A convolution of single pixels with strides, as a pooling that skips pixels and a convolution without strides."""
    strides = setting(node, "strides")
    kept = b.AveragePool(x, kernel_shape=[1] * len(strides), strides=strides)
    return rebuilt(b, node, [kept, *weights], strides=None)[0]


@substitute("Col2Im")
def col2im(b: Builder, node: ir.Node, x: Value, image: Value, block: Value) -> Results:
    """A transposed convolution whose filters each have a single 1 adds the blocks up in their places."""
    kernel = b.array(block, "block_shape").tolist()
    rank, count = len(kernel), math.prod(kernel)
    if not b.dtype(x).is_floating_point():
        return None
    strides, dilations = (setting(node, name, [1] * rank) for name in ("strides", "dilations"))
    pads = setting(node, "pads", [0] * 2 * rank)
    sizes = [b.size(b.Gather(image, [axis], axis=0)) for axis in range(rank)]
    spare = [
        sizes[axis] + pads[axis] + pads[rank + axis] - reach(kernel[axis], dilations[axis]) for axis in range(rank)
    ]
    blocks = b.Reshape(x, [-1, count, *(size // stride + 1 for size, stride in zip(spare, strides, strict=True))])
    filters = np.eye(count, dtype=b.dtype(x).numpy()).reshape(count, 1, *kernel)
    summed = b.ConvTranspose(blocks, filters, kernel_shape=kernel, strides=strides, dilations=dilations)
    whole = pad_spatial(b, summed, [*[0] * rank, *(size % stride for size, stride in zip(spare, strides, strict=True))])
    ends = [size + pad for size, pad in zip(sizes, pads, strict=False)]
    cropped = b.Slice(whole, pads[:rank], ends, list(range(2, rank + 2)))
    return b.Reshape(cropped, [b.dim(x, 0), b.dim(x, 1) // count, *sizes])


@substitute("AffineGrid")
def _affine_grid(b: Builder, node: ir.Node, *inputs: Value) -> None:
    """There is none. ONNX's definition gives vectors to Range, which onnxruntime rejects once it has folded them."""


def batch_normalization(b: Builder, node: ir.Node, x: Value, *vectors: Value) -> Results:
    if len(node.outputs) > 1:
        return None
    scale, bias, mean, variance = (along(b, b.cast(vector, b.dtype(x)), 1, b.rank(x)) for vector in vectors)
    return b.Add(b.Mul(b.Sub(x, mean), b.Div(scale, b.Sqrt(b.Add(variance, setting(node, "epsilon"))))), bias)
