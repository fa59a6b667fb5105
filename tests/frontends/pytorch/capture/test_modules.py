"""Live modules: their inputs, outputs, sizes and modes."""

from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from converter import convert
from converter.errors import UnsupportedModelError, UsageError
from tests.frontends.pytorch.modules import Function, assert_same_answers, check, numbers

Pair = namedtuple("Pair", "low high")


@dataclass
class Result:
    scores: torch.Tensor
    bounds: Pair
    layers: list
    missing: None = None


class Named(nn.Module):
    def forward(self, Image, extras, unused, scale=1.0):
        y = Image * scale + extras["shift"]
        return Result(y, Pair(y - 1, y + 1), [y * 2, y * 3])


def names(tensors):
    return [tensor.name for tensor in tensors]


def test_inputs_and_outputs_keep_their_names_and_order(tmp_path):
    sample = {"unused": numbers(1), "scale": 2.0, "extras": {"shift": numbers(3)}, "Image": numbers(2, 3)}
    report = convert(Named(), tmp_path / "m.onnx", sample=sample, verify=True)
    assert names(report.inputs) == ["Image", "extras_shift", "unused"]
    assert names(report.outputs) == ["scores", "bounds_low", "bounds_high", "layers_0", "layers_1"]


def test_an_exported_program_keeps_its_names_and_dynamic_sizes(tmp_path):
    class Model(nn.Module):
        def forward(self, Image, input, times):
            return {"sum": Image + input * times, "pair": (Image.min(), Image.max())}, None

    batch = {0: torch.export.Dim("batch", max=8)}
    program = torch.export.export(Model(), (numbers(2, 3), numbers(2, 1), 4), dynamic_shapes=(batch, batch, None))
    torch.export.save(program, tmp_path / "m.pt2")
    for model in (program, tmp_path / "m.pt2"):
        report = convert(model, tmp_path / "m.onnx", input_shapes={"Image": "rows,3"}, verify=True)
        assert [(x.name, list(x.shape)) for x in report.inputs] == [("Image", ["rows", 3]), ("input", ["rows", 1])]
        assert names(report.outputs) == ["sum", "pair_0", "pair_1"]
        assert report.checks[:2] == ["rows <= 8", "rows > 0 in min_1"]
        assert report.verification.samples == 4


def test_a_module_in_training_mode_is_handed_back_unchanged(tmp_path):
    module = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.ReLU().eval())
    report = convert(module, tmp_path / "m.onnx", input_shapes={"input": "batch,3"}, verify=True)
    assert any("training mode" in note for note in report.notes)
    assert [part.training for part in module] == [True, True, False]
    assert module[0].num_batches_tracked == 0
    assert_same_answers(tmp_path / "m.onnx", module.eval(), (numbers(1, 3),))


def test_a_divisibility_is_reported_and_fixes_nothing(tmp_path):
    def patches(x):
        assert x.size(1) % 32 == 0
        return x.reshape(x.size(0), -1, 32).sum(2)

    module = Function(patches)
    report = convert(module, tmp_path / "m.onnx", sample=(numbers(1, 64),), input_shapes={"x_0": "batch,height"})
    assert report.checks == ["height % 32 == 0"]
    assert report.verification.samples == 4
    assert_same_answers(tmp_path / "m.onnx", module, (numbers(3, 32),))


def test_len_fixes_no_size(tmp_path):
    class Model(nn.Module):
        def forward(self, x):
            return x.view(len(x), -1) / len(x.shape) + len(x)

    convert(Model(), tmp_path / "m.onnx", input_shapes={"x": "batch,3,2"})
    assert_same_answers(tmp_path / "m.onnx", Model(), (numbers(5, 3, 2),))
    assert "len" not in globals()


def test_an_einsum_of_three_operands_fixes_no_size():
    runs = [(numbers(rows, 3), numbers(3, 4), numbers(4, 2)) for rows in (2, 5)]
    check(lambda *x: torch.einsum("ij,jk,kl->il", *x), *runs, shapes=["rows,3"])


def test_a_sample_for_a_captured_graph_may_be_bfloat16(tmp_path):
    sample = (numbers(2, 3).bfloat16(),)
    program = torch.export.export(Function(lambda x: x.float() * 2), sample)
    assert convert(program, tmp_path / "m.onnx", sample=sample).inputs[0].type == "bfloat16"


def test_input_types_that_the_model_does_not_take_are_cast(tmp_path):
    class Model(nn.Linear):
        def forward(self, image, ids):
            return super().forward(image) + nn.functional.one_hot(ids, 2)

    shapes, types = {"image": "1,3", "ids": "1"}, {"image": "uint8", "ids": "int32"}
    report = convert(Model(3, 2), tmp_path / "m.onnx", input_shapes=shapes, input_types=types, verify=True)
    assert {x.name: x.type for x in report.inputs} == types
    sample = (numbers(1, 3).double(),)
    report = convert(nn.Linear(3, 2), tmp_path / "m.onnx", sample=sample, input_types={"": "float32"}, verify=True)
    assert report.inputs[0].type == "float32"


def test_smaller_sizes_are_made_up_where_the_model_refuses_the_first(tmp_path):
    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.sliced, self.indexed = nn.Parameter(numbers(20)), nn.Embedding(10, 1)

        def forward(self, x):
            return x + self.sliced[: x.size(1)] + self.indexed(torch.arange(x.size(1)))[:, 0]

    report = convert(Positions(), tmp_path / "m.onnx", input_shapes={"x": "batch,length"}, verify=True)
    assert report.verification.samples == 4


@pytest.mark.parametrize(
    ("function", "sample"), [(lambda x: x * len([0] * x.size(0)), numbers(2, 4)), (lambda x: x.view(4), numbers(1, 4))]
)
def test_a_dimension_that_the_model_fixes_is_refused_by_name(function, sample, tmp_path):
    with pytest.raises(UnsupportedModelError, match="'rows' cannot be dynamic"):
        convert(Function(function), tmp_path / "m.onnx", sample=(sample,), input_shapes={"x_0": "rows,4"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--input-shape input="),
        ({"input_shapes": {"inptu": "1,3"}}, "did you mean 'input'"),
        ({"sample": {"x": numbers(1, 3)}}, "no input or argument 'x'"),
        ({"input_shapes": {"input": "1,5"}}, r"does not run on its example inputs \(input: float32\[1, 5\]"),
        ({"input_shapes": {"input": "1,3"}, "method": "foward"}, "did you mean 'forward'"),
        ({"input_shapes": {"input": "n,n"}, "sample": (numbers(2, 3),)}, "'n' is both 2 and 3"),
    ],
)
def test_wrong_use(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        convert(nn.Linear(3, 2), tmp_path / "m.onnx", **options)
