"""What must hold for every frontend alike."""

import os
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

import converter
from converter import VerificationError, convert, weights
from tests.fuzz_targets import keras_model, save_pt2, save_saved_model
from tests.models import saved
from tests.support import ROOT, command, command_json

FIXTURES = ROOT / "tests" / "frontends"
# By framework: the model, a weight in its middle, and the layer that reads it.
MODELS = {
    "pytorch": ("net.pt2", "2.weight", "2"),
    "tensorflow": ("saved", "middle", "middle"),
    "keras": ("net.keras", "middle", "middle"),
    "caffe": ("layers.prototxt", "conv2", "conv2"),
    "megengine": ("layers.mge", "second", "second"),
    "onnx": ("net.onnx", "w2", "middle"),
}
RECORDED = ("caffe", "megengine")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_pt2(folder)
    keras_model().save(folder / "net.keras")
    save_saved_model(folder)
    for framework in RECORDED:
        for file in (FIXTURES / framework / "fixtures").glob("layers.*"):
            if file.name != "layers.traced.npz":
                shutil.copy(file, folder / (f"{framework}.npz" if file.suffix == ".npz" else file.name))
    saved(folder / "net.onnx")
    return folder


@pytest.mark.parametrize("framework", MODELS)
def test_a_changed_weight_is_traced_to_its_layer(made, tmp_path, framework):
    (model, weight, layer), out = MODELS[framework], tmp_path / "out.onnx"
    convert(made / model, out, verify=False)
    name = next(info.name for info in weights.list_weights(out) if weight in info.name and len(info.shape) == 4)
    weights.replace_weight(out, name, weights.read_weight(out, name) * np.float32(1.2))
    with pytest.raises(VerificationError) as caught:
        converter.verify(made / model, out, expect=made / f"{framework}.npz" if framework in RECORDED else None)
    assert caught.value.exit_status == 5
    assert layer in re.split(r"[/.]|_\d$", caught.value.report.verification.first_divergence.name)


def test_one_manifest_converts_them_all_and_only_what_changed_is_rebuilt(made, tmp_path):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    models = {name: {"model": model} for name, (model, _, _) in MODELS.items()}
    (tmp_path / "models.yaml").write_text(yaml.safe_dump({"defaults": {"verify": False}, "models": models}))
    arguments = "batch", "models.yaml", "--cache", "cache"

    def times():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    assert [job["cached"] for job in command_json(*arguments, cwd=tmp_path)["jobs"].values()] == [False] * len(models)
    before, again = times(), command(*arguments, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert f"{len(models)} cached" in again.stdout
    assert times() == before
    assert not {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()} & {
        "torch",
        "tensorflow",
        "numpy",
    }

    with (tmp_path / "saved" / "variables" / "variables.data-00000-of-00001").open("r+b") as file:
        byte = file.read(1)[0]
        file.seek(0)
        file.write(bytes([byte ^ 1]))
    os.truncate(tmp_path / "net.pt2", 2000)
    jobs = command_json(*arguments, "--junit", "junit.xml", cwd=tmp_path, status=3)["jobs"]
    assert [name for name, job in jobs.items() if not job["cached"]] == ["pytorch", "tensorflow"]
    cut, flipped = ElementTree.parse(tmp_path / "junit.xml").iter("failure")
    assert "net.pt2 is damaged or cut short" in cut.text
    assert "does not match its checksum" in flipped.text
