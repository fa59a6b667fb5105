import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

from tests import doc_models
from tests.support import ROOT
from tests.test_docs import blocks, commands


def test_the_lowest_protobuf_that_we_claim_loads_our_generated_code():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    generated = "".join(path.read_text() for path in (ROOT / "converter" / "_schemas").glob("*_pb2.py"))
    (version,) = set(re.findall(r"Protobuf Python Version: (\S+)", generated))
    assert f"protobuf>={version}" in dependencies


def output_of(*arguments):
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    """Built from a copy, since setuptools would reuse stale files under the checkout's `build/`."""
    shutil.copytree(ROOT, folder / "copy", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, folder / "copy")
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.conformance
@pytest.mark.parametrize("origin", [wheel, git_url])
def test_the_readme_works_when_installed_in_a_project_with_its_own_frontends(origin, tmp_path, monkeypatch):
    environment, project = tmp_path / "environment", tmp_path / "project"
    venv.create(environment, with_pip=True)
    programs, packages = (Path(sysconfig.get_path(x, "venv", {"base": environment})) for x in ("scripts", "purelib"))
    output_of(programs / "python", "-m", "pip", "install", "--no-deps", origin(tmp_path))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    (project / "frontends").mkdir(parents=True)
    monkeypatch.chdir(project)
    doc_models.readme()
    Path("frontends/__init__.py").write_text(doc_models.NET)
    Path("net.py").write_text("from frontends import build")

    for arguments in commands(ROOT / "README.md"):
        assert re.search("^(un)?verified ", output_of(programs / "convert", *arguments), re.M)
    ((_, example),) = blocks(ROOT / "README.md")
    before = "import torch, frontends; module, x = frontends.build(), torch.ones(2, 3, 224, 224)"
    after = "import converter_frontends; print(report.verification.status, converter_frontends.__file__)"
    printed = output_of(programs / "python", "-c", f"{before}\n{example}\n{after}")
    assert printed.startswith(f"passed {packages}")
