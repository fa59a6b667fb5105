"""The rules, against the answers that MegEngine 1.13.0 gave for the networks in `networks.py`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_ir import DataType

from converter import convert
from converter.errors import UnsupportedModelError, UsageError
from converter.ir.builder import Builder
from converter.targets.onnxruntime.checks import spell_out_checks
from converter_frontends.megengine.element_types import Quantized
from converter_frontends.megengine.rules.quantization import integers
from converter_frontends.megengine.traced.rules.indexing import one_hot
from tests.support import assert_close, operators, run_onnx
from tests.versions import is_older, needs

FIXTURES = Path(__file__).with_name("fixtures")
MODELS = sorted(path for path in FIXTURES.glob("*.*.*") if path.suffix != ".npz" and "stateful" not in path.name)


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.name)
def test_gives_the_recorded_answers(model, matches_record):
    if model.name.startswith("detection.") and is_older("onnxruntime", "1.32"):
        pytest.skip("this onnxruntime has no kernel for DeformConv")
    matches_record(model)


def test_a_tensor_that_the_module_writes_to_becomes_state(tmp_path):
    report = convert(FIXTURES / "stateful.traced.tm", tmp_path / "m.onnx", verify=False)
    assert (report.inputs[-1].name, report.outputs[-1].name) == ("cache", "cache_next")
    x, cache = np.float32([1, 2, 3]), np.zeros((4, 3), np.float32)
    for calls, position in enumerate([0, 2, 3], start=1):
        total, cache = run_onnx(tmp_path / "m.onnx", x, np.int32([position]), cache)
        assert_close(total, calls * x)


@pytest.mark.parametrize("after", ["an input", "a product"])
@needs("onnxruntime", "1.32", "QuantizeLinear at opset 23")
def test_quantizing_rounds_halves_away_from_zero(after):
    b, x = Builder(), np.arange(-9, 10, dtype=np.float32) / 4
    fed = b.input("x", DataType.FLOAT, [19])
    fed = fed if after == "an input" else b.MatMul(fed, np.eye(19, dtype=np.float32))
    model = b.finish({"y": integers(b, fed, Quantized(DataType.INT8, 0.5))})
    assert_close(run_onnx(model, x)[0], np.trunc(2 * x + np.copysign(0.5, x)).astype(np.int8))


def test_one_hot_stops_where_megengine_does():
    b = Builder()
    model = b.finish({"y": one_hot(b, b.input("ids", DataType.INT32, [2]), 3)})
    spell_out_checks(model)
    assert run_onnx(model, np.int32([2, 0]))[0].tolist() == [[0, 0, 1], [1, 0, 0]]
    for wrong in (-1, 3):
        with pytest.raises(Exception, match="check: indices below"):
            run_onnx(model, np.int32([wrong, 0]))


def test_float16_stays_float16(matches_record):
    report = matches_record(FIXTURES / "half.mge", tolerance=1e-2)
    assert {tensor.type for tensor in [*report.inputs, *report.outputs]} == {"float16"}


@pytest.mark.parametrize("name", ["int8.v1.mge", "int8.traced.tm", "qat.traced.tm"])
def test_quantized_filters_are_stored_in_8_bits(name, tmp_path):
    convert(FIXTURES / name, tmp_path / "m.onnx", verify=False)
    graph = onnx.load(tmp_path / "m.onnx").graph
    stored = {tensor.name: tensor.data_type for tensor in graph.initializer}
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    assert {stored[sources[node.input[1]]] for node in graph.node if node.op_type == "Conv"} == {onnx.TensorProto.UINT8}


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
