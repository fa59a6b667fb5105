"""Runs what the manual shows: `sh` and `python` blocks. A block that starts with `# NAME.py` is that file."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image

from converter import convert
from converter.cli import app
from converter.jobs.manifest import read_manifest
from tests import doc_models
from tests.models import images, saved
from tests.support import ROOT, command

PAGES = ["commands", "verification", "weights", "smaller", "running", "ci", "extending"]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(path):
    return re.findall(r"^```(\w+)\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


def commands(path):
    """Those of `sh` blocks, indented blocks, and tables whose second column is a command."""
    shown = re.findall(
        r"^```sh\n(.*?)^```|^    (convert [^\n]*)|^\|[^|\n]*\| `(convert [^`]*)`", path.read_text(), re.S | re.M
    )
    lines = [line for texts in shown for line in "".join(texts).replace("\\\n", " ").splitlines()]
    return [shlex.split(line.removesuffix("\\"), comments=True)[1:] for line in lines if line.startswith("convert ")]


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs_as_written(page, tmp_path):
    path = ROOT / "docs" / f"{page}.md"
    saved(tmp_path / "model.onnx")
    np.savez(tmp_path / "sample.npz", x=images())
    shutil.copytree(tmp_path, tmp_path / "typical", ignore=shutil.ignore_patterns("*.onnx"))
    Image.new("RGB", (20, 10), "red").save(tmp_path / "photo.png")
    (tmp_path / "labels.txt").write_text("\n".join("abcdefghij"))
    (tmp_path / "models.yaml").write_text("models: {net: {model: model.onnx}}")
    for kind, text in blocks(path):
        if kind == "python" and (name := re.match(r"# (\w+\.py)\n", text)):
            (tmp_path / name[1]).write_text(text)
        elif kind == "python":
            subprocess.run([sys.executable, "-c", text], cwd=tmp_path, check=True)
        elif kind == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                command(*shlex.split(line, comments=True)[1:], cwd=tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", doc_models.BY_PAGE)
def test_a_frameworks_page_converts(page, tmp_path, monkeypatch):
    """In this process and unverified, for speed. The next test runs what downloads or needs another environment."""
    monkeypatch.chdir(tmp_path)
    names = doc_models.BY_PAGE[page]() | {"convert": convert}
    here = [line for line in commands(ROOT / page) if not re.search("hf:|resnet18|-python|--expect", " ".join(line))]
    assert here
    for arguments in here:
        assert app([*arguments, "--no-verify", "-o", "out/"], standalone_mode=False) == 0, arguments
    for kind, text in blocks(ROOT / page):
        if kind == "python" and re.search(r"\bconvert\(", text):
            exec(re.sub(r"\bconvert\((.*)\)( *#.*)?$", r"convert(\1, verify=False)", text, flags=re.M), names)


@pytest.mark.conformance
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", doc_models.BY_PAGE)
def test_a_frameworks_page_runs_as_written(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    doc_models.BY_PAGE[page]()
    for arguments in commands(ROOT / page):
        if "--reference-python" in arguments:
            if not (python := os.environ.get(variable := f"{Path(page).stem.upper()}_PYTHON")):
                pytest.skip(f"needs {variable}")
            arguments[arguments.index("--reference-python") + 1] = python
        command(*arguments)


@pytest.mark.parametrize("path", MANUAL, ids=lambda path: path.name)
def test_commands_parse_and_links_lead_somewhere(path):
    for arguments in commands(path):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0) if arguments[0] in command.commands else "MODEL"]
        command.make_context("convert", arguments)
    for target in re.findall(r"\]\((?!http)([^)#]+)", path.read_text()):
        assert (path.parent / target).exists(), target


def test_the_manifest_that_is_shown_is_valid(tmp_path):
    (tmp_path / "m.yaml").write_text(blocks(ROOT / "docs" / "ci.md")[0][1])
    assert [job.name for job in read_manifest(tmp_path / "m.yaml").jobs] == ["classifier", "faces"]
