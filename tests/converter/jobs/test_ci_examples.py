"""The `convert` lines of the manual's examples, run by a shell as GitHub and GitLab would run them."""

import os
import re
import subprocess
from xml.etree import ElementTree

import pytest
import yaml

from tests.models import saved
from tests.support import CONVERT, ROOT, posix_only

pytestmark = posix_only


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "m.onnx")
    (tmp_path / "models.yaml").write_text("output_dir: build/models\nmodels: {a: {model: m.onnx}, b: {model: m.onnx}}")


def example(heading):
    page = (ROOT / "docs" / "ci.md").read_text(encoding="utf-8")
    return yaml.safe_load(re.search(rf"^## {heading}\n.*?^```yaml\n(.*?)^```", page, re.S | re.M)[1])


def run_convert_line(script, **variables):
    (line,) = [line for line in script if line.startswith("convert ")]
    path = f"{CONVERT.parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-c", line], env=os.environ | variables | {"PATH": path}, check=True)


def assert_built_and_cached(artifacts, cache):
    assert {"a.onnx", "b.onnx"} <= set(os.listdir(artifacts))
    assert os.listdir(cache)


def test_the_github_example_builds_every_model_and_writes_its_summaries(tmp_path):
    job = example("GitHub Actions")["jobs"]["convert"]
    for shard in job["strategy"]["matrix"]["shard"]:
        script = [step.get("run", "").replace("${{ matrix.shard }}", str(shard)) for step in job["steps"]]
        run_convert_line(script, GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=f"summary {shard}.md")
        assert (tmp_path / f"summary {shard}.md").read_text(encoding="utf-8")
    settings = {step["uses"].partition("@")[0]: step["with"] for step in job["steps"] if "uses" in step}
    assert_built_and_cached(settings["actions/upload-artifact"]["path"], settings["actions/cache"]["path"])


def test_the_gitlab_example_builds_every_model_once_and_reports_it():
    job, reported = example("GitLab")["models"], []
    for node in range(1, job["parallel"] + 1):
        run_convert_line(job["script"], CI_NODE_INDEX=str(node), CI_NODE_TOTAL=str(job["parallel"]))
        report = ElementTree.parse(job["artifacts"]["reports"]["junit"])
        reported += [case.get("name") for case in report.iter("testcase")]
    assert sorted(reported) == ["a", "b"]
    assert_built_and_cached(*job["artifacts"]["paths"], *job["cache"]["paths"])
