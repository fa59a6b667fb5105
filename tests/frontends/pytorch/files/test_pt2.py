"""Files of `torch.export.save`."""

import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from converter import convert
from converter.errors import ConversionError, UnreadableModelError, UnsupportedModelError, UsageError
from tests.frontends.pytorch.modules import assert_same_answers, numbers, save
from tests.support import assert_close, command, command_json, run_onnx

RELEASES = Path(__file__).with_name("releases")
GRAPH = ("model.json", "serialized_exported_program.json")  # the second up to torch 2.7


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm, self.head = nn.Conv1d(4, 32, 3), nn.BatchNorm1d(32), nn.Linear(32, 32)
        table = numbers(3, 64)
        self.register_buffer("scale", table[1, ::2], persistent=False)
        self.register_buffer("shift", table[2, 32:].bfloat16())
        self.eval()

    def forward(self, x):
        y = self.norm(self.conv(x)).relu_().transpose(1, 2)
        y[:, 0] *= self.scale
        return self.head(y).clamp(min=-torch.inf, max=2) + self.shift


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save(Model(), (numbers(2, 4, 8),), tmp_path_factory.mktemp("pt2") / "m.pt2", ["batch,4,8"])


@pytest.fixture
def no_torch(tmp_path):
    """An environment in which importing torch fails as it does where there is none."""
    (tmp_path / "shadow").mkdir()
    (tmp_path / "shadow" / "torch.py").write_text("raise ModuleNotFoundError(\"No module named 'torch'\")")
    return {"PYTHONPATH": str(tmp_path / "shadow")}


def rewritten(saved, path, change=None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            data = old.read(name)
            if change and name.endswith(".json"):
                change(name, content := json.loads(data))
                data = json.dumps(content)
            new.writestr(name, data)
    return path


def test_without_torch_the_same_bytes_directly_and_through_the_ir(saved, no_torch, tmp_path):
    report = command_json(saved, "-o", tmp_path / "a/m.onnx", env=no_torch | {"PYTHONHASHSEED": "1"})
    assert report["verification"]["status"] == "skipped"
    assert "torch is not installed" in report["verification"]["reason"]
    assert_same_answers(tmp_path / "a/m.onnx", Model(), (numbers(5, 4, 8),))
    command(saved, "--to", "ir", "-o", tmp_path / "m.cir", env=no_torch | {"PYTHONHASHSEED": "2"})
    command(tmp_path / "m.cir", "-o", tmp_path / "b/m.onnx", env=no_torch | {"PYTHONHASHSEED": "2"})
    for name in ("m.onnx", "m.onnx.data"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_source_without_torch_names_the_extra(no_torch, tmp_path):
    (tmp_path / "net.py").write_text("import torch\n")
    assert "[torch]" in command("net.py:build", cwd=tmp_path, env=no_torch, status=6).stderr


def test_verification_replays_the_graph_and_loads_no_pickle(saved, tmp_path, monkeypatch):
    monkeypatch.delattr(torch.export, "load")
    monkeypatch.delattr(torch, "load")
    report = convert(rewritten(saved, tmp_path / "z.pt2", compression=zipfile.ZIP_DEFLATED), tmp_path / "m.onnx")
    assert (report.verification.status, report.verification.samples) == ("passed", 4)
    assert_same_answers(tmp_path / "m.onnx", Model(), (numbers(1, 4, 8),))


def test_input_shape_names_or_fixes_what_capture_left_dynamic(saved, tmp_path):
    def shape(text, model=saved):
        return list(
            convert(model, tmp_path / "m.onnx", input_shapes=text and {"x": text}, verify=False).inputs[0].shape
        )

    def pin(name, content):
        content["guards_code"] = ["L['x'].size()[0] == 2"]

    assert (shape(None), shape("n,4,8"), shape("1,4,8")) == (["x_dim0", 4, 8], ["n", 4, 8], [1, 4, 8])
    with pytest.raises(UnsupportedModelError, match="'length' cannot be dynamic"):
        shape("n,4,length")
    with pytest.raises(UsageError, match="built for 8"):
        shape("n,4,9")
    pinned = rewritten(saved, tmp_path / "pinned.pt2", pin)
    assert shape(None, pinned) == [2, 4, 8]
    with pytest.raises(UnsupportedModelError, match="'n' cannot be dynamic"):
        shape("n,4,8", pinned)
    with pytest.raises(UsageError, match="3 == 2"):
        shape("3,4,8", pinned)


def test_a_graph_of_core_operators(tmp_path):
    module = nn.Sequential(Model(), nn.LayerNorm(32), nn.GroupNorm(2, 6)).eval()
    torch.export.save(torch.export.export(module, (numbers(2, 4, 8),)).run_decompositions(), tmp_path / "m.pt2")
    convert(tmp_path / "m.pt2", tmp_path / "m.onnx", verify=True)
    assert_same_answers(tmp_path / "m.onnx", module, (numbers(2, 4, 8),))


@pytest.mark.parametrize("release", ["2.7.1", "2.8.0", "2.9.1"])
def test_files_of_earlier_releases(release, tmp_path):
    convert(RELEASES / f"{release}.pt2", tmp_path / "m.onnx", verify=True)
    with np.load(RELEASES / "run.npz") as run:
        scores, best = run_onnx(tmp_path / "m.onnx", run["in:x"])
        assert_close(scores, run["out:scores"])
        assert_close(best, run["out:best"])


def test_a_release_that_is_too_old_is_named(tmp_path):
    with pytest.raises(UnsupportedModelError, match=r"torch 2\.5\.1"):
        convert(RELEASES / "2.5.1.pt2", tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda whole: b"", "is empty"),
        (lambda whole: whole[: len(whole) // 2], "cut short"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_files_that_cannot_be_read(content, message, saved, tmp_path):
    (tmp_path / "m.pt2").write_bytes(content(saved.read_bytes()))
    with pytest.raises(UnreadableModelError, match=message):
        convert(tmp_path / "m.pt2", tmp_path / "m.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["m.pt2"]


def test_flags_that_do_not_fit_the_file(saved, tmp_path):
    with pytest.raises(UsageError, match="a model of pytorch, not of caffe"):
        convert(saved, tmp_path / "m.onnx", from_="caffe")
    with pytest.raises(UsageError, match="--method does not apply"):
        convert(saved, tmp_path / "m.onnx", method="encode")


def test_a_field_of_the_wrong_type_is_named(saved, tmp_path):
    def change(name, content):
        if name.endswith(GRAPH):
            content["graph_module"]["graph"]["nodes"][0]["inputs"] = None

    with pytest.raises(UnreadableModelError, match=r"damaged.*graph_module\.graph\.nodes\.0\.inputs"):
        convert(rewritten(saved, tmp_path / "m.pt2", change), tmp_path / "m.onnx")


@pytest.mark.parametrize("target", ["as_strided.default", "squeeze.dim", "add_.Tensor", "mul.Tensor"])
def test_arguments_of_the_wrong_kind_are_refused(target, saved, tmp_path):
    def change(name, content):
        if name.endswith(GRAPH):
            graph = content["graph_module"]["graph"]
            node, subgraph = graph["nodes"][0], {"as_graph": {"graph": graph | {"nodes": []}}}
            first, second = (node["inputs"][position] for position in range(2))
            node.update(target=f"torch.ops.aten.{target}", inputs=[first, second])
            if target == "squeeze.dim":
                second["arg"] = {"as_string": "last"}
            else:
                first["arg"] = subgraph if target == "mul.Tensor" else {"as_int": 3}

    with pytest.raises((UnreadableModelError, UnsupportedModelError)):
        convert(rewritten(saved, tmp_path / "m.pt2", change), tmp_path / "m.onnx", verify=False)


def test_a_bug_in_the_reader_is_not_reported_as_damage(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("converter_frontends.pytorch.files.pt2.read_graph", None)
    with pytest.raises(ConversionError, match="a bug in convert: TypeError") as caught:
        convert(saved, tmp_path / "m.onnx")
    assert caught.value.exit_status == 1


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def test_a_damaged_graph_is_converted_or_refused(saved, tmp_path):
    generator, statuses = random.Random(0), set()

    def damage(name, content):
        if name.endswith(GRAPH) or generator.random() < 0.1:
            holder, key = generator.choice(list(places(content)))
            holder[key] = generator.choice([None, -1, 0, 7, 2**62, "x", [], {}, [1], 1.5, {"as_int": 3}])

    for _ in range(80):
        try:
            convert(rewritten(saved, tmp_path / "m.pt2", damage), tmp_path / "m.onnx", verify=False)
            statuses.add(0)
        except ConversionError as error:
            statuses.add(error.exit_status)
    assert {0, 3, 4} <= statuses <= {0, 2, 3, 4}
