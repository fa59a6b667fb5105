"""Output shapes that ONNX's own inference leaves unknown, or gets wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir import symbols
from converter.ir.nodes import dims_of, input_at, setting
from converter.ir.shapes.tracking import Contents, contents
from converter.ir.symbols import Dim

Dims = Sequence[Dim]
Partial = Sequence[Dim | None]
# A rule takes a node and the shape of its first input. It returns `None` to keep ONNX's result.
ShapeRule = Callable[[ir.Node, Dims], Partial | None]

RULES: dict[str, ShapeRule] = {}
_TO_THE_END = 2**31 - 1


def _rule(*op_types: str) -> Callable[[ShapeRule], ShapeRule]:
    def register(function: ShapeRule) -> ShapeRule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def _given(node: ir.Node, name: str, position: int) -> Contents | None:
    """Integers that are an attribute in old opsets and an input in new ones."""
    return tuple(node.attributes[name].value) if name in node.attributes else contents(input_at(node, position))


def broadcast(*shapes: Partial) -> list[Dim | None]:
    result: list[Dim | None] = []
    for back in range(max(map(len, shapes)), 0, -1):
        sizes = {shape[-back] for shape in shapes if len(shape) >= back} - {1}
        fixed = [size for size in sizes if isinstance(size, int)]
        if fixed or len(sizes) <= 1:
            result.append(fixed[0] if fixed else next(iter(sizes), 1))
        else:  # either may be 1 at run time
            result.append(None if None in sizes else symbols.opaque("broadcast", *sorted(map(str, sizes))))
    return result


@_rule("Add", "Sub", "Mul", "Div", "Pow", "Mod", "And", "Or", "Xor", "Equal", "Less", "Greater", "LessOrEqual",
       "GreaterOrEqual", "Where", "Min", "Max", "Sum", "Mean", "BitShift", "BitwiseAnd", "BitwiseOr",
       "BitwiseXor")  # fmt: skip
def _elementwise(node: ir.Node, _: Dims) -> Partial | None:
    shapes = [dims for dims in map(dims_of, node.inputs) if dims is not None]
    return broadcast(*shapes) if len(shapes) == len(node.inputs) and "broadcast" not in node.attributes else None


@_rule("Expand")
def _expand(node: ir.Node, x: Dims) -> Partial | None:
    target = contents(node.inputs[1])
    return None if target is None else broadcast(x, target)


@_rule("ConstantOfShape")
def _constant_of_shape(node: ir.Node, _: Dims) -> Partial | None:
    return contents(node.inputs[0])


def reshaped(node: ir.Node, x: Dims | None) -> Partial | None:
    target = _given(node, "shape", 1)
    if target is None:
        return None
    copies = not setting(node, "allowzero", 0)
    dims = [(x[axis] if x and axis < len(x) else None) if copies and size == 0 else size
            for axis, size in enumerate(target)]  # fmt: skip
    known = [size for size in dims if size is not None and size != -1]
    if x is None or len(known) < len(dims) - 1:
        return [None if size == -1 else size for size in dims]
    total, rest = symbols.product(x), symbols.product(known)
    if isinstance(total, int) and isinstance(rest, int) and len(known) == len(dims) and total != rest:
        raise Refusal(f"a tensor of shape {list(x)} cannot be reshaped to {dims}")
    missing = None if rest == 0 else symbols.floor_divide(total, rest)
    return [missing if size in (None, -1) else size for size in dims]


RULES["Reshape"] = reshaped


@_rule("Flatten")
def _flatten(node: ir.Node, x: Dims) -> Partial:
    axis = setting(node, "axis")
    return [symbols.product(x[:axis]), symbols.product(x[axis:])]


@_rule("Concat")
def _concat(node: ir.Node, x: Dims) -> Partial | None:
    shapes = [dims for dims in map(dims_of, node.inputs) if dims is not None]
    if len(shapes) != len(node.inputs):
        return None
    along = setting(node, "axis", 1) % len(x)
    return [
        symbols.add(*sizes)
        if axis == along
        else min(sizes, key=lambda size: (isinstance(size, str), symbols.is_ours(size)))
        for axis, sizes in enumerate(zip(*shapes, strict=True))
    ]


@_rule("Tile")
def _tile(node: ir.Node, x: Dims) -> Partial | None:
    repeats = contents(node.inputs[1])
    if repeats is None or len(repeats) != len(x):
        return None
    return [None if times is None else symbols.multiply(size, times) for size, times in zip(x, repeats, strict=True)]


@_rule("Range")
def _range(node: ir.Node, _: Dims) -> Partial | None:
    start, limit, step = ((contents(value) or (None,))[0] for value in node.inputs)
    if start is None or limit is None or step != 1:
        return None
    length = symbols.subtract(limit, start)
    proven = (start == 0 and isinstance(limit, str)) or symbols.never_negative(length)
    return [length] if proven else None


@_rule("Slice")
def _slice(node: ir.Node, x: Dims) -> Partial | None:
    starts, ends = _given(node, "starts", 1), _given(node, "ends", 2)
    axes = setting(node, "axes", list(range(len(starts))) if starts is not None else None)
    if starts is None or ends is None or axes is None:
        return [None] * len(x)
    steps = (1,) * len(axes) if input_at(node, 4) is None else contents(node.inputs[4]) or (None,) * len(axes)
    dims: list[Dim | None] = list(x)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        dims[axis] = None if start is None or end is None or step is None else _sliced(x[axis], start, end, step)
    return dims


def slice_range(size: int, start: int, end: int, step: int) -> range:
    """The positions that ONNX's Slice selects. Unlike Python, it clamps the start to 0 if the step is negative."""
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def _sliced(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim | None:
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        # With a negative step and a huge end, onnxruntime slices to the start, but the specification gives no elements.
        return None if step < 0 and end >= _TO_THE_END else len(slice_range(size, start, end, step))
    if isinstance(end, int) and end >= _TO_THE_END and step == 1:
        end = size
    if start == 0 and end == size and step == 1:
        return size
    if step == 1 and all(
        map(symbols.never_negative, (start, symbols.subtract(end, start), symbols.subtract(size, end)))
    ):
        return symbols.subtract(end, start)
    return symbols.opaque("slice", size, start, end, step)


@_rule("Pad")
def _pad(node: ir.Node, x: Dims) -> Partial | None:
    pads, axes = _given(node, "pads", 1), setting(node, "axes", list(range(len(x))))
    if pads is None or axes is None:
        return None
    dims: list[Dim | None] = list(x)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        dims[axis] = None if before is None or after is None else symbols.add(x[axis], before, after)
    return dims


@_rule("Resize")
def _resize(node: ir.Node, x: Dims) -> Partial | None:
    axes = setting(node, "axes", list(range(len(x))))
    sizes, scales = contents(input_at(node, 3)), setting(node, "scales", [])
    dims: list[Dim | None] = list(x)
    if sizes and setting(node, "keep_aspect_ratio_policy", "stretch") == "stretch":
        for axis, size in zip(axes, sizes, strict=True):
            dims[axis] = size
    elif scales and setting(node, "coordinate_transformation_mode", "") != "tf_crop_and_resize":
        # Runtimes round `size * scale` differently, so state a size only if the rounding cannot matter.
        for axis, scale in zip(axes, scales, strict=True):
            if float(scale).is_integer():
                dims[axis] = symbols.multiply(x[axis], int(scale))
            elif isinstance(size := x[axis], int) and 1e-3 < (size * scale) % 1 < 1 - 1e-3:
                dims[axis] = int(size * scale)
            else:
                dims[axis] = int(size * scale) if isinstance(size, int) and (size * scale).is_integer() else None
    else:
        return None
    return dims


def _windows(node: ir.Node, spatial: Dims, kernel: Sequence[int]) -> Partial:
    rank = len(spatial)
    pads, strides = setting(node, "pads", [0] * 2 * rank), setting(node, "strides", [1] * rank)
    dilations, same = setting(node, "dilations", [1] * rank), setting(node, "auto_pad", "NOTSET").startswith("SAME")
    counts: list[Dim | None] = []
    for axis, (size, stride) in enumerate(zip(spatial, strides, strict=True)):
        reach = dilations[axis] * (kernel[axis] - 1) + 1
        room = symbols.add(size, -1 if same else pads[axis] + pads[axis + rank] - reach)
        if same and dilations[axis] > 1 and node.op_type != "Conv":
            counts.append(None)  # onnxruntime pads for the kernel without its dilation
        elif isinstance(room, int) and room < 0 and not setting(node, "ceil_mode", 0):
            counts.append(None)  # runtimes differ on a window that is larger than its input
        elif same or not setting(node, "ceil_mode", 0):
            counts.append(symbols.floor_divide(symbols.add(room, stride), stride))
        elif isinstance(room, int) and isinstance(size, int):
            count = -(-room // stride) + 1
            counts.append(count - ((count - 1) * stride >= size + pads[axis]))
        else:
            counts.append(symbols.opaque("ceil_windows", size, reach, stride, pads[axis], pads[axis + rank]))
    return counts


@_rule("MaxPool", "AveragePool", "LpPool")
def _pool(node: ir.Node, x: Dims) -> Partial:
    return [*x[:2], *_windows(node, x[2:], setting(node, "kernel_shape"))]


@_rule("Conv", "ConvTranspose")
def _convolution(node: ir.Node, x: Dims) -> Partial | None:
    filters = [size for size in dims_of(node.inputs[1]) or () if isinstance(size, int)]
    if len(filters) != len(x):
        return None
    group, forward = setting(node, "group"), node.op_type == "Conv"
    taken, made = (filters[1] * group, filters[0]) if forward else (filters[0], filters[1] * group)
    if (isinstance(x[1], int) and x[1] != taken) or filters[0] % group:
        raise Refusal(f"its input has {x[1]} channels, and a filter of shape {filters} in {group} groups takes {taken}")
    bias = dims_of(input_at(node, 2))
    if bias is not None and bias != (made,) and all(isinstance(size, int) for size in bias):
        raise Refusal(f"it makes {made} channels, and its bias has the shape {list(bias)}")
    return [x[0], made, *_windows(node, x[2:], filters[2:])] if forward else None


@_rule("Gemm")
def _gemm(node: ir.Node, x: Dims) -> None:
    matrix = dims_of(node.inputs[1])
    if matrix is not None and len(x) == 2:
        given, taken = x[0 if setting(node, "transA") else 1], matrix[1 if setting(node, "transB") else 0]
        if isinstance(given, int) and isinstance(taken, int) and given != taken:
            raise Refusal(f"its input has {given} features, and its matrix takes {taken}")


@_rule("Einsum")
def _einsum(node: ir.Node, _: Dims) -> Partial | None:
    """ONNX's inference uses the first size of each letter, which is wrong if that size is a broadcast 1."""
    terms, arrow, result = setting(node, "equation").replace(" ", "").replace("...", ".").partition("->")
    shapes = [dims for dims in map(dims_of, node.inputs) if dims is not None]
    if len(shapes) != len(node.inputs):
        return None
    sizes: dict[str, list[Dims]] = {".": [()]}
    for term, dims in zip(terms.split(","), shapes, strict=True):
        at = 0
        for letter in term:
            width = len(dims) - len(term) + 1 if letter == "." else 1
            sizes.setdefault(letter, []).append(dims[at : at + width])
            at += width
    if not arrow:
        result = "." + "".join(sorted(letter for letter in sizes if letter.isalpha() and terms.count(letter) == 1))
    return [size for letter in result for size in broadcast(*sizes.get(letter, [[None]]))]


def attention(node: ir.Node) -> list[Partial | None]:
    """The shapes of all four outputs. ONNX's inference treats a symbolic size as 0 in its arithmetic."""
    q, k, v, past = (dims_of(input_at(node, index)) for index in (0, 1, 2, 4))
    if q is None or k is None or v is None or {len(q), len(k), len(v)} not in ({3}, {4}):
        return [None] * 4
    packed = len(q) == 3
    if packed:
        counts = [setting(node, f"{name}_num_heads") for name in ("q", "kv", "kv")]
        if not all(counts):
            return [None] * 4
        q, k, v = (_by_head(dims, heads) for dims, heads in zip((q, k, v), counts, strict=True))
    keys = k[2] if input_at(node, 4) is None else symbols.add(past[2], k[2]) if past and len(past) == 4 else None
    y = [q[0], q[2], symbols.multiply(q[1], v[3])] if packed else [*q[:3], v[3]]
    return [y, [*k[:2], keys, k[3]], [*v[:2], keys, v[3]], [*q[:3], keys]]


def _by_head(packed: Dims, heads: int) -> tuple[Dim, ...]:
    return packed[0], heads, packed[1], symbols.floor_divide(packed[2], heads)


@_rule("BatchNormalization", "InstanceNormalization")
def _normalisation(node: ir.Node, x: Dims) -> None:
    for parameter in map(dims_of, node.inputs[1:]):
        sizes = [x[1], parameter[0]] if parameter and len(x) > 1 else []
        if all(isinstance(size, int) for size in sizes) and len(set(sizes)) > 1:
            raise Refusal(f"its input has {sizes[0]} channels, and its parameters have {sizes[1]}")
