import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import converter
from converter import SetupError, UsageError, VerificationError, convert, passes
from converter.ir.nodes import is_op
from converter.verification.comparison import compare
from converter.weights import read_weight, replace_weight
from tests.models import TEXT, TEXT_WEIGHTS, images, saved
from tests.support import command_json


@pytest.fixture
def source(tmp_path):
    return saved(tmp_path / "net.onnx")


@pytest.fixture
def spoilt(source, tmp_path):
    convert(source, tmp_path / "out.onnx", verify=False)
    replace_weight(tmp_path / "out.onnx", "w2", read_weight(tmp_path / "out.onnx", "w2") * 1.1)
    return tmp_path / "out.onnx"


@pytest.mark.parametrize(
    ("got", "want", "message"),
    [
        ([1.0, 100.05], [1.0, 100.0], None),
        ([1.0, 101.0], [1.0, 100.0], "relative error 0.01"),
        ([np.nan, -np.inf, 1], [np.nan, -np.inf, 1], None),
        ([np.nan, 1], [0.0, 1], "NaN or infinity differs in 1 of 2"),
        ([np.inf, 1], [-np.inf, 1], "NaN or infinity"),
        ([2**60, 5], [2**60 + 1, 5], "1 of 2 values differ"),
        ([[1.0]], [1.0], "has the shape"),
        ([[1.0, 2.0]], [1 + 2j], None),
        (["a"], [b"a"], None),
    ],
)
def test_comparison(got, want, message):
    result = compare("y", np.array(got), np.array(want), 1e-3)
    assert result.agrees == (message is None)
    assert (message or "") in (result.message or "")


def test_close_scores_can_still_change_the_winner():
    result = compare("y", np.array([[1, 1.01], [2, 0]]), np.array([[1.01, 1], [2, 0]]), 0.1)
    assert (result.cosine_similarity > 0.9999, result.top1_agreement) == (True, 0.5)


def test_the_command_names_the_changed_layer(source, spoilt):
    report = command_json("verify", source, spoilt, status=5)
    divergence = report["verification"]["first_divergence"]
    assert (report["status"], divergence["name"], divergence["operator"]) == ("failed", "middle", "Conv")


def test_any_onnx_file_is_verified_by_its_outputs(source, tmp_path):
    assert converter.verify(source, shutil.copy(source, tmp_path / "same.onnx")).verification.max_error == 0
    with pytest.raises(VerificationError) as caught:
        converter.verify(source, saved(tmp_path / "other.onnx", seed=1))
    assert caught.value.report.verification.first_divergence is None


def test_a_broken_pass_is_named_and_nothing_is_published(source, tmp_path, monkeypatch):
    def subtract_for_add(graph):
        sums = [node for node in graph if is_op(node, "Add")]
        for node in sums:
            node.op_type = "Sub"
        return bool(sums)

    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, subtract_for_add))
    with pytest.raises(VerificationError, match="The cause is the pass subtract_for_add") as caught:
        convert(source, tmp_path / "out.onnx")
    assert caught.value.report.verification.first_divergence.name == "join"
    assert not (tmp_path / "out.onnx").exists()


def test_recorded_answers_verify_without_the_source_and_blame_lowering(source, spoilt, tmp_path):
    convert(source, tmp_path / "net.cir", to="ir", save_expect=tmp_path / "answers.npz")
    assert convert(tmp_path / "net.cir", tmp_path / "a.onnx").verification.status == "skipped"
    with pytest.raises(SetupError, match="--expect"):
        convert(tmp_path / "net.cir", tmp_path / "a.onnx", verify=True)
    checked = convert(tmp_path / "net.cir", tmp_path / "a.onnx", expect=tmp_path / "answers.npz").verification
    assert (checked.status, checked.samples) == ("passed", 3)
    with pytest.raises(VerificationError, match="before optimisation, so an operator was translated wrongly"):
        convert(spoilt, tmp_path / "b.onnx", expect=tmp_path / "answers.npz")


def test_generated_inputs_suit_the_model_and_are_seeded(tmp_path):
    source = saved(tmp_path / "m.onnx", TEXT, TEXT_WEIGHTS)
    for name, ranges in (("a", None), ("b", None), ("c", {"ids": (5, 7)})):
        convert(source, tmp_path / "out.onnx", save_expect=tmp_path / f"{name}.npz", input_ranges=ranges)
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()
    assert 150 < np.load(tmp_path / "a.npz")["in:ids"].max() < 200
    assert set(np.load(tmp_path / "c.npz")["in:ids"].flat) == {5, 6, 7}


def test_samples_may_be_a_folder_and_must_fit(source, tmp_path):
    (tmp_path / "samples").mkdir()
    for count in (1, 2, 3):
        np.savez(tmp_path / "samples" / f"{count}.npz", x=images(count))
    assert convert(source, tmp_path / "out.onnx", sample=tmp_path / "samples").verification.samples == 3
    with pytest.raises(UsageError, match=r"has the shape \[2, 8\]"):
        convert(source, tmp_path / "out.onnx", sample=(np.zeros((2, 8)),))


def test_a_constant_output_proves_nothing(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21]> dead (float[4] x) => (float[4] y) { y = Relu(x) }"""
    report = convert(saved(tmp_path / "m.onnx", text, {}), tmp_path / "out.onnx", input_ranges={"x": (-2, -1)})
    assert "'y' is constant on the samples, which proves nothing" in report.verification.notes[0]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_sorts_and_keeps_names_as_text(tmp_path):
    model, name = onnx.load(saved(tmp_path / "m.onnx")), "<script>document.title='ran'</script>"
    model.graph.node[2].name = name
    onnx.save(model, tmp_path / "m.onnx")
    convert(tmp_path / "m.onnx", tmp_path / "out.onnx", verify=False)
    replace_weight(tmp_path / "out.onnx", "w2", read_weight(tmp_path / "out.onnx", "w2") * 1.1)
    with pytest.raises(VerificationError) as caught:
        converter.verify(tmp_path / "m.onnx", tmp_path / "out.onnx", report=tmp_path / "page.html")
    with (tmp_path / "page.html").open("a") as page:
        page.write("""<script>
        const table = document.querySelectorAll("table")[1];
        table.querySelectorAll("th")[3].click();
        const indices = [...table.tBodies[0].rows].map(row => row.cells[0].textContent);
        document.title += `|${indices}|${document.querySelectorAll("circle").length}`;
        </script>""")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run(
        ["chromium", *flags, "--dump-dom", (tmp_path / "page.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    errors = [layer.relative_error for layer in caught.value.report.verification.layers]
    order = ",".join(str(index + 1) for index in sorted(range(len(errors)), key=lambda index: -errors[index]))
    assert f"<title>Verification of m.onnx|{order}|{len(errors)}</title>" in shown
    assert "&lt;script&gt;document.title='ran'" in shown
