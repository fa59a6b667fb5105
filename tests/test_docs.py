"""Runs what the manual shows: `sh` and `python` blocks. A block that starts with `# NAME.py` is that file."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import typer
from PIL import Image

from converter.cli import app
from converter.jobs.manifest import read_manifest
from tests.models import images, saved
from tests.support import ROOT, command

PAGES = ["commands", "verification", "weights", "smaller", "running", "ci", "extending"]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(path):
    return re.findall(r"^```(\w+)\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


def commands(path):
    shown = [text for kind, text in blocks(path) if kind == "sh"] + re.findall(
        r"^    (convert .*)", path.read_text(), re.M
    )
    lines = [line for text in shown for line in text.replace("\\\n", " ").splitlines()]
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


@pytest.mark.parametrize("path", MANUAL, ids=lambda path: path.name)
def test_commands_parse_and_links_lead_somewhere(path):
    """Most pages need a model of their framework, so their commands are only parsed."""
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
