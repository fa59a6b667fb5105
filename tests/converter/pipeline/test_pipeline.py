import json

import numpy as np
import onnx
import pytest

import converter
from converter import UnreadableModelError, UnsupportedModelError, UsageError, convert
from converter.formats import onnx_file as backend
from tests.models import TEXT, TEXT_WEIGHTS, contents, images, saved
from tests.support import assert_close, run_onnx


@pytest.fixture
def source(tmp_path):
    return saved(tmp_path / "net.onnx")


def test_large_weights_go_aligned_to_a_data_file(source, tmp_path):
    out = tmp_path / "repo" / "1" / "model.onnx"
    report = convert(source, out)
    assert report.files == [str(out), f"{out}.data"]
    tensors = onnx.load(out, load_external_data=False).graph.initializer
    places = {tensor.name: {entry.key: entry.value for entry in tensor.external_data} for tensor in tensors}
    assert places["b1"] == {}
    assert places["w2"] == {"location": "model.onnx.data", "offset": "4096", "length": "9216"}
    assert_close(run_onnx(out, images())[0], run_onnx(source, images())[0])


def test_inline_weights_give_one_file_with_the_same_model(source, tmp_path):
    assert convert(source, tmp_path / "one.onnx", inline_weights=True).files == [str(tmp_path / "one.onnx")]
    convert(source, tmp_path / "two.onnx", data="parts/weights.bin")
    one, two = (onnx.load(tmp_path / name).graph for name in ("one.onnx", "two.onnx"))
    assert [(w.name, w.raw_data) for w in one.initializer] == [(w.name, w.raw_data) for w in two.initializer]
    assert one.node == two.node


def test_inline_weights_past_the_limit_are_refused(source, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "MESSAGE_LIMIT", 10_000)
    with pytest.raises(UsageError, match="at most 2 GiB"):
        convert(source, tmp_path / "new" / "out.onnx", inline_weights=True)
    assert list(contents(tmp_path)) == ["net.onnx"]


def test_what_shape_inference_reads_stays_inline(tmp_path):
    outputs = ", ".join(f"y{index}" for index in range(200))
    text = f"""<ir_version: 10, opset_import: ["" : 21]>
    many (float[200] x) => (float[200] y) {{ {outputs} = Split(x, sizes)  y = Concat<axis = 0>({outputs}) }}"""
    source = saved(tmp_path / "m.onnx", text, {"sizes": np.ones(200, np.int64)})
    assert len(convert(source, tmp_path / "out.onnx", optimize=False).files) == 1


def test_the_consumer_gets_its_names_types_layout_and_metadata(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21]>
    nhwc (float[n, 4, 5, 3] x) => (float[n, 4, 5, 3] y) { y = Mul(x, gains) }"""
    source, out = saved(tmp_path / "m.onnx", text, {"gains": np.array([1, 2, 3], np.float32)}), tmp_path / "out.onnx"
    report = convert(
        source,
        out,
        rename={"x": "y", "y": "x"},
        input_types={"": "UINT8"},
        channels_first=["x", "y"],
        metadata={"licence": "MIT"},
    )
    assert report.to_dict()["inputs"] == [{"name": "y", "type": "uint8", "shape": ["n", 3, 4, 5]}]
    assert report.to_dict()["outputs"] == [{"name": "x", "type": "float32", "shape": ["n", 3, 4, 5]}]
    assert report.verification.status == "passed"
    assert run_onnx(out, y=np.full((1, 3, 4, 5), 200, np.uint8))[0][0, :, 0, 0].tolist() == [200, 400, 600]
    assert {entry.key: entry.value for entry in onnx.load(out).metadata_props}["licence"] == "MIT"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"score": "y"}}, "did you mean 'scores'"),
        ({"rename": {"scores": "x"}}, "name that is not in use"),
        ({"input_types": {"x": "flaot32"}}, "did you mean 'float32'"),
        ({"input_shapes": {"y": "1,2"}}, "no input 'y'"),
        ({"channels_first": ["scores"]}, "no spatial axes"),
        ({"opset": 12}, "from 13"),
        ({"opsett": 17}, "did you mean 'opset'"),
        ({"to": "ir", "opset": 17}, "--opset does not go with --to ir"),
        ({"signature": "serve"}, "--signature does not apply"),
        ({"data": "../weights"}, "not beside the model"),
        ({"data": "net.onnx"}, "overwrite"),
        ({"data": "out.onnx"}, "would both be"),
        ({"from_": "caffe"}, "use --from onnx"),
        ({"quantize": "static"}, "--calibration"),
    ],
)
def test_wrong_use_says_what_to_do_and_changes_nothing(source, tmp_path, options, message):
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=message):
        convert(source, tmp_path / "out.onnx", **options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\xff\xd8\xff\xe0 a photograph", "not a model in any format"),
    ],
)
def test_a_file_that_is_no_model_is_unreadable(tmp_path, content, message):
    if content is not None:
        (tmp_path / "m.bin").write_bytes(content)
    with pytest.raises(UnreadableModelError, match=message):
        convert(tmp_path / "m.bin", tmp_path / "out.onnx")


def test_an_invalid_result_leaves_the_old_files(source, tmp_path):
    convert(source, tmp_path / "out.onnx")
    text = """<ir_version: 10, opset_import: ["" : 21]>
    misfit (float[2, 3] x) => (float[2, 5] y) { y = MatMul(x, w) }"""
    broken = saved(tmp_path / "broken.onnx", text, {"w": (400, 5)})
    before = contents(tmp_path)
    with pytest.raises(UnsupportedModelError) as caught:
        convert(broken, tmp_path / "out.onnx")
    assert contents(tmp_path) == before
    assert json.loads(json.dumps(caught.value.report.to_dict()))["status"] == "failed"


def test_the_default_output_is_the_stem_in_the_current_folder(source, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert convert(source).files == ["net.onnx", "net.onnx.data"]
    assert convert(source, to="ir").files == ["net.cir"]
    assert converter.inspect(convert(source, "other.cir").files[0]).source == {"framework": "onnx", "format": "cir"}
    assert convert(source, "dir/").files[0] == "dir/net.onnx"


def test_inspect_counts_operators_and_finds_the_weights(tmp_path):
    found = converter.inspect(saved(tmp_path / "m.onnx", TEXT, TEXT_WEIGHTS), graph=True)
    assert found.operators == {"MatMul": 3, "Gather": 1, "Tanh": 1, "Add": 1, "LayerNormalization": 1}
    assert (found.parameters, found.bytes) == (38464, 4 * 38464)
    assert list(found.weight_files.values()) == [4 * 38400]
    assert "b: float32[batch, length, 100] = MatMul(a, <up: float32[64, 100]>)  # MatMul up" in found.graph
