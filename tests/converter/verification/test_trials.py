"""State and run-time checks, from a frontend that knows no framework."""

import numpy as np
import onnx
import pytest

from converter import UsageError, VerificationError, convert
from converter.ir.builder import Builder
from converter.ir.program import MAIN, Answers
from converter.ir.state import declare_state
from converter_frontends.onnx import loading
from tests.models import saved
from tests.support import run_onnx

HEADER = '<ir_version: 10, opset_import: ["" : 21]> net '
TOTAL = "(float[n, 2] x, float[n, 2] h) => (float[n, 2] y, float[n, 2] h_next) { y = Add(x, h)  h_next = Identity(y) }"
FIRST = np.float32([[1, 2]])


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Saves a model, whose program `change` then edits as another frontend would."""

    def make(text, change):
        def program(*args, **kwargs):
            change(made := real(*args, **kwargs))
            return made

        monkeypatch.setattr(loading, "Program", program)
        return saved(tmp_path / "source.onnx", HEADER + text, {})

    real = loading.Program
    return make


def running_total(program):
    declare_state(program, {"h": FIRST})
    program.reference = lambda _, calls, inner: [
        Answers({"y": y}) for y in FIRST + np.cumsum([call["x"] for call in calls], axis=0)
    ]


def test_state_is_verified_over_calls_and_survives_storing_and_renaming(source, tmp_path):
    options = {"rename": {"h": "memory"}, "save_expect": tmp_path / "calls.npz"}
    assert convert(source(TOTAL, running_total), tmp_path / "m.cir", **options).verification.samples == 4
    report = convert(tmp_path / "m.cir", tmp_path / "m.onnx", rename={"h_next": "later"}, expect=tmp_path / "calls.npz")
    assert (report.state, report.verification.status) == ({"memory": "later"}, "passed")
    assert report.files[-1] == str(tmp_path / "m.state.npz")
    assert run_onnx(tmp_path / "m.onnx", {"x": FIRST, **np.load(report.files[-1])})[1].tolist() == [[2, 4]]
    assert onnx.load(tmp_path / "m.onnx").metadata_props[0].value == '{"memory": "later"}'


def test_state_that_is_right_only_at_first_fails(source, tmp_path):
    with pytest.raises(VerificationError):
        convert(source(TOTAL.replace("Identity(y)", "Identity(h)"), running_total), tmp_path / "m.onnx")


def test_state_keeps_its_type_and_replaces_no_other_file(source, tmp_path):
    path = source(TOTAL, running_total)
    with pytest.raises(UsageError, match="'h' is state"):
        convert(path, tmp_path / "m.onnx", input_types={"h": "float16"})
    (tmp_path / "m.state.npz").write_text("mine")
    with pytest.raises(UsageError, match="would be replaced"):
        convert(path, tmp_path / "m.onnx")
    assert (tmp_path / "m.state.npz").read_text() == "mine"


def requiring(factor):
    """The graph doubles its input, which the source does only at even lengths. With a factor, the check never holds."""

    def change(program):
        graph = program.models[MAIN].graph
        b = Builder.at_end(graph, 21)
        length = b.Shape(graph.inputs[0], start=1)
        b.require(b.Equal(b.Mod(length, [2]), b.Mul(length, [factor])), "s is even")
        program.reference = lambda _, runs, inner: [Answers({"y": r["x"] * (2 + r["x"].shape[1] % 2)}) for r in runs]

    return change


DOUBLE = "(float[n, s] x) => (float[n, s] y) { y = Add(x, x) }"


@pytest.mark.parametrize("checks", [True, False])
def test_samples_that_break_a_constraint_are_replaced(source, tmp_path, checks):
    report = convert(source(DOUBLE, requiring(0)), tmp_path / "m.onnx", checks=checks)
    assert (report.checks, report.verification.status, report.verification.samples) == (["s is even"], "passed", 4)


def test_a_model_that_stops_on_every_sample_fails(source, tmp_path):
    with pytest.raises(VerificationError, match="check: s is even"):
        convert(source(DOUBLE, requiring(5)), tmp_path / "m.onnx")
