"""Reading shapes, and rearranging elements without changing them."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ir.weights import weight_of
from converter.ops.indices import require_not_negative
from converter.ops.padding import fixed
from converter.ops.tensors import arange, transposed

from ..files.protobuf import Shape
from . import tensor_utils
from .table import rule
from .tensor_utils import (
    constant,
    constants,
    here,
    int64,
    product,
    require_at_most,
    sizes,
    stack,
)
from .windows import Layout


@rule("Identity", "RefIdentity", "ReadVariableOp", "StopGradient", "Snapshot", "GuaranteeConst", "DeepCopy",
      "DebugGradientIdentity")  # fmt: skip
def identity(b: Builder, x: Value) -> Value:
    return x


@rule("PreventGradient")
def prevent_gradient(b: Builder, x: Value, *, message: str = "") -> Value:
    return x


@rule("PlaceholderWithDefault")
def default_value(b: Builder, x: Value, *, shape: Shape) -> Value:
    return x


@rule("Print")
def print_(b: Builder, x: Value, *_: Value, message: str = "", first_n: int = -1, summarize: int = 3) -> Value:
    return x


@rule("Shape", "VariableShape")
def shape_of(b: Builder, x: Value, *, out_type: DataType = DataType.INT32) -> Value:
    return b.cast(b.Shape(x), out_type)


@rule("ShapeN")
def shapes_of(b: Builder, *inputs: Value, out_type: DataType = DataType.INT32) -> list[Value]:
    return [shape_of(b, x, out_type=out_type) for x in inputs]


@rule("Size")
def size_of(b: Builder, x: Value, *, out_type: DataType = DataType.INT32) -> Value:
    return b.cast(b.Size(x), out_type)


@rule("Rank")
def rank_of(b: Builder, x: Value) -> Value:
    return b.const(b.rank(x), DataType.INT32)


@rule("Reshape")
def reshape(b: Builder, x: Value, shape: Value) -> Value:
    if shape.const_value is None and (b.rank(shape) != 1 or not isinstance(b.dims(shape)[0], int)):
        return b.Reshape(x, b.Reshape(int64(b, shape), [-1]), allowzero=1)
    wanted = sizes(b, shape)
    # Keras reshapes four vectors for each batch normalization. Reshape the weight itself, so it keeps its name.
    vector, target = weight_of(x), fixed(wanted)
    if x.name and vector and target and vector.dims == (max(target),):
        return b.const(vector.reshaped(target), name=x.name)
    unknown = [axis for axis, size in enumerate(wanted) if not isinstance(size, int) or size <= 0]
    dims = b.dims(x) if x.shape is not None else ()
    # If every dynamic size stays on its axis, write it as 0 (copy from the input), so the shape is a constant.
    if unknown and all(axis < len(dims) and wanted[axis] == b.dim(x, axis) != 0 for axis in unknown):
        return b.Reshape(x, [0 if axis in unknown else size for axis, size in enumerate(wanted)])
    return b.Reshape(x, int64(b, shape), allowzero=1) if target is None else tensor_utils.reshape(b, x, target)


@rule("ExpandDims")
def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    return b.Unsqueeze(x, [constant(b, axis, "axis")])


@rule("Squeeze")
def squeeze(b: Builder, x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return b.Squeeze(x, sorted({axis % b.rank(x) for axis in squeeze_dims}) or None)


@rule("Transpose", "ConjugateTranspose")
def transpose(b: Builder, x: Value, order: Value) -> Value:
    return transposed(b, x, [tensor_utils.axis_of(b, x, axis) for axis in constants(b, order, "perm")])


@rule("ConcatV2")
def concat(b: Builder, *inputs: Value) -> Value:
    *parts, axis = inputs
    return b.Concat(*parts, axis=constant(b, axis, "axis"))


@rule("Concat")
def concat_axis_first(b: Builder, axis: Value, *parts: Value) -> Value:
    return concat(b, *parts, axis)


@rule("Pack")
def pack(b: Builder, *parts: Value, axis: int = 0) -> Value:
    return stack(b, parts, axis)


@rule("Tile")
def tile(b: Builder, x: Value, multiples: Value) -> Value:
    return b.Tile(x, int64(b, multiples)) if b.rank(x) else x


@rule("BroadcastTo")
def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    wanted = sizes(b, shape)
    for size, target in zip(reversed(b.shape(x)), reversed(wanted), strict=False):
        if size != target and size != 1:  # Expand would keep the larger size, even where the target is 1
            fits = b.Or(b.Equal(b.const([size]), b.const([target])), b.Equal(b.const([size]), 1))
            b.require(fits, f"a shape that the tensor can broadcast to{here(b)}")
    return b.assume_shape(b.Expand(x, int64(b, shape)), wanted)


@rule("BroadcastArgs")
def broadcast_shapes(b: Builder, first: Value, second: Value) -> Value:
    given = [sizes(b, first), sizes(b, second)]
    rank = max(map(len, given))

    def joined(left: Int, right: Int) -> Int:
        if left == right or 1 in (left, right):
            return right if left == 1 else left
        return b.size(b.Where(b.Equal(b.const([left]), 1), b.const([right]), b.const([left])))

    return b.const(list(map(joined, *([1] * (rank - len(dims)) + dims for dims in given))), b.dtype(first))


def _amounts(b: Builder, paddings: Value) -> tuple[list[Int], list[Int]]:
    pairs = sizes(b, paddings)
    require_not_negative(b, b.const(pairs), f"no negative padding or cropping{here(b)}")
    return pairs[::2], pairs[1::2]


@rule("Pad", "PadV2")
def pad(b: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    before, after = _amounts(b, paddings)
    return b.Pad(x, before + after, fill) if any(amount != 0 for amount in before + after) else x


@rule("MirrorPad")
def mirror_pad(b: Builder, x: Value, paddings: Value, *, mode: str) -> Value:
    before, after = _amounts(b, paddings)
    for amount, size in zip(before + after, b.shape(x) * 2, strict=True):
        if amount != 0:
            require_at_most(b, amount + (mode == "REFLECT"), size, f"a padding that fits inside the tensor{here(b)}")
    if mode == "REFLECT":
        return b.Pad(x, before + after, mode="reflect")
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        if first != 0 or last != 0:  # SYMMETRIC repeats the edge
            size = b.dim(x, axis)
            index = b.Sub(arange(b, size + first + last), b.const(first))
            index = b.Min(b.Max(index, b.Sub(-1, index)), b.Sub(b.const(2 * size - 1), index))
            x = b.Gather(x, index, axis=axis)
    return x


@rule("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    layout = Layout(data_format)
    batch, _, height, width = b.shape(x := layout.enter(b, x))
    y = b.DepthToSpace(x, blocksize=block_size)
    return layout.leave(b, b.assume_shape(y, [batch, None, height * block_size, width * block_size]))


@rule("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    layout = Layout(data_format)
    return layout.leave(b, b.SpaceToDepth(layout.enter(b, x), blocksize=block_size))


@rule("SpaceToBatchND")
def space_to_batch(b: Builder, x: Value, block_shape: Value, paddings: Value) -> Value:
    blocks, (before, after) = sizes(b, block_shape), _amounts(b, paddings)
    count, untouched = len(blocks), [0] * (b.rank(x) - 1 - len(blocks))
    batch, *dims = b.shape(x := b.Pad(x, [0, *before, *untouched, 0, *after, *untouched]))
    grid, rest = [size // block for size, block in zip(dims, blocks, strict=False)], dims[count:]
    x = tensor_utils.reshape(b, x, [batch, *(size for pair in zip(grid, blocks, strict=True) for size in pair), *rest])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, b.rank(x))]
    return tensor_utils.reshape(b, b.Transpose(x, perm=order), [batch * product(blocks), *grid, *rest])


@rule("BatchToSpaceND")
def batch_to_space(b: Builder, x: Value, block_shape: Value, crops: Value) -> Value:
    blocks, (before, after) = sizes(b, block_shape), _amounts(b, crops)
    count, (batch, *dims) = len(blocks), b.shape(x)
    batch //= product(blocks)
    x = tensor_utils.reshape(b, x, [*blocks, batch, *dims])
    interleaved = [axis for index in range(count) for axis in (count + 1 + index, index)]
    x = b.Transpose(x, perm=[count, *interleaved, *range(2 * count + 1, b.rank(x))])
    full = [size * block for size, block in zip(dims, blocks, strict=False)]
    ends = [size - crop for size, crop in zip(full, after, strict=True)]
    return b.Slice(tensor_utils.reshape(b, x, [batch, *full, *dims[count:]]), before, ends, list(range(1, count + 1)))


@rule("SpaceToBatch")
def square_space_to_batch(b: Builder, x: Value, paddings: Value, *, block_size: int) -> Value:
    return space_to_batch(b, x, b.const([block_size] * 2), paddings)


@rule("BatchToSpace")
def square_batch_to_space(b: Builder, x: Value, crops: Value, *, block_size: int) -> Value:
    return batch_to_space(b, x, b.const([block_size] * 2), crops)
