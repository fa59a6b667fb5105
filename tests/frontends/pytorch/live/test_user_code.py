"""Source code as users have it, and the checkpoints that go with it."""

import argparse
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from converter import convert
from converter.errors import ConversionError, SetupError, UnreadableModelError, UsageError
from converter_frontends.pytorch.files.checkpoints import read_weights
from tests.frontends.pytorch.modules import assert_same_answers, numbers
from tests.support import assert_close, command_json, run_onnx

PROJECT = {
    "schemas.py": "WIDTH = 16\n",
    "utils/__init__.py": "def pooled(x):\n    return x.mean(1)\n",
    "search/__init__.py": "",
    "search/layers.py": """
from torch import nn
from schemas import WIDTH

def table():
    return nn.Embedding(100, WIDTH)
""",
    "search/models/__init__.py": "",
    "search/models/encoder.py": """
from torch import nn
import utils
from ..layers import table

class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.drop = table(), nn.Dropout()

    def encode(self, ids, normalize=False):
        y = utils.pooled(self.drop(self.table(ids)))
        return y / y.norm(dim=1, keepdim=True) if normalize else y

def build():
    print("building")
    return Encoder()
""",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Trap:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_project_with_a_lightning_checkpoint(tmp_path):
    write(tmp_path, PROJECT)
    table = numbers(100, 16)
    checkpoint = {
        "epoch": 3,
        "state_dict": {"model._orig_mod.table.weight": table, "loss.weight": torch.ones(2)},
        "optimizer_states": [{"state": {0: {"exp_avg": table * 2}}}],
        "hyper_parameters": argparse.Namespace(rate=np.float64(0.1), folder=Path("data")),
        "callbacks": {"trap": Trap(tmp_path / "ran")},
    }
    torch.save(checkpoint, tmp_path / "last.ckpt")
    report = command_json(
        *("search/models/encoder.py:build", "--weights", "last.ckpt", "--method", "encode", "--arg", "normalize=true"),
        *("--input-shape", "ids=batch,length", "--input-type", "ids=int32", "-o", "repo/1/model.onnx"),
        *("--rename", "ids=INPUT_IDS", "--rename", "output_0=EMBEDDING"),
        cwd=tmp_path,
    )
    assert report["inputs"] == [{"name": "INPUT_IDS", "type": "int32", "shape": ["batch", "length"]}]
    assert report["outputs"][0]["name"] == "EMBEDDING"
    assert report["verification"]["status"] == "passed"
    assert any("loss.weight" in note for note in report["notes"])
    assert not (tmp_path / "ran").exists()
    ids = np.array([[4, 99, 7]], np.int32)
    (got,) = run_onnx(tmp_path / "repo/1/model.onnx", INPUT_IDS=ids)
    assert_close(got, nn.functional.normalize(table[ids].mean(1)).numpy())


def test_projects_that_share_module_names_convert_in_one_process(tmp_path, monkeypatch):
    for width, model in ((3, "search.models.encoder:build"), (5, "search/models/encoder.py:Encoder")):
        write(tmp_path / str(width), PROJECT | {"schemas.py": f"WIDTH = {width}\n"})
        monkeypatch.chdir(tmp_path / str(width))
        report = convert(model, "m.onnx", method="encode", sample=(torch.tensor([[1, 2]]),))
        assert list(report.outputs[0].shape) == [1, width]
    assert not {"search", "search.layers", "utils"} & set(sys.modules)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        ("absent.py:build", UnreadableModelError, "does not exist"),
        ("absent.module:build", UsageError, "No module named 'absent'"),
        ("net.py", UsageError, "net.py:build"),
        ("net.py:biuld", UsageError, "did you mean 'build'"),
        ("net.py:build", UsageError, "gives a dict"),
        ("net.py:broken", UsageError, r"ZeroDivisionError.*net.py:4"),
        ("needy.py:build", SetupError, "No module named 'not_installed'"),
    ],
)
def test_code_that_gives_no_model(model, error, message, tmp_path, monkeypatch):
    net = "def build():\n    return {}\ndef broken():\n    return 1 / 0\n"
    write(tmp_path, {"net.py": net, "needy.py": "import not_installed\n"})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        convert(model, "m.onnx")


def tied(seed):
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3)).eval()
    module[2].weight = module[0].weight = nn.Parameter(torch.randn(6, 3)[::2].t())
    return module


def prefixed(prefix, module):
    return {prefix + key: x for key, x in module.state_dict().items()}


def save_untied(module, path):
    module[2].weight = module[0].weight = nn.Parameter(module[0].weight.contiguous())
    save_model(module, path)


SAVERS = {
    "state dict": lambda module, path: torch.save(module.state_dict(), path),
    "before 1.6": lambda module, path: torch.save(module.state_dict(), path, _use_new_zipfile_serialization=False),
    "parallel": lambda module, path: torch.save({"model": prefixed("module.", module), "step": 1}, path),
    "whole module": lambda module, path: torch.save({"model": module}, path),
    "safetensors": save_untied,
}


@pytest.mark.parametrize("saver", SAVERS)
def test_weights_in_each_form(saver, tmp_path):
    trained, fresh = tied(1), tied(2)
    SAVERS[saver](trained, str(tmp_path / "weights"))
    convert(fresh, tmp_path / "m.onnx", weights=tmp_path / "weights", sample=(numbers(2, 3),))
    assert_same_answers(tmp_path / "m.onnx", trained, (numbers(2, 3),))
    assert torch.equal(fresh[0].bias, tied(2)[0].bias)


def test_weights_that_do_not_fit(tmp_path):
    def attempt(state, **options):
        torch.save(state, tmp_path / "w.pt")
        convert(tied(0), tmp_path / "m.onnx", weights=tmp_path / "w.pt", sample=(numbers(2, 3),), **options)

    state, both = tied(1).state_dict(), prefixed("student.", tied(1)) | prefixed("teacher.", tied(2))
    with pytest.raises(UsageError, match=r"lacks 1 of .*'2.bias'"):
        attempt({key: x for key, x in state.items() if key != "2.bias"})
    with pytest.raises(UsageError, match=r"size mismatch for 2.bias"):
        attempt(state | {"2.bias": torch.zeros(4)})
    with pytest.raises(UsageError, match="--weights-prefix"):
        attempt(both)
    attempt(both, weights_prefix="teacher")
    assert_same_answers(tmp_path / "m.onnx", tied(2), (numbers(2, 3),))


def test_a_file_of_weights_is_no_model(tmp_path):
    torch.save(tied(0).state_dict(), tmp_path / "w.pt")
    save_file({"w": numbers(2)}, tmp_path / "w.safetensors")
    for name in ("w.pt", "w.safetensors"):
        with pytest.raises(UsageError, match=r"(?s)no graph.*--weights"):
            convert(tmp_path / name, tmp_path / "m.onnx")


def test_a_pickled_module_runs_only_when_trusted(tmp_path):
    module = nn.Linear(3, 2)
    module.trap = Trap(tmp_path / "ran")
    torch.save(module, tmp_path / "m.pt")
    with pytest.raises(UsageError, match="--trust-code"):
        convert(tmp_path / "m.pt", tmp_path / "m.onnx", input_shapes={"": "1,3"})
    assert not (tmp_path / "ran").exists()
    torch.save(tied(0), tmp_path / "m.pt")
    convert(tmp_path / "m.pt", tmp_path / "m.onnx", input_shapes={"": "1,3"}, trust_code=True)
    assert_same_answers(tmp_path / "m.onnx", tied(0), (numbers(1, 3),))


@pytest.mark.parametrize("saver", ["state dict", "before 1.6", "safetensors"])
def test_damaged_weights_are_read_or_refused(saver, tmp_path):
    path, generator, refused = tmp_path / "weights", random.Random(0), 0
    SAVERS[saver](tied(0), str(path))
    whole = path.read_bytes()
    for _ in range(150):
        data = bytearray(whole)
        data[generator.randrange(len(data))] = generator.randrange(256)
        path.write_bytes(data[: generator.choice([len(data)] * 4 + [generator.randrange(1, len(data))])])
        try:
            for weight in read_weights(path).values():
                assert weight.numpy().shape == weight.dims
        except ConversionError:
            refused += 1
    assert 0 < refused < 150
