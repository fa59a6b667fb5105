"""Run-time checks stop the written model, whatever lies between lowering and the runtime."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from converter import Builder, Refusal, convert
from converter.formats.cir import write_cir
from converter.ir.program import MAIN, Program
from converter.system.ort import onnxruntime
from tests.support import operators, run_onnx

FLOAT = ir.DataType.FLOAT


@pytest.fixture
def converted(tmp_path):
    """Converts the model that `build(b, x)` makes, by way of a .cir file. Returns its path and its report."""

    def run(build, dims=("rows", "columns"), **options):
        b = Builder()
        model = b.finish({"y": build(b, b.input("x", FLOAT, dims))})
        with (tmp_path / "m.cir").open("wb") as file:
            write_cir(Program("pytorch", "source", {MAIN: model}), file, lambda *_: None)
        return tmp_path / "m.onnx", convert(tmp_path / "m.cir", tmp_path / "m.onnx", **options)

    return run


def ones(*shape):
    return np.ones(shape, np.float32)


def assert_stops(path, text, **inputs):
    """Also with the runtime's own rewrites on."""
    for run in (lambda: run_onnx(path, inputs), lambda: onnxruntime().InferenceSession(path).run(None, inputs)):
        with pytest.raises(Exception, match="check: ") as caught:
            run()
        assert f"check: {text}" in str(caught.value)


def doubled_if_even_and_positive(b, x):
    b.require(b.Equal(b.const(b.dim(x, 1) % 2), 0), "columns % 2 == 0")
    b.require(b.Greater(x, 0), "x > 0")
    return b.Mul(x, 2)


@pytest.mark.parametrize(
    "options", [{}, {"opset": 13}, {"opset": 23}, {"optimize": False}, {"precision": "fp16"}], ids=str
)
def test_each_check_stops_the_model_under_its_own_name(converted, options):
    path, report = converted(doubled_if_even_and_positive, **options)
    assert (report.checks, report.constraints) == (["columns % 2 == 0", "x > 0"], ["columns % 2 == 0"])
    assert [(y.name, y.shape) for y in report.outputs] == [("y", ["rows", "columns"])]
    for shape in ((3, 4), (0, 2), (1, 0)):
        np.testing.assert_array_equal(run_onnx(path, ones(*shape))[0], 2 * ones(*shape))
    assert_stops(path, "columns % 2 == 0", x=ones(3, 5))
    assert_stops(path, "x > 0", x=np.float32([[1, 2], [-3, 4]]))


def test_no_checks_leaves_them_out_and_says_so(converted):
    path, report = converted(doubled_if_even_and_positive, checks=False)
    assert operators(path) == ["Mul"]
    assert report.checks == ["columns % 2 == 0", "x > 0"]
    assert "--no-checks" in report.notes[-1]


def test_a_scalar_output_stays_a_scalar(converted):
    path, _ = converted(lambda b, x: b.ReduceSum(doubled_if_even_and_positive(b, x), keepdims=0))
    assert run_onnx(path, ones(3, 2))[0].tolist() == 12
    assert_stops(path, "x > 0", x=-ones(3, 2))


def test_proven_checks_go_and_equal_ones_merge(converted):
    def build(b, x):
        b.require(True, "always")
        b.require(b.Equal(b.Shape(x), b.Shape(b.Relu(x))), "found by the optimiser")
        b.require(b.Greater(x, 0), "x > 0")
        b.require(b.Greater(b.Identity(x), 0), "x > 0")
        return b.Neg(x)

    path, report = converted(build)
    assert report.checks == ["x > 0"]
    assert operators(path).count("Gather") == 1


def test_a_check_that_can_never_hold_is_refused():
    with pytest.raises(Refusal, match="requires 3 > 4, which is false"):
        Builder().require(False, "3 > 4")


@pytest.mark.parametrize("always", [False, True])
def test_a_check_in_a_branch_runs_only_with_that_branch(converted, always):
    def build(b, x):
        def large():
            b.require(not always and b.Less(x, 100), "x < 100")
            return [b.Neg(x)]

        return b.if_(b.Greater(b.ReduceMax(x, keepdims=0), 10), large, lambda: [b.Abs(x)])[0]

    path, _ = converted(build)
    np.testing.assert_array_equal(onnxruntime().InferenceSession(path).run(None, {"x": ones(1, 2)})[0], ones(1, 2))
    assert_stops(path, "x < 100", x=200 * ones(1, 2))


def test_a_check_in_a_loop_runs_at_each_step(converted):
    def build(b, x):
        def step(_, carried):
            b.require(b.Less(carried, 10), "carried < 10")
            return [True, b.Mul(carried, 2)]

        return b.loop(3, None, [x], step)[0]

    path, _ = converted(build)
    np.testing.assert_array_equal(run_onnx(path, ones(1, 2))[0], 8 * ones(1, 2))
    assert_stops(path, "carried < 10", x=3 * ones(1, 2))


def test_a_check_outlasts_a_change_of_layout(converted):
    def build(b, x):
        turned = b.Relu(b.Transpose(x, perm=[0, 2, 3, 1]))
        b.require(b.Less(turned, 5), "x < 5")
        return b.Transpose(turned, perm=[0, 3, 1, 2])

    assert_stops(converted(build, ("batch", 2, 3, 4))[0], "x < 5", x=9 * ones(1, 2, 3, 4))


def test_one_name_for_two_sizes_is_checked(converted):
    def build(b, x):
        other = b.input("other", FLOAT, ["rows"])
        return b.Concat(b.Shape(x), b.Shape(other), axis=0)

    path, report = converted(build)
    assert report.checks == ["x.shape[0] == other.shape[0] (all named rows)"]
    assert run_onnx(path, ones(4, 3), ones(4))[0].tolist() == [4, 3, 4]
    assert_stops(path, "x.shape[0] == other.shape[0]", x=ones(2, 3), other=ones(6))


def test_an_onnx_source_still_takes_two_sizes_under_one_name(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
        lengths (float[n] a, float[n] b) => (int64[2] y, float[n] z) {
            first = Shape(a)
            second = Shape(b)
            y = Concat<axis = 0>(first, second)
            z = Neg(b)
        }"""
    report = convert(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    assert report.checks == []
    assert [tensor.shape for tensor in (*report.inputs, *report.outputs)] == [["n"], ["n"], [2], ["n"]]
    assert run_onnx(tmp_path / "m.onnx", ones(2), ones(6))[0].tolist() == [2, 6]


def test_a_check_survives_converting_the_written_file_again(converted, tmp_path):
    path, _ = converted(doubled_if_even_and_positive)
    convert(path, tmp_path / "again.onnx", opset=17, verify=False)
    assert_stops(tmp_path / "again.onnx", "columns % 2 == 0", x=ones(3, 5))
