"""TorchScript's own operators, and PyTorch's layers as it compiles them."""

import enum
import math

import pytest
import torch
from torch import Tensor, nn

from converter import convert
from converter.errors import UnsupportedModelError
from converter_frontends.pytorch.rules import rule
from tests.frontends.pytorch.modules import numbers
from tests.frontends.pytorch.torchscript.scripts import check, save, scripted, traced
from tests.support import assert_close, run_onnx
from tests.versions import needs_torchscript

pytestmark = needs_torchscript()

RUNS = [(numbers(2, 6),), (numbers(7, 6),)]


def arithmetic(x):
    n, mode = x.size(0), "Mean-pool" if x.size(1) == 6 else ""
    whole = [n // 2, -n // 2, -n % 3, abs(3 - n), min(n, 4), max([n, 3, 1]), math.ceil(n / 3), int(n * -0.7), len(x)]
    real = [n / 4, math.sqrt(n), float(n) ** -0.5, math.log(n), round(n / 2), float(x[0, 0]), n**2, n * 0.1 % 0.3]
    flags = [n > 2 and n != 3, not bool(n - 2), n in [1, 2], x.shape == [2, 6], x.is_floating_point()]
    names = mode.lower().split("-")
    y = x.mean(1) if names[0] == "mean" and f"{names[1]}{x.dim()}".endswith("l2") else x.sum(1)
    return torch.tensor(whole), torch.tensor(real), torch.tensor(flags), y, torch.tensor([[1.5], [2.0]])


def containers(x):
    shape = list(x.shape)
    shape.insert(1, 2)
    shape[-1] = 3
    parts = list(x.chunk(3, 1))[::-1] + [x] * 2
    parts.extend([x + 1])
    parts.reverse()
    del parts[1]
    alias = parts
    alias.append(parts.pop(0)[:, :1])
    table = {"b": x, "a": -x}
    table.update({"c": x * 3})
    picked = [table[key] for key in table] + [table.get("z", x)]
    head: list[int] = x.argmax(0)[:2].tolist()
    return x.view(shape), torch.cat(parts, 1), torch.stack(picked), x[head[1]], "a" in table


def casts_and_writes(x):
    y = x * 4
    y.to(torch.int32).add_(1)
    y.float().mul_(2)
    y.to(torch.float32, copy=True).zero_()
    y.unsqueeze_(0)
    with torch.no_grad():
        z = torch.zeros(y.shape, dtype=torch.float64, device=y.device)
    torch.add(z, y, out=z)
    return y, z, (y > 0).sum(), y.to(torch.uint8 if y.dtype == torch.float32 else torch.int8)[:, :0]


def forked(x):
    axes = list(range(x.dim()))
    axes.remove(0)
    return torch.jit.wait(torch.jit.fork(casts_and_writes, abs(x)))[0].sum(axes)


@pytest.mark.parametrize("function", [arithmetic, containers, casts_and_writes, forked])
def test_numbers_strings_and_containers(function):
    check(function, *RUNS, x="rows,6")


class Mode(enum.Enum):
    UP = "up"
    DOWN = "down"


class Scaler:
    def __init__(self, factor: float):
        self.factor = factor

    def apply(self, x: Tensor) -> Tensor:
        return x * self.factor


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.mode, self.scaler, self.offsets = Mode.DOWN, Scaler(3.0), {"down": [1, 2]}
        self.layers = nn.ModuleDict({"first": nn.Linear(6, 6), "second": nn.PReLU()})
        self.last, self.positive = torch.zeros(1), torch.zeros(1)

    def forward(self, x):
        for layer in self.layers.values():
            x = layer(x)
        if x.sum() > 0:
            self.positive = nn.functional.dropout(x, 0.5, self.training, inplace=True)
        self.last = Scaler(0.5).apply(x) if self.mode == Mode.UP else self.scaler.apply(x)
        return self.last + self.offsets[self.mode.value][1]


def test_enums_objects_and_attributes():
    check(Holder().eval(), *RUNS, x="rows,6")


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4), nn.ReLU(inplace=True),
            nn.MaxPool2d(2), nn.Upsample(scale_factor=2.0), nn.InstanceNorm2d(4), nn.ConvTranspose2d(4, 4, 2),
            nn.GroupNorm(2, 4), nn.Dropout2d(), nn.AdaptiveAvgPool2d((2, 2)), nn.Flatten(2),
        )  # fmt: skip
        self.recurrent = nn.LSTM(4, 2, batch_first=True, bidirectional=True)
        self.transformer = nn.Transformer(4, 2, 1, 1, 8, batch_first=True)

    def forward(self, x):
        y = self.recurrent(self.image(x))[0]
        return self.transformer(y, y[:, 1:])


@pytest.mark.parametrize("trace", [False, True])
def test_layers(trace):
    sample, model = (numbers(2, 2, 6, 8),), Layers().eval()
    check(traced(model, *sample) if trace else model, sample, (numbers(3, 2, 10, 6),), x="batch,2,height,width")


class Fused(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.post = nn.TransformerEncoderLayer(8, 2, 6, batch_first=True)
        self.pre = nn.TransformerEncoderLayer(8, 2, 6, activation="gelu", batch_first=True, norm_first=True)

    def forward(self, x):
        padding = (torch.arange(x.size(1)) > 1) & (x[..., 0] > 0)
        future = torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(1)
        return self.attention(x, x, x, padding), self.post(x, src_key_padding_mask=padding), self.pre(x, future)


def test_fused_transformer_layers():
    model = Fused().eval().requires_grad_(False)
    script = traced(model, numbers(2, 5, 8))
    assert "_transformer_encoder_layer_fwd" in str(script.inlined_graph)
    check(model, (numbers(2, 5, 8),), (numbers(3, 4, 8),), x="batch,length,8")
    check(script, (numbers(2, 5, 8),), (numbers(3, 4, 8),), x="batch,length,8")


def test_a_file_made_for_a_gpu(tmp_path):
    def function(x):
        return x.to(torch.device("cuda:1")) + torch.ones(6, device="cuda")

    file = save(scripted(function), tmp_path / "m.pt")
    convert(file, tmp_path / "m.onnx", sample=RUNS[0], trust_code=True, verify=True)
    assert_close(run_onnx(tmp_path / "m.onnx", *RUNS[0])[0], RUNS[0][0] + 1)


def test_a_custom_operator_with_a_rule(monkeypatch):
    library = torch.library.Library("scripted", "DEF")
    library.define("times(Tensor x, float factor) -> Tensor")
    library.impl("times", torch.mul, "CPU")
    monkeypatch.setitem(rule.rules, "scripted.times", lambda b, x, factor: b.Mul(x, factor))

    def function(x):
        return torch.ops.scripted.times(x, 2.5)

    check(function, *RUNS, x="rows,6")


def test_each_needed_operator_that_has_no_rule_is_named(monkeypatch):
    monkeypatch.delitem(rule.rules, "aten.linalg_qr")

    def function(x):
        unused = torch.linalg.eigvalsh(x @ x.t())
        print(unused)
        return torch.linalg.qr(x)[0] + 1, x * hash(x.size(0))

    with pytest.raises(UnsupportedModelError) as refusal:
        check(function, *RUNS, x="rows,6")
    assert [problem.operator for problem in refusal.value.problems] == ["aten.linalg_qr", "aten.hash"]
