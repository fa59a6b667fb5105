"""`--target` from the user's side: layouts, refusals, reports, `inspect` and plugins."""

import dataclasses
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from converter import UnsupportedModelError, UsageError, VerificationError, convert, inspect
from converter.formats.cir import write_cir
from converter.formats.onnx_writer import to_proto
from converter.ir.builder import Builder
from converter.ir.program import MAIN, Program
from converter.options import TARGETS
from converter.targets import Engine, add_target, profile_named
from converter.targets.registry import targets_added_temporarily
from tests.converter.passes.support import graph, normal
from tests.support import command, command_json, operators

DENSE = "m = MatMul(x, w[32, 32]); y = Sum(m, x)"


def source(body=DENSE, inputs="float[N, 32] x", opset=21):
    proto = to_proto(graph(inputs, body, opset))
    for node in proto.graph.node:
        node.name = f"my_{node.op_type.lower()}"
    return proto


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture
def board():
    """Adds a profile for one test."""
    with targets_added_temporarily():
        yield lambda base, **changes: add_target(dataclasses.replace(profile_named(base), name="board", **changes))


def test_every_name_has_its_profile():
    assert [profile_named(name.upper()).name for name in TARGETS] == list(TARGETS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tensort"}, "did you mean 'tensorrt'"),
        ({"target": "web", "opset": 23}, "takes opsets 13 to 21"),
        ({"target": "web", "to": "ir"}, "--target does not go with --to ir"),
    ],
)
def test_wrong_use(options, message, out):
    with pytest.raises(UsageError, match=message):
        convert(source(), out, **options)


def test_a_profile_picks_the_opset_and_the_layout(board, out):
    board("web", engine=None)
    assert convert(source(opset=23), out, target="board").files == [str(out)]
    assert (onnx.load(out).opset_import[0].version, operators(out)) == (21, ["MatMul", "Add"])
    report = convert(source(opset=17), out, target="board", data="weights.bin")
    assert (report.opset, len(report.files)) == (17, 2)


def test_a_refusal_names_each_layer_and_writes_nothing(out):
    body = 'd = Det(x); y = Unique(d); y1 = Resize<mode="cubic">(x, , [1.0, 1.0, 2.0, 2.0])'
    with pytest.raises(UnsupportedModelError, match="3 nodes cannot run in TensorRT") as caught:
        convert(source(body, "float[1, 2, N, N] x"), out, target="tensorrt")
    hints = {problem.name: problem.hint for problem in caught.value.problems}
    assert list(hints) == ["my_det", "my_unique", "my_resize"]
    assert "--input-shape" in hints["my_resize"]
    assert not list(out.parent.iterdir())


def test_the_next_step_for_dynamic_sizes_works(out):
    with pytest.raises(UnsupportedModelError, match="--input-shape x=N,32"):
        convert(source(), out, target="qnn")
    assert not convert(source(), out, target="qnn", input_shapes={"x": (1, 32)}).target.on_cpu


def test_tensorrt_is_told_which_quantization_it_takes(out):
    with pytest.raises(UnsupportedModelError, match="--activations int8"):
        convert(source(), out, target="tensorrt", quantize="dynamic")


def test_the_report_lists_what_runs_on_the_cpu_and_that_nothing_ran_there(tmp_path, out):
    onnx.save(source("y = Log(x)"), tmp_path / "m.onnx")
    summary = command(tmp_path / "m.onnx", "-o", out, "--target", "coreml").stdout
    assert "not run in CoreML" in summary
    assert "Log at 'my_log': CoreML has no Log" in summary


@pytest.mark.parametrize(("target", "unchecked"), [("tensorrt", ["x is positive"]), ("onnxruntime", [])])
def test_checks_are_left_out_where_they_have_no_effect(target, unchecked, tmp_path, out):
    b = Builder()
    x = b.input("x", ir.DataType.FLOAT, ["N"])
    b.require(b.Greater(x, 0), "x is positive")
    with (tmp_path / "m.cir").open("wb") as file:
        write_cir(Program("pytorch", "pt2", {MAIN: b.finish({"y": b.Log(x)})}), file, lambda *_: None)
    report = convert(tmp_path / "m.cir", out, target=target)
    assert (report.checks, report.target.unchecked) == (["x is positive"], unchecked)
    assert (operators(out) == ["Log"]) == bool(unchecked)


def test_a_runtime_that_is_not_installed(board, out):
    board("tract", engine=Engine("Board", [sys.executable], "pip install board", module="no_such_module"))
    target = convert(source(), out, target="board").target
    assert (target.opened_in, target.verification.status) == (None, "skipped")
    assert "not run in Board" in target.verification.reason


def test_a_runtime_that_crashes_on_the_model_refuses_it_even_unverified(board, out):
    board("tract", engine=Engine("Board", [sys.executable, "-c", "import sys; sys.exit('no such kernel')"], ""))
    with pytest.raises(UnsupportedModelError, match="Board cannot load the converted model: no such kernel"):
        convert(source(), out, target="board", verify=False)
    assert not out.exists()


def test_a_fault_that_the_profile_does_not_know_fails_verification(board, tmp_path, out):
    pytest.importorskip("cv2", minversion="5")
    board("opencv", limits=())
    np.savez(tmp_path / "large.npz", x=normal(2, 32) * 100)
    with pytest.raises(VerificationError, match="in OpenCV") as caught:
        convert(source("a = Neg(x); y = Softplus(a)"), out, target="board", sample=tmp_path / "large.npz")
    assert caught.value.report.target.verification.first_divergence.name == "my_softplus"
    assert not list(tmp_path.glob("*.onnx"))


def test_inspect_judges_a_file_as_it_is_and_says_what_converting_mends(tmp_path):
    onnx.save(source("s = Sum(x, x); y = Det(s)", "float[N, 3, 3] x"), tmp_path / "m.onnx")
    found = command_json("inspect", tmp_path / "m.onnx", "--target", "web")["target"]
    mended = {problem["name"]: "--target web" in (problem["hint"] or "") for problem in found["on_cpu"]}
    assert mended == {"my_sum": True, "my_det": False}
    assert [problem.name for problem in inspect(tmp_path / "m.onnx", target="tensorrt").target.refused] == ["my_det"]
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_inspect_knows_onnxruntimes_kernels():
    found = inspect(source("y = Erf(x); y1 = Abs(x)", "double[N] x"), target="onnxruntime")
    assert [problem.name for problem in found.target.refused] == ["my_erf"]


def test_a_plugin_adds_a_profile_for_one_conversion(tmp_path, out):
    (tmp_path / "board.py").write_text("""
from converter.targets import Limit, Profile, add_target
add_target(Profile("board", "Board", limits=[Limit("Relu", "is slow", instead=lambda b, node, x: b.Max(x, 0))]))
""")
    convert(source("y = Relu(x)"), out, target="board", plugins=tmp_path / "board.py")
    assert operators(out) == ["Max"]
    with pytest.raises(UsageError, match="there is no target 'board'"):
        convert(source(), out, target="board")
