"""The rules, against the answers that MegEngine 1.13.0 gave for the networks in `networks.py`."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from converter import convert
from converter.errors import UnsupportedModelError, UsageError
from tests.support import assert_close, operators, run_onnx

FIXTURES = Path(__file__).with_name("fixtures")
MODELS = sorted(path for path in FIXTURES.glob("*.*.*") if path.suffix != ".npz" and "stateful" not in path.name)


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.name)
def test_gives_the_recorded_answers(model, matches_record):
    matches_record(model)


def test_a_module_that_keeps_state_between_runs_is_refused(tmp_path):
    with pytest.raises(UnsupportedModelError, match="writes to a tensor of the module"):
        convert(FIXTURES / "stateful.traced.tm", tmp_path / "m.onnx", verify=False)


def test_float16_stays_float16(matches_record):
    report = matches_record(FIXTURES / "half.mge", tolerance=1e-2)
    assert {tensor.type for tensor in [*report.inputs, *report.outputs]} == {"float16"}


@pytest.mark.parametrize("name", ["int8.v1.mge", "int8.traced.tm", "qat.traced.tm"])
def test_quantized_filters_are_stored_as_int8(name, tmp_path):
    convert(FIXTURES / name, tmp_path / "m.onnx", verify=False)
    graph = onnx.load(tmp_path / "m.onnx").graph
    stored = {tensor.name: tensor.data_type for tensor in graph.initializer}
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    assert {stored[sources[node.input[1]]] for node in graph.node if node.op_type == "Conv"} == {onnx.TensorProto.INT8}


@pytest.mark.parametrize("name", ["packed.nchw44.mge", "packed.nchw88.mge"])
def test_packed_channels_leave_no_transposes(name, tmp_path):
    convert(FIXTURES / name, tmp_path / "m.onnx", verify=False)
    assert "Transpose" not in operators(tmp_path / "m.onnx")


def test_a_clip_that_the_dump_lost_is_pointed_out(tmp_path):
    notes = convert(FIXTURES / "elementwise.default.mge", tmp_path / "m.onnx", verify=False).notes
    assert any("F.clip" in note for note in notes)
    assert not convert(FIXTURES / "elementwise.kept.mge", tmp_path / "m.onnx", verify=False).notes


@pytest.mark.parametrize("name", ["layers.mge", "layers.traced.tm"])
def test_sizes_can_be_dynamic(name, tmp_path):
    shape = {"": "batch,3,height,width"}
    convert(FIXTURES / name, tmp_path / "m.onnx", input_shapes=shape, verify=False)
    with np.load((FIXTURES / name).with_suffix(".npz")) as arrays:
        x, y = list(arrays.values())[:2]
    assert_close(run_onnx(tmp_path / "m.onnx", np.concatenate([x, -x, x]))[0][::2], np.concatenate([y, y]))
    assert run_onnx(tmp_path / "m.onnx", np.tile(x, (2, 1, 2, 3)))[0].shape == (2, 5)


def test_rules_follow_dynamic_sizes(matches_record):
    matches_record(FIXTURES / "shapes.traced.tm", input_shapes={"x": "n,4,h,w"})
    matches_record(FIXTURES / "convolutions.v1.mge", input_shapes={"x0": "n,4,h,6"})


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("shapes.v1.mge", "n,4,3,5", "'n' cannot be dynamic"),
        ("shapes.v1.mge", "3,4,3,5", "does not work at the sizes"),
        ("convolutions.traced.tm", "n,4,5,w", "'w' cannot be dynamic"),
    ],
)
def test_sizes_that_are_built_in_are_refused(name, shape, message, tmp_path):
    with pytest.raises(UnsupportedModelError, match=message):
        convert(FIXTURES / name, tmp_path / "m.onnx", input_shapes={"": shape}, verify=False)


def test_a_graph_can_be_cut_at_its_variables(tmp_path):
    with np.load(FIXTURES / "layers.npz") as arrays:
        fed, expected = arrays["inner:Pooling"], arrays["inner:TANH"]
    cut = {"input_tensors": ["Pooling"], "output_tensors": ["TANH"]}
    convert(FIXTURES / "layers.mge", tmp_path / "m.onnx", verify=False, **cut)
    assert_close(run_onnx(tmp_path / "m.onnx", Pooling=fed)[0], expected)
    with pytest.raises(UsageError, match="did you mean 'Pooling'"):
        convert(FIXTURES / "layers.mge", tmp_path / "m.onnx", output_tensors=["Poling"])
