import math

import numpy as np
import pytest

from converter.ir.builder import Builder
from converter.ir.dtypes import from_numpy, named
from converter.opsets import convert_opset
from converter.targets.onnxruntime.kernels import cast_around_missing_kernels
from tests.support import assert_close, run_onnx
from tests.versions import needs

SIGNED = np.array([[-3, 0, 100], [7, -128, 2]])
HUGE = np.array([[-(2**60) - 1, 2**60 + 1], [3, 0]])
FINE = np.array([[[1 + 1e-12, -1e-300, 0.0], [800.0, -0.5, 2.0]]])
FLAGS = SIGNED > 0

CASES = {
    "bool Where": (FLAGS, lambda b, x: b.Where(x, b.Not(x), True), ~FLAGS),
    "bool Resize": (FLAGS, lambda b, x: b.Resize(x, None, [1.0, 2.0]), FLAGS.repeat(2, 1)),
    "int16 Max": (SIGNED.astype(np.int16), lambda b, x: b.Max(x, 1), np.maximum(SIGNED, 1).astype(np.int16)),
    "int16 ArgMin": (SIGNED.astype(np.int16), lambda b, x: b.ArgMin(x, keepdims=0), SIGNED.argmin(0)),
    "int8 Trilu": (SIGNED.astype(np.int8), lambda b, x: b.Trilu(x), np.triu(SIGNED).astype(np.int8)),
    "int8 Einsum wraps": (
        SIGNED.astype(np.int8),
        lambda b, x: b.Einsum(x, x, equation="ij,ij->i"),
        (SIGNED**2).sum(1).astype(np.int8),
    ),
    "uint64 Where": (HUGE.astype(np.uint64), lambda b, x: b.Where(True, x, 0), HUGE.astype(np.uint64)),
    "int64 Relu": (HUGE, lambda b, x: b.Relu(x), np.maximum(HUGE, 0)),
    "int64 Gemm": (HUGE, lambda b, x: b.Gemm(x, x, x, transA=1, alpha=2), 2 * HUGE.T @ HUGE + HUGE),
    "float16 scatter": (
        np.float16([1, 2]),
        lambda b, x: b.ScatterElements(x, [0, 0], x, reduction="add"),
        np.float16([4, 2]),
    ),
    "bool scatter": (
        np.array([False, True]),
        lambda b, x: b.ScatterND(x, [[0], [0]], x, reduction="max"),
        np.array([True, True]),
    ),
    "float64 NonZero": (FINE, lambda b, x: b.NonZero(x), np.array(FINE.nonzero())),
    "float64 Elu": (FINE, lambda b, x: b.Elu(x), np.where(FINE < 0, np.expm1(np.minimum(FINE, 0)), FINE)),
    "float64 Softplus": (FINE, lambda b, x: b.Softplus(x), np.logaddexp(FINE, 0)),
    "float64 Tan": (FINE, lambda b, x: b.Tan(x), np.tan(FINE)),
    "float64 GlobalMaxPool": (FINE, lambda b, x: b.GlobalMaxPool(x), FINE.max(2, keepdims=True)),
    "float64 InstanceNormalization": (
        FINE,
        lambda b, x: b.InstanceNormalization(x, [2, 2], [1, 1], epsilon=0.25),
        2 * (FINE - FINE.mean(2, keepdims=True)) / np.sqrt(FINE.var(2, keepdims=True) + 0.25) + 1,
    ),
    "bfloat16 rounds after each node": (
        np.array([256, 2], np.float32),
        lambda b, x: b.cast(b.Sub(b.Add(half := b.cast(x, named("bfloat16")), 1), half), x.dtype),
        np.array([0, 1], np.float32),
    ),
}


def model_of(build, array, opset=21):
    b = Builder(opset)
    model = b.finish({"y": build(b, b.input("x", from_numpy(array.dtype), array.shape))})
    convert_opset(model, opset)
    cast_around_missing_kernels(model)
    return model


@pytest.mark.parametrize("name", CASES)
def test_the_replacement_is_exact(name):
    array, build, want = CASES[name]
    assert_close(run_onnx(model_of(build, array), array)[0], want, 1e-14)


@needs("onnxruntime", "1.32", "opset 25")
def test_a_function_body_that_onnxruntime_no_longer_takes():
    x = np.array([-1, 2], np.float32)
    assert_close(run_onnx(model_of(lambda b, x: b.Swish(x), x, opset=25), x)[0], x / (1 + np.exp(-x)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_float64_is_not_narrowed_and_what_runs_is_left_alone(dtype):
    model = model_of(lambda b, x: b.Conv(x, np.ones((1, 2, 1), dtype)), FINE.astype(dtype))
    assert [node.op_type for node in model.graph] == ["Conv"]


FLOAT64_FUNCTIONS = {
    "Asin": math.asin, "Acos": math.acos, "Atan": math.atan, "Sinh": math.sinh, "Cosh": math.cosh,
    "Asinh": math.asinh, "Acosh": math.acosh, "Atanh": math.atanh, "Erf": math.erf,
}  # fmt: skip


@pytest.mark.parametrize("opset", [13, 22])
@pytest.mark.parametrize("op_type", FLOAT64_FUNCTIONS)
def test_float64_functions_keep_their_digits(op_type, opset):
    x = np.array([1, 1.0001, 2, 1e5] if op_type == "Acosh" else [-0.999, -0.3, 0, 1e-9, 0.005, 0.7])
    model = model_of(lambda b, x: b.node(op_type, [x])[0], x, opset)
    np.testing.assert_allclose(run_onnx(model, x)[0], list(map(FLOAT64_FUNCTIONS[op_type], x)), rtol=1e-12)


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize("x", [HUGE, FINE[0]], ids=["int64", "float64"])
def test_nearest_resize_of_64_bit_types(x, opset):
    model = model_of(lambda b, x: b.Resize(x, np.float32([]), [2.0, 3.0]), x, opset)
    np.testing.assert_array_equal(run_onnx(model, x)[0], x.repeat(2, 0).repeat(3, 1), strict=True)


def test_output_padding_of_a_stride_or_more():
    x, weight = np.float32([[[1, 2]]]), np.float32([[[1, 10]]])
    model = model_of(lambda b, x: b.ConvTranspose(x, weight, dilations=[3], output_padding=[2]), x)
    assert_close(run_onnx(model, x)[0], np.float32([[[1, 2, 0, 10, 20, 0, 0]]]))
