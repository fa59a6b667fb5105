"""Loading a script, choosing its method, and naming its inputs and outputs."""

import json
import warnings
import zipfile
from typing import NamedTuple

import onnx
import pytest
import torch
from torch import Tensor, nn

from converter import convert
from converter.errors import UnreadableModelError, UnsupportedModelError, UsageError, VerificationError
from converter.ir.origins import origins_of
from converter.options import Options
from converter.system.source import Source
from converter_frontends.pytorch import frontend
from converter_frontends.pytorch.rules import rule
from tests.frontends.pytorch.modules import assert_same_answers, numbers
from tests.frontends.pytorch.torchscript.scripts import save, scripted, traced
from tests.support import assert_close, command, run_onnx
from tests.versions import needs_torchscript

pytestmark = needs_torchscript()


class Result(NamedTuple):
    total: Tensor
    parts: dict[str, Tensor]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Sequential(nn.Linear(4, 4), nn.Dropout()) for _ in range(2)])
        self.words = nn.Embedding(5, 4)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x

    @torch.jit.export
    def encode(self, ids, extras: list[Tensor], scale: float = 1.0, bias: Tensor | None = None):
        y = self.words(ids) * scale + extras[0] - extras[1]
        return Result(y.sum(), {"words": y if bias is None else y + bias})


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return save(scripted(Model()), tmp_path_factory.mktemp("script") / "model.pt")


def test_a_file_needs_trust(file, tmp_path):
    assert "--trust-code" in command(file, "--input-shape", "2,4", "-o", tmp_path / "m.onnx", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_live_module_is_converted_as_in_eval_mode_and_left_as_it_was(tmp_path):
    script = scripted(Model())
    report = convert(script, tmp_path / "m.onnx", input_shapes={"": "batch,4"}, verify=True)
    assert script.training
    assert "training mode" in json.dumps(report.notes)
    assert_same_answers(tmp_path / "m.onnx", script.eval(), [numbers(7, 4)])


def test_a_frozen_module_and_a_live_trace(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        frozen = torch.jit.freeze(scripted(Model().eval()))
    for script in (frozen, traced(lambda x: (x.long() * 0.5).reshape(x.size(0) * 2, -1), numbers(2, 4))):
        convert(script, tmp_path / "m.onnx", input_shapes={"x": "batch,4"}, verify=True)
        assert_same_answers(tmp_path / "m.onnx", script, [numbers(7, 4)])


def test_method_arguments_and_names(file, tmp_path):
    shapes = {"ids": "count", "extras_1": "4", "extras_0": "count,4"}
    options = {"method": "encode", "args": {"scale": 2}, "input_shapes": shapes, "input_types": {"ids": "int64"}}
    convert(file, tmp_path / "m.onnx", trust_code=True, verify=True, **options)
    graph = onnx.load(tmp_path / "m.onnx", load_external_data=False).graph
    assert [x.name for x in graph.input] == ["ids", "extras_0", "extras_1"]
    assert [y.name for y in graph.output] == ["total", "parts_words"]
    ids, extras = torch.tensor([4, 0, 1]), [numbers(3, 4), numbers(4)]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        expected = torch.jit.load(file).encode(ids, extras, 2.0)
    assert_close(run_onnx(tmp_path / "m.onnx", ids, *extras)[1], expected.parts["words"])


def test_origins_and_weights_are_named_by_module_path(file):
    (model,) = frontend.load(
        Source(file), Options.of(trust_code=True, input_shapes={"x": "2,4"}).source
    ).models.values()
    layers = [node for node in model.graph if node.op_type == "Gemm"]
    assert [origins_of(node)[0] for node in layers] == [("aten.linear", "blocks.0.0"), ("aten.linear", "blocks.1.0")]
    assert layers[1].inputs[1].name == "blocks.1.0.weight"


@pytest.mark.parametrize("trace", [False, True])
def test_a_wrong_rule_is_found_and_its_layer_named(trace, tmp_path, monkeypatch):
    relu = nn.ReLU(inplace=True)
    model = nn.Sequential(nn.Linear(4, 4), relu, nn.Sequential(nn.Linear(4, 4), nn.Tanh()), nn.Linear(4, 2)).eval()
    monkeypatch.setitem(rule.rules, "aten.tanh", lambda b, x: b.Sin(x))
    with pytest.raises(VerificationError, match=r"Tanh.*'2\.1'|'2\.1'.*Tanh"):
        script = traced(model, numbers(2, 4)) if trace else scripted(model)
        convert(script, tmp_path / "m.onnx", sample=(numbers(2, 4) * 5,), verify=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "--input-shape x="),
        ({"method": "encoder"}, "did you mean 'encode'"),
        ({"input_shapes": {"y": "2,4"}}, "no input or argument 'y'"),
        ({"input_shapes": {"x": "2,5"}}, "does not run on its example inputs.*cannot be multiplied"),
        ({"input_shapes": {"x": "2,4"}, "weights": "w.pt"}, "--weights does not apply"),
    ],
)
def test_wrong_use(file, tmp_path, options, cause):
    with pytest.raises(UsageError, match=cause):
        convert(file, tmp_path / "m.onnx", trust_code=True, **options)


def test_a_damaged_file(file, tmp_path):
    with zipfile.ZipFile(file) as whole, zipfile.ZipFile(tmp_path / "damaged.pt", "w") as damaged:
        for name in whole.namelist():  # with new CRCs, so that PyTorch gets to see it
            damaged.writestr(name.replace("__torch__", "__tarch__"), whole.read(name))
    with pytest.raises(UnreadableModelError, match="PyTorch cannot load"):
        convert(tmp_path / "damaged.pt", tmp_path / "m.onnx", trust_code=True, input_shapes={"x": "2,4"})


class Stateful(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how, self.calls, self.seen = how, 0, [0]
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        if self.how == "calls":
            self.calls += 1
        elif self.how == "seen":
            self.seen.append(1)
        else:
            self.total[0] += 1
        return x + self.calls + len(self.seen) + self.total


@pytest.mark.parametrize("how", ["calls", "seen", "total"])
def test_state_is_refused_and_not_changed(how, tmp_path):
    script = scripted(Stateful(how))
    with pytest.raises(UnsupportedModelError, match=f"changes '{how}' each time"):
        convert(script, tmp_path / "m.onnx", input_shapes={"x": "2"})
    assert (script.calls, len(script.seen), script.total.sum()) == (0, 1, 0)
