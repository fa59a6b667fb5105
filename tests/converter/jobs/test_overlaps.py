import os

import pytest

from converter import UsageError
from converter.jobs import overlaps
from converter.jobs.manifest import read_manifest


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(overlaps, "_IGNORES_CASE", True)
    for name in (
        "a.onnx",
        "a.onnx.data",
        "b.onnx",
        "old/a.pt2",
        "bert/config.json",
        "saved/saved_model.pb",
        "in/1.npz",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "soft.onnx").symlink_to("a.onnx")
    (tmp_path / "hard.onnx").hardlink_to(tmp_path / "a.onnx")

    def read(a, b, **reports):
        (tmp_path / "m.yaml").write_text(f"models:\n  a: {{{a}}}\n  b: {{{b}}}\n", encoding="utf-8")
        return read_manifest(tmp_path / "m.yaml", {f"--{flag}": tmp_path / name for flag, name in reports.items()})

    return read


A, B = "model: a.onnx", "model: b.onnx"


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (f"{A}, data: w.bin", f"{B}, data: w.bin", "writes build/w.bin, as 'a' does\n.*its own data"),
        (A, f"{B}, data: a.onnx.data", "as 'a' does"),
        (f"{A}, report: r.html", f"{B}, report: r.html", "\n.*its own report"),
        (A, f"{B}, output: BUILD/A.onnx", "macOS and Windows"),
        (f"{A}, output: \u00e9.onnx", f"{B}, output: e\u0301.onnx", "macOS and Windows"),
        (A, f"{B}, output: here/build/a.onnx", "the same file"),
        (A, f"{B}, output: build/a.onnx/b.onnx", "as 'a' writes build/a.onnx"),
        (A, f"{B}, output: build", "as 'a' writes build/a.onnx"),
        (f"{A}, output: out/", "model: old/a.pt2, output: out/", "writes out/a.onnx, as 'a' does"),
        ("model: bert, output: out", "model: 'hf:org/name', output: out/", "as 'a' does"),
        ("model: bert, output: out", f"{B}, output: out/onnx/model.onnx", "as 'a' writes out/onnx"),
        (A, f"{B}, output: a.onnx", "writes a.onnx, which is the model of 'a'"),
        ("model: soft.onnx", f"{B}, output: a.onnx", "the model of 'a'"),
        (A, f"{B}, output: hard.onnx", "the model of 'a'"),
        (A, f"{B}, output: c.onnx, data: a.onnx.data", "the weights of 'a'"),
        ("model: build/b.onnx", B, "\n.*second manifest"),
        (f"{A}, expect: e.npz", f"{B}, save_expect: e.npz", "the expect of 'a'"),
        (f"{A}, sample: in", f"{B}, save_expect: in/2.npz", "would change in, the sample of 'a'"),
        ("model: bert", "model: 'hf:org/name', output: bert/", "would change bert, the model of 'a'"),
        ("model: 'net.py:f', depends_on: build/b.onnx", B, "the depends_on of 'a'"),
        (A, f"{B}, report: m.yaml", "which is the manifest"),
    ],
)
def test_jobs_that_would_spoil_each_others_files_do_not_start(read, a, b, message):
    with pytest.raises(UsageError, match=f"1 mistake.*\n.*m.yaml:3: models.b: .*{message}"):
        read(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (A, A),
        (f"{A}, output: build/", B),
        (f"{A}, output: out/", f"{B}, output: out/"),
        (f"{A}, output: 1/m.onnx, data: w.bin", f"{B}, output: 2/m.onnx, data: w.bin"),
        (f"{A}, inline_weights: true", f"{B}, data: a.onnx.data"),
        ("model: saved, output: saved/", "model: bert, output: bert/model.onnx"),
        ("model: bert, output: build/", B),
        (f"{A}, depends_on: .", B),
    ],
)
def test_jobs_may_share_sources_and_folders(read, a, b):
    assert len(read(a, b).jobs) == 2


@pytest.mark.parametrize(
    "reports", [{"junit": "a.onnx"}, {"summary": "m.yaml"}, {"junit": "r", "summary": "r"}, {"summary": "build/b.onnx"}]
)
def test_the_reports_of_the_batch_are_checked_too(read, reports):
    with pytest.raises(UsageError, match=r"--junit|--summary"):
        read(A, B, **reports)
    if os.name == "posix":
        assert read(A, B, junit="/dev/null", summary="/dev/null")


def test_letter_case_tells_files_apart_on_linux(read, monkeypatch):
    monkeypatch.setattr(overlaps, "_IGNORES_CASE", False)
    assert len(read(A, f"{B}, output: build/A.onnx").jobs) == 2
