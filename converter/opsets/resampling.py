"""Resizing, regions of interest, and the Fourier transform."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting, static_dims
from converter.ir.weights import array_of
from converter.opsets.tables import Results, down, integers, rebuilt, up

_COORDINATES = "coordinate_transformation_mode"
_NO_REGION = np.empty(0, np.float32)


@up(9)("Upsample")
def with_scales_as_input(b: Builder, node: ir.Node, x: Value) -> Results:
    return rebuilt(b, node)


@up(10)("Upsample")
def upsample(b: Builder, node: ir.Node, x: Value, scales: Value) -> Results:
    return _resize(Builder.before(node, opset=11), node, x, scales, "floor")


@up(11)("Resize")
def with_coordinate_modes(b: Builder, node: ir.Node, x: Value, scales: Value) -> Results:
    """In opset 10, `nearest` rounds down on an axis that grows, and up on one that shrinks."""
    known = array_of(scales)
    if setting(node, "mode") != "nearest" or (known is not None and known.min() >= 1):
        return _resize(b, node, x, scales, "floor")
    smaller = _resize(b, node, x, b.Min(scales, 1), "ceil")
    return smaller if known is not None and known.max() <= 1 else _resize(b, node, smaller, b.Max(scales, 1), "floor")


def _resize(b: Builder, node: ir.Node, x: Value, scales: Value, rounding: str) -> Value:
    mode = setting(node, "mode").replace("bilinear", "linear")
    nearest_mode = rounding if mode == "nearest" else None
    return b.Resize(x, _NO_REGION, scales, mode=mode, nearest_mode=nearest_mode, **{_COORDINATES: "asymmetric"})


@up(13)("Resize")
def without_empty_inputs(b: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    if setting(node, _COORDINATES) == "tf_half_pixel_for_nn":
        # This mode's coordinates are half a step past those of half_pixel, so flooring them equals rounding those.
        if (setting(node, "mode"), setting(node, "nearest_mode")) != ("nearest", "floor"):
            raise Refusal(f"opset {b.opset} has no {_COORDINATES}='tf_half_pixel_for_nn'")
        node.attributes.add(ir.AttrString(_COORDINATES, "half_pixel"))
        node.attributes.add(ir.AttrString("nearest_mode", "round_prefer_ceil"))
    for index in range(1, len(inputs)):
        if static_dims(inputs[index]) == (0,):
            node.replace_input_with(index, None)
    return None


@down(19)("Resize")
def without_symmetric_mode(b: Builder, node: ir.Node, x: Value, *inputs: Value | None) -> Results:
    if setting(node, _COORDINATES) == "half_pixel_symmetric":
        scales = setting(node, "scales", [])
        if scales is None or not all(scale.is_integer() for scale in scales) or _keeps_aspect_ratio(node):
            raise Refusal(f"opset {b.opset} has no {_COORDINATES}='half_pixel_symmetric'")
        node.attributes.add(ir.AttrString(_COORDINATES, "half_pixel"))  # equal if no size is rounded
    return None


def _keeps_aspect_ratio(node: ir.Node) -> bool:
    return bool(setting(node, "keep_aspect_ratio_policy") != "stretch")


@down(18)("Resize")
def on_all_axes(
    b: Builder,
    node: ir.Node,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
) -> Results:
    if _keeps_aspect_ratio(node) and sizes is not None:
        raise Refusal(f"opset {b.opset} has no keep_aspect_ratio_policy")
    if "axes" not in node.attributes or setting(node, "antialias"):
        return None
    rank = b.rank(x)
    axes = np.array(setting(node, "axes")) % rank

    def spread(given: Value | None, others: Value | list[int], places: list[int]) -> Value | None:
        return None if given is None or static_dims(given) == (0,) else b.ScatterElements(others, places, given)

    places = axes.tolist()
    roi = spread(roi, [0] * rank + [1] * rank, places + (axes + rank).tolist())
    inputs = [x, roi, spread(scales, [1] * rank, places), sizes and spread(sizes, b.Shape(x), places)]
    return rebuilt(b, node, inputs, axes=None, antialias=None, keep_aspect_ratio_policy=None)


@up(16)("RoiAlign")
def with_unshifted_regions(b: Builder, node: ir.Node, *inputs: Value) -> Results:
    return rebuilt(b, node, coordinate_transformation_mode="output_half_pixel")


@down(16)("RoiAlign")
def without_shifted_regions(b: Builder, node: ir.Node, *inputs: Value) -> Results:
    # Shifting the regions is not enough: the old operator widens thin regions to one pixel.
    if setting(node, _COORDINATES) != "output_half_pixel":
        raise Refusal(f"opset {b.opset} has no {_COORDINATES}='half_pixel'")
    return rebuilt(b, node, coordinate_transformation_mode=None)


@up(20)("DFT")
def with_axis_as_input(b: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    return rebuilt(b, node, axis=setting(node, "axis"))


@down(20)("DFT")
def with_axis_as_attribute(
    b: Builder, node: ir.Node, x: Value, length: Value | None = None, axis: Value | None = None
) -> Results:
    return rebuilt(b, node, [x, length], axis=-2 if axis is None else integers(b, axis, "axis")[0])
