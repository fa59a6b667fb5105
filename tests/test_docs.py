"""Runs what the manual shows, in this process.

A `python` block is run, unless it starts with `# NAME.py`: then it is saved as that file. Each command of an `sh` block
must succeed. A `console` block holds one command and the output that it must print.
"""

import ast
import os
import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from converter import convert
from converter.cli import app
from converter.jobs.manifest import read_manifest
from converter.runtimes.delegate import DELEGATES
from tests import doc_models
from tests.support import ROOT

DOCS = ROOT / "docs"
MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """Afterwards, forget the page's delegate and its modules, since several pages have a `net.py`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    DELEGATES.pop("doubling", None)
    for name in set(sys.modules) - before:
        if (tmp_path / name.partition(".")[0]).is_dir() or (tmp_path / f"{name}.py").exists():
            del sys.modules[name]


def blocks(path):
    return re.findall(r"^```(\w+)\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


def arguments_in(text):
    """The arguments of each `convert` command in some lines of shell."""
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line.removesuffix("\\"), comments=True)[1:] for line in lines if line.startswith("convert ")]


def commands(path):
    """Those of `sh` blocks, indented blocks, and tables whose second column is a command."""
    shown = re.findall(
        r"^```sh\n(.*?)^```|^    (convert [^\n]*)|^\|[^|\n]*\| `(convert [^`]*)`", path.read_text(), re.S | re.M
    )
    return [arguments for texts in shown for arguments in arguments_in("".join(texts))]


def run(arguments):
    return app(arguments, standalone_mode=False)


def comparable(output):
    """The words and numbers of some output, without the times and errors that depend on the machine."""
    words = re.sub(r"(?<=relative error )[\d.e-]+|[\d.]+(?= s$)", "_", output, flags=re.M).split()
    return [float(word) if re.fullmatch(r"\d+\.\d+", word) else word for word in words]


@pytest.mark.parametrize("page", doc_models.FOR_RUNNING)
def test_a_page_runs_as_written(page, capfd):
    doc_models.FOR_RUNNING[page]()
    assert blocks(ROOT / page)
    for kind, text in blocks(ROOT / page):
        if kind == "python" and (name := re.match(r"# (\w+\.py)\n", text)):
            Path(name[1]).write_text(text)
        elif kind == "python":
            exec(text, {})
        elif kind == "sh":
            for arguments in arguments_in(text):
                assert run(arguments) == 0, arguments
        elif kind == "console":
            line, shown = text.removeprefix("$ ").split("\n", 1)
            capfd.readouterr()
            status = run(*arguments_in(line))
            printed = capfd.readouterr()
            assert bool(status) == shown.startswith("error:"), printed
            expected = [pytest.approx(x, rel=0.01) if isinstance(x, float) else x for x in comparable(shown)]
            assert comparable(printed.err if status else printed.out) == expected


@pytest.mark.parametrize("page", doc_models.FOR_CONVERTING)
def test_a_frameworks_page_converts(page):
    """Unverified, for speed. The next test also runs the commands that download or need another environment."""
    names = doc_models.FOR_CONVERTING[page]() | {"convert": convert}
    here = [line for line in commands(ROOT / page) if not re.search("hf:|-python|--expect", " ".join(line))]
    assert here
    for arguments in here:
        assert run([*arguments, "--no-verify", "-o", "out/"]) == 0, arguments
    for kind, text in blocks(ROOT / page):
        if kind == "python" and re.search(r"\bconvert\(", text):
            exec(re.sub(r"\bconvert\((.*)\)( *#.*)?$", r"convert(\1, verify=False)", text, flags=re.M), names)


@pytest.mark.conformance
@pytest.mark.parametrize("page", doc_models.FOR_CONVERTING)
def test_a_frameworks_page_runs_as_written(page):
    doc_models.FOR_CONVERTING[page]()
    for arguments in commands(ROOT / page):
        if "--reference-python" in arguments:
            if not (python := os.environ.get(variable := f"{Path(page).stem.upper()}_PYTHON")):
                pytest.skip(f"needs {variable}")
            arguments[arguments.index("--reference-python") + 1] = python
        assert run(arguments) == 0, arguments


@pytest.mark.parametrize("path", MANUAL, ids=lambda path: path.name)
def test_commands_parse_and_links_lead_somewhere(path):
    for arguments in commands(path):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0) if arguments[0] in command.commands else "MODEL"]
        command.make_context("convert", arguments)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), (file, anchor)
    for file in re.findall(r"`((?:converter|frontends|tests|schemas|scripts)/[\w./]*)`", path.read_text()):
        assert (ROOT / file).exists(), file


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_manifest_that_is_shown_is_valid():
    Path("m.yaml").write_text(blocks(DOCS / "ci.md")[0][1])
    assert [job.name for job in read_manifest(Path("m.yaml")).jobs] == ["classifier", "faces"]


def test_the_architecture_page_shows_the_layers_that_lint_enforces():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    enforced = {
        each["containers"][0]: {(n, name) for n, layer in enumerate(each["layers"], 1) for name in layer.split(" | ")}
        for each in contracts
        if each["type"] == "layers"
    }
    sections = re.findall(r"^### `(\S+)/`\n(.*?)(?=^#)", (DOCS / "architecture.md").read_text(), re.S | re.M)
    shown = {
        folder.replace("/", "."): {(int(n), name) for n, name in re.findall(r"^\| (\d+) \| `(\w+)", table, re.M)}
        for folder, table in sections
    }
    assert shown == enforced


def test_the_messages_on_the_troubleshooting_page_are_in_the_source():
    """A row's first cell quotes a message, with … for the parts that vary."""
    strings = "\n".join(
        node.value
        for package in ("converter", "frontends")
        for file in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    cells = re.findall(r"^\| (?!message |--- )(.*?) \|", (DOCS / "troubleshooting.md").read_text(), re.M)
    assert cells and all("`" in cell for cell in cells)
    parts = [part.strip() for cell in cells for quote in re.findall("`(.*?)`", cell) for part in quote.split("…")]
    assert [part for part in parts if part not in strings] == []
