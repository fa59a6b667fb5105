"""What the driver does around the rules: decomposing, checking results, and recording inner values."""

import pytest
import torch
from torch import nn

from converter import convert
from converter.errors import Refusal, UnsupportedModelError, VerificationError
from converter_frontends.pytorch.rules import rule
from tests.frontends.pytorch.modules import Function, check, numbers


def test_an_operator_with_no_rule_is_decomposed(monkeypatch):
    for name in ("aten.hstack", "aten.rot90", "aten.hardswish", "aten.stack"):
        monkeypatch.delitem(rule.rules, name, raising=False)

    def decomposed(x):
        return torch.hstack([x, x]), x.rot90(), nn.functional.hardswish(x + 1, inplace=True), torch.stack([x, x])

    check(decomposed, (numbers(2, 3),), (numbers(5, 3),), shapes=["rows,3"])


def test_an_operator_whose_rule_refuses_is_decomposed(monkeypatch):
    def refuse(b, x):
        raise Refusal("not this one")

    monkeypatch.setitem(rule.rules, "aten.silu", refuse)
    check(nn.functional.silu, (numbers(3),))


def test_a_rule_for_real_tensors_refuses_complex_ones(monkeypatch, tmp_path):
    monkeypatch.setitem(rule.rules, "aten.tanh", lambda b, x: b.cast(x, b.dtype(x)))
    with pytest.raises(UnsupportedModelError, match="does not take complex tensors"):
        convert(Function(torch.tanh), tmp_path / "m.onnx", sample=(numbers(2) * 1j,))


def test_a_decomposition_that_would_fix_a_size_is_refused(monkeypatch, tmp_path):
    layer = nn.LSTM(3, 4, proj_size=2)
    with pytest.raises(UnsupportedModelError, match="projection"):
        convert(layer, tmp_path / "m.onnx", input_shapes={"input": "time,1,3"}, verify=False)


def test_one_run_lists_every_problem_but_none_that_the_outputs_do_not_need(monkeypatch, tmp_path):
    for name in ("aten.linalg_qr", "aten.histc", "aten.geqrf"):
        monkeypatch.delitem(rule.rules, name)

    def unsupported(x):
        torch.linalg.qr(x)
        return torch.geqrf(torch.histc(x, 3).diag())

    with pytest.raises(UnsupportedModelError) as caught:
        convert(Function(unsupported), tmp_path / "m.onnx", sample=(numbers(3, 3),))
    assert [problem.operator for problem in caught.value.problems] == ["aten.histc", "aten.geqrf"]
    assert "test_lowering.py:" in str(caught.value)
    assert list(tmp_path.iterdir()) == []


def test_a_rule_that_contradicts_the_declared_shape_is_refused(monkeypatch, tmp_path):
    monkeypatch.setitem(rule.rules, "aten.tanh", lambda b, x: b.Concat(x, x, axis=0))
    with pytest.raises(UnsupportedModelError, match=r"gives the shape \[6\], and the graph declares \[3\]"):
        convert(nn.Tanh(), tmp_path / "m.onnx", sample=(numbers(3),))


def test_a_wrong_rule_is_traced_to_its_layer_past_later_writes(monkeypatch, tmp_path):
    monkeypatch.setitem(rule.rules, "aten.tanh", lambda b, x: b.Sigmoid(x))
    torch.manual_seed(0)
    relu = nn.ReLU(inplace=True)
    module = nn.Sequential(nn.Linear(4, 8), relu, nn.Linear(8, 8), relu, nn.Sequential(nn.Tanh()), nn.Linear(8, 2))
    with pytest.raises(VerificationError) as caught:
        convert(module, tmp_path / "m.onnx", sample=(numbers(3, 4),))
    assert (caught.value.problems[0].name, caught.value.problems[0].operator) == ("4.0", "aten.tanh")


def test_a_write_inside_a_decomposition_is_not_dropped(monkeypatch):
    monkeypatch.delitem(rule.rules, "aten.diagonal_scatter")
    with pytest.raises(UnsupportedModelError, match="a write through aten"):
        check(torch.diagonal_scatter, (numbers(3, 3), numbers(3) + 9))
