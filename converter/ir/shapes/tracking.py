"""Tracks the contents of small integer tensors, so that a shape computed in the graph is known at its use."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir import symbols
from converter.ir.nodes import dims_of, setting, static_dims
from converter.ir.symbols import Dim
from converter.ir.weights import weight_of

# A string element is a symbolic size, so it is never negative. `None` is an unknown integer.
Contents = tuple[Dim | None, ...]

_KEY = "convert.contents"
_LONGEST = 32
_INTEGERS = (ir.DataType.INT64, ir.DataType.INT32)


def contents(value: ir.Value | None) -> Contents | None:
    """The elements of a short integer vector or scalar, as far as they are known."""
    if value is None or value.dtype not in _INTEGERS:
        return None
    dims = static_dims(value)
    if dims is None or len(dims) > 1 or (length := dims[0] if dims else 1) > _LONGEST:
        return None
    if (weight := weight_of(value)) is not None:
        return tuple(weight.numpy().reshape(-1).tolist())
    return value.meta.get(_KEY) or (None,) * length


def track(node: ir.Node) -> None:
    output = node.outputs[0] if node.outputs else None
    if output is None or output.dtype not in _INTEGERS:
        return
    output.meta.pop(_KEY, None)
    blank = contents(output)
    found = _computed(node) if blank and node.domain == "" else None
    if found is not None and blank is not None and len(found) == len(blank):
        wraps = output.dtype == ir.DataType.INT32
        limit = 2**31 if wraps else 2**63
        output.meta[_KEY] = tuple(None if isinstance(x, int) and not -limit <= x < limit else x for x in found)


def _computed(node: ir.Node) -> Contents | None:
    if node.op_type in ("Shape", "Size"):
        dims = dims_of(node.inputs[0])
        if dims is None or node.op_type == "Size":
            return None if dims is None else (symbols.product(dims),)
        return dims[setting(node, "start", 0) : setting(node, "end", len(dims))]
    first = contents(node.inputs[0]) if node.inputs else None
    if first is None:
        return None
    if node.op_type in ("Identity", "Cast", "Squeeze", "Unsqueeze", "Reshape"):
        return first
    if node.op_type == "Slice":
        bounds = [setting(node, "starts"), setting(node, "ends"), setting(node, "steps", [1])]
        plain = all(bound and len(bound) == 1 for bound in bounds) and bounds[2][0] > 0
        return first[slice(*(bound[0] for bound in bounds))] if plain else None
    if node.op_type == "ReduceProd" and not setting(node, "noop_with_empty_axes"):
        sizes = [x for x in first if x is not None and symbols.never_negative(x)]
        return (symbols.product(sizes),) if len(sizes) == len(first) else None
    parts = [part for part in map(contents, node.inputs) if part is not None]
    if len(parts) != len(node.inputs):
        return None
    if node.op_type == "Concat":
        return tuple(x for part in parts for x in part)
    if node.op_type == "Gather":
        return tuple(first[i] if isinstance(i, int) and -len(first) <= i < len(first) else None for i in parts[1])
    if node.op_type in ("Add", "Sub", "Mul", "Div") and all(parts):
        length = max(map(len, parts))
        left, right = (part * length if len(part) == 1 else part for part in parts)
        return tuple(_arithmetic(node.op_type, *pair) for pair in zip(left, right, strict=False))
    return None


def _arithmetic(op_type: str, left: Dim | None, right: Dim | None) -> Dim | None:
    if left is None or right is None:
        return None
    both_sizes = all(isinstance(x, str) or x >= 0 for x in (left, right))
    if op_type == "Div":  # Div rounds towards zero, so it equals floor division only if nothing is negative
        return symbols.floor_divide(left, right) if both_sizes and right != 0 else None
    if op_type == "Mul":
        result = symbols.multiply(left, right)
    else:
        result = symbols.add(left, right) if op_type == "Add" else symbols.subtract(left, right)
    if isinstance(result, int) or (both_sizes and op_type != "Sub"):
        return result
    # A too-long expression became an unknown, whose sign is not known.
    overlong = bool(symbols.UNKNOWN.fullmatch(result))
    return result if symbols.never_negative(result) and not overlong else None
