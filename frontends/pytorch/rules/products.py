"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import functools
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ops.arithmetic import is_float
from converter.ops.complex import Complex, Tensor, map_parts, real_part
from converter.ops.promotion import promote, result_type

from . import complex_numbers
from .elementwise import add, mul, sub
from .numeric import or_complex
from .reductions import sum_
from .table import rule


@rule("aten.matmul", "aten.linalg_matmul", "aten.mm.default", "aten.bmm.default", "aten.mv", "aten.dot")
@or_complex(lambda b, x, other: complex_numbers.product(b, x, other, b.MatMul))
def matmul(b: Builder, x: Value, other: Value) -> Value:
    dtype = result_type(b, x, other)
    inner = DataType.INT32 if dtype.is_integer() and dtype.bitwidth < 32 else dtype
    return b.cast(b.MatMul(b.cast(x, inner), b.cast(other, inner)), dtype)


@rule("aten.vdot")
def vdot(b: Builder, x: Tensor, other: Tensor) -> Any:
    return matmul(b, complex_numbers.conjugate(b, x), other)


@rule("aten.linalg_vecdot")
def vecdot(b: Builder, x: Tensor, y: Tensor, dim: int = -1) -> Any:
    return sum_(b, mul(b, complex_numbers.conjugate(b, x), y), dim)


@rule("aten.outer", "aten.ger")
def outer(b: Builder, x: Tensor, vec2: Tensor) -> Any:
    return mul(b, map_parts(lambda part: b.Unsqueeze(part, [1]), x), vec2)


@rule("aten.linalg_multi_dot", "aten.chain_matmul")
def multi_dot(b: Builder, tensors: Sequence[Tensor]) -> Tensor:
    product = tensors[0]
    for factor in tensors[1:]:
        product = matmul(b, product, factor)
    return product


def _blend(b: Builder, x: Tensor, product: Tensor, beta: Any, alpha: Any) -> Any:
    """`beta * x + alpha * product`. If `beta` is zero, `x` is ignored, even if it holds NaN."""
    if isinstance(product, Value) and not is_float(b, product):
        alpha = b.const(alpha, b.dtype(product))
    product = product if alpha == 1 else mul(b, product, alpha)
    return product if beta == 0 else add(b, product, x, beta)


@rule("aten.addmm.default")
def addmm(b: Builder, x: Value, mat1: Value, mat2: Value, beta: Any = 1, alpha: Any = 1) -> Any:
    if beta == 1 and alpha == 1 and isinstance(mat1, Value) and is_float(b, mat1):
        return b.Gemm(mat1, mat2, x)
    return add_product(b, x, mat1, mat2, beta, alpha)


@rule("aten.baddbmm.default", "aten.addmv")
def add_product(b: Builder, x: Value, left: Value, right: Value, beta: Any = 1, alpha: Any = 1) -> Any:
    return _blend(b, x, matmul(b, left, right), beta, alpha)


@rule("aten.addbmm")
def addbmm(b: Builder, x: Value, batch1: Value, batch2: Value, beta: Any = 1, alpha: Any = 1) -> Any:
    return _blend(b, x, sum_(b, matmul(b, batch1, batch2), 0, dtype=b.dtype(real_part(x))), beta, alpha)


@rule("aten.addr")
def addr(b: Builder, x: Value, vec1: Value, vec2: Value, beta: Any = 1, alpha: Any = 1) -> Any:
    return _blend(b, x, outer(b, vec1, vec2), beta, alpha)


@rule("aten.tensordot")
def tensordot(b: Builder, x: Tensor, other: Tensor, dims_self: Sequence[int], dims_other: Sequence[int]) -> Tensor:
    left = list(range(b.rank(real_part(x))))
    right = [len(left) + axis for axis in range(b.rank(real_part(other)))]
    for mine, theirs in zip(dims_self, dims_other, strict=True):
        right[theirs] = left[mine]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return _contract_parts(b, [x, other], [left, right], kept)


@rule("aten.bilinear")
def bilinear(b: Builder, input1: Value, input2: Value, weight: Value, bias: Value | None = None) -> Any:
    product = einsum(b, "...i,oij,...j->...o", [input1, weight, input2])
    return product if bias is None else add(b, product, bias)


@rule("aten.einsum")
def einsum(b: Builder, equation: str, tensors: Sequence[Tensor], path: Sequence[int] | None = None) -> Tensor:
    """`path` only sets the order of the contractions, so it is ignored."""
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = [_labels(term, b.rank(real_part(x))) for term, x in zip(left.split(","), tensors, strict=True)]
    counts = Counter(label for term in terms for label in term)
    hidden = sum(label < 0 for label in counts)
    if arrow:
        kept = _labels(right, len(right.replace("...", "")) + hidden)
    else:
        kept = sorted(label for label, times in counts.items() if label < 0 or times == 1)
    return _contract_parts(b, list(tensors), terms, kept)


def _labels(term: str, rank: int) -> list[int]:
    """A number for each axis: its letter's code, or under an ellipsis its position from the end (-1, -2, ...)."""
    before, ellipsis, after = term.partition("...")
    hidden = range(len(before) + len(after) - rank, 0) if ellipsis else ()
    return [*map(ord, before), *hidden, *map(ord, after)]


def _contract_parts(b: Builder, tensors: list[Any], terms: Sequence[Sequence[int]], kept: Sequence[int]) -> Tensor:
    for index, x in enumerate(tensors):
        if isinstance(x, Complex):
            real, imag = (
                _contract_parts(b, [*tensors[:index], part, *tensors[index + 1 :]], terms, kept)
                for part in (x.real, x.imag)
            )
            if isinstance(real, Complex) and isinstance(imag, Complex):
                return Complex(b.Sub(real.real, imag.imag), b.Add(real.imag, imag.real))
            return Complex(real_part(real), real_part(imag))
    return _contract(b, tensors, terms, kept)


def _contract(b: Builder, tensors: Sequence[Value], terms: Sequence[Sequence[int]], kept: Sequence[int]) -> Value:
    """An Einsum in its plainest form: lower case, no ellipsis, and no axis that broadcasts."""
    sizes: dict[int, Any] = {}
    for x, term in zip(tensors, terms, strict=True):
        sizes |= {label: size for label, size in zip(term, b.dims(x), strict=True) if sizes.get(label, 1) == 1}
    if len(sizes) > len(string.ascii_lowercase):
        raise Refusal("it has more than 26 distinct axes, which ONNX's Einsum cannot name")
    letters = dict(zip(sizes, string.ascii_lowercase, strict=False))
    operands, spelled, factors = [], [], []
    for x, term in zip(promote(b, *tensors), terms, strict=True):
        ones = [axis for axis, label in enumerate(term) if b.dims(x)[axis] == 1 != sizes[label]]
        x = b.Squeeze(x, ones) if ones else x
        if b.rank(x) == 0:
            factors.append(x)
        else:
            operands.append(x)
            spelled.append("".join(letters[label] for axis, label in enumerate(term) if axis not in ones))
    if operands:
        product = b.Einsum(*operands, equation=f"{','.join(spelled)}->{''.join(letters[label] for label in kept)}")
        factors.append(b.assume_shape(product, [sizes[label] for label in kept]))
    return functools.reduce(b.Mul, factors)


@rule("aten.linalg_cross")
def linalg_cross(b: Builder, x: Tensor, other: Tensor, dim: int = -1) -> Any:
    def turned(tensor: Tensor, order: list[int]) -> Tensor:
        return map_parts(lambda part: b.Gather(part, order, axis=dim), tensor)

    ahead, behind = [1, 2, 0], [2, 0, 1]
    return sub(b, mul(b, turned(x, ahead), turned(other, behind)), mul(b, turned(x, behind), turned(other, ahead)))


@rule("aten.cross")
def cross(b: Builder, x: Tensor, other: Tensor, dim: int | None = None) -> Any:
    if dim is None:
        dims = b.dims(real_part(x))
        dim = dims.index(3)
        if not all(isinstance(size, int) for size in dims[:dim]):
            raise Refusal("it takes the first axis of size 3, which may be a dynamic one", "pass dim to torch.cross")
    return linalg_cross(b, x, other, dim)
