import contextlib
import weakref

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from converter import UsageError, VerificationError, convert, verify
from converter.compression import calibration as module
from converter.weights import list_weights
from tests.models import TEXT, TEXT_WEIGHTS, contents, images, saved
from tests.onnx_support import fused_operators, rewriting_session
from tests.support import assert_close, command_json, run_onnx
from tests.versions import is_older, needs

OVERFLOWING = """
<ir_version: 10, opset_import: ["" : 21]>
overflowing (float[2, 32] x) => (float[2, 32] y) {
    [grow] a = MatMul(x, big)
    [grow_more] b = MatMul(a, bigger)
    [norm] y = LayerNormalization(b, gain)
}"""


@pytest.fixture
def calibration(tmp_path):
    (tmp_path / "typical").mkdir()
    for seed in range(4):
        np.savez(tmp_path / "typical" / f"{seed}.npz", x=images(4, seed))
    return tmp_path / "typical"


def types(path):
    return {weight.name: weight.type for weight in list_weights(path)}


@pytest.mark.parametrize(("precision", "name"), [("fp16", "float16"), ("bf16", "bfloat16")])
@pytest.mark.parametrize("model", [(), (TEXT, TEXT_WEIGHTS)], ids=["convnet", "text"])
def test_half_precision_halves_the_weights_and_keeps_the_interface(tmp_path, model, precision, name):
    source, out = saved(tmp_path / "m.onnx", *model), tmp_path / "out.onnx"
    report, plain = convert(source, out, precision=precision), convert(source, tmp_path / "plain.onnx")
    assert (report.inputs, report.outputs) == (plain.inputs, plain.outputs)
    assert report.compression.bytes_after < 0.51 * report.compression.bytes_before
    assert {weight.type for weight in list_weights(out) if weight.location} == {name}
    assert report.verification.status == "passed"
    assert report.compression.error_before < 1e-5 < report.compression.error_after
    assert any("float32 copy" in note for note in report.verification.notes)


def test_normalisations_and_the_sums_that_feed_them_stay_float32(tmp_path):
    convert(saved(tmp_path / "m.onnx", TEXT, TEXT_WEIGHTS), tmp_path / "out.onnx", precision="fp16", verify=False)
    graph = onnx.load(tmp_path / "out.onnx").graph
    found = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    assert [found[name] for name in "bdef"] == [TensorProto.FLOAT16] * 2 + [TensorProto.FLOAT] * 2


def test_a_mask_constant_stays_float32(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21]>
    masked (float[2, 32] x, bool[2, 32] keep) => (float[2, 32] y) { a = MatMul(x, w)  y = Where(keep, a, lowest) }"""
    source = saved(tmp_path / "m.onnx", text, {"w": (32, 32), "lowest": np.array(-3e38, np.float32)})
    convert(source, tmp_path / "out.onnx", precision="fp16")
    assert (
        run_onnx(tmp_path / "out.onnx", np.ones((2, 32), np.float32), np.zeros((2, 32), bool))[0] == np.float32(-3e38)
    ).all()


def test_overflow_names_the_layer_and_the_flag_that_mends_it(tmp_path):
    large = np.random.default_rng(0).normal(0, 200, (32, 32)).astype(np.float32)
    source = saved(tmp_path / "m.onnx", OVERFLOWING, {"big": large, "bigger": large.T.copy(), "gain": (32,)})
    with pytest.raises(VerificationError, match="--keep-fp32 grow_more") as caught:
        convert(source, tmp_path / "out.onnx", precision="fp16")
    assert caught.value.report.verification.cause == "--precision fp16"
    assert not (tmp_path / "out.onnx").exists()
    convert(source, tmp_path / "out.onnx", precision="fp16", keep_fp32=["grow_more"])
    assert (types(tmp_path / "out.onnx")["big"], types(tmp_path / "out.onnx")["bigger"]) == ("float16", "float32")


def test_fp32_widens_a_half_precision_model(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21]>
    half (float16[2, 32] x) => (float16[2, 32] y) { a = MatMul(x, w)  y = Tanh(a) }"""
    source = saved(tmp_path / "m.onnx", text, {"w": np.eye(32, dtype=np.float16)})
    convert(source, tmp_path / "out.onnx", precision="fp32")
    assert types(tmp_path / "out.onnx") == {"w": "float32"}
    x = np.linspace(-1, 1, 64, dtype=np.float16).reshape(2, 32)
    assert_close(run_onnx(tmp_path / "out.onnx", x)[0], np.tanh(x), 1e-3)


def test_dynamic_covers_products_and_embeddings(tmp_path):
    out = tmp_path / "out.onnx"
    report = convert(saved(tmp_path / "m.onnx", TEXT, TEXT_WEIGHTS), out, quantize="dynamic")
    assert {types(out)[name] for name in ("table", "up", "down", "head")} == {"int8"}
    assert report.compression.bytes_after < 0.3 * report.compression.bytes_before
    assert report.verification.cosine_similarity > 0.999
    assert "MatMulInteger" not in fused_operators(out)


@needs("onnxruntime", "1.32", "this fusion")
def test_int4_is_fused_by_onnxruntime_and_covers_gemm(tmp_path):
    for model, products in (((TEXT, TEXT_WEIGHTS), 3), ((), 1)):
        report = convert(saved(tmp_path / "m.onnx", *model), tmp_path / f"{products}.onnx", quantize="int4")
        assert report.verification.cosine_similarity > 0.99
        assert fused_operators(tmp_path / f"{products}.onnx").count("MatMulNBits") == products


def test_static_has_int8_weights_uint8_activations_and_int32_biases(tmp_path, calibration):
    out = tmp_path / "out.onnx"
    report = convert(saved(tmp_path / "m.onnx"), out, quantize="static", calibration=calibration)
    assert (types(out)["w2"], types(out)["b2"]) == ("int8", "int32")
    assert "uint8" in types(out).values()
    assert report.verification.cosine_similarity > 0.999
    assert fused_operators(out).count("QLinearConv") == 2


def test_int8_activations_are_symmetric_with_float_biases(tmp_path, calibration):
    out = tmp_path / "out.onnx"
    convert(saved(tmp_path / "m.onnx"), out, quantize="static", calibration=calibration, activations="int8")
    graph = onnx.load(out).graph
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zero_points = [tensors[node.input[2]] for node in graph.node if node.op_type == "QuantizeLinear"]
    assert len(zero_points) == 3
    assert all(point.dtype == np.int8 and point == 0 for point in zero_points)
    assert tensors["b2"].dtype == np.float32


def test_kept_weights_are_reported_and_a_pattern_must_match(tmp_path):
    source = saved(tmp_path / "m.onnx", TEXT, TEXT_WEIGHTS | {"up": (64, 300), "down": (300, 64)})
    report = convert(source, tmp_path / "out.onnx", quantize="dynamic", keep_fp32=["do*"])
    assert report.compression.unchanged == ["down"]
    with pytest.raises(UsageError, match="did you mean 'down'"):
        convert(source, tmp_path / "out.onnx", quantize="dynamic", keep_fp32=["dawn"])


def test_a_row_with_outliers_does_not_flatten_the_others(tmp_path):
    text = (
        """<ir_version: 10, opset_import: ["" : 21]> rows (float[2, 64] x) => (float[2, 64] y) { y = MatMul(x, w) }"""
    )
    source = saved(tmp_path / "m.onnx", text, {"w": (64, 64)})
    convert(source, tmp_path / "out.onnx", quantize="dynamic")
    x = np.float32(np.random.default_rng(0).normal(size=(2, 64)) * [[1], [1000]])
    assert_close(run_onnx(tmp_path / "out.onnx", x)[0][0], run_onnx(source, x)[0][0], 0.03)


def test_padding_is_left_out_only_for_a_quantized_model(tmp_path):
    source = saved(
        tmp_path / "m.onnx", TEXT.replace(" ids)", " ids, int64[batch, length] attention_mask)", 1), TEXT_WEIGHTS
    )
    sample = {"ids": [[5, 6, 0]], "attention_mask": [[1, 1, 0]]}
    notes = [
        convert(source, tmp_path / "o.onnx", sample=sample, quantize=how).verification.notes for how in (None, "int4")
    ]
    assert notes == [[], ["results at positions that attention_mask marks as padding were not compared"]]


def small(folder, graph, **weights):
    return saved(folder / "m.onnx", f'<ir_version: 10, opset_import: ["" : 21]> small {graph}', weights)


@pytest.mark.parametrize("mode", ["int4", "dynamic"])
def test_a_tied_output_layer_reads_the_embeddings_own_integers(tmp_path, mode):
    graph = """(int64[n, s] ids) => (float[n, s, 200] y) {
        e = Gather(table, ids)  a = Tanh(e)  t = Transpose(table)  y = MatMul(a, t) }"""
    out = tmp_path / "out.onnx"
    report = convert(small(tmp_path, graph, table=(200, 64)), out, quantize=mode)
    assert [weight.type for weight in list_weights(out) if weight.location] == ["int8"]
    assert report.verification.cosine_similarity > 0.9999
    assert "MatMulNBits" in fused_operators(out) or is_older("onnxruntime", "1.32")


@pytest.mark.parametrize("mode", ["dynamic", "static"])
def test_a_model_of_embeddings_alone_is_quantized(tmp_path, mode):
    source = small(tmp_path, "(int64[n] ids) => (float[n, 64] y) { y = Gather(table, ids) }", table=(200, 64))
    np.savez(tmp_path / "typical.npz", ids=[1, 2])
    report = convert(source, tmp_path / "out.onnx", quantize=mode, calibration=tmp_path if mode == "static" else None)
    assert (report.verification.status, types(tmp_path / "out.onnx")["table"]) == ("passed", "int8")


def test_int4_weights_that_branches_share_load_with_fusions_on(tmp_path):
    graph = """(float[2, 64] x, bool c) => (float[2, 64] y) { y = If(c) <
        then_branch = a () => (float[2, 64] p) { p = MatMul(x, w) },
        else_branch = b () => (float[2, 64] q) { n = Neg(x)  q = MatMul(n, w) }> }"""
    source, inputs = small(tmp_path, graph, w=(64, 64)), {"x": np.eye(2, 64, dtype=np.float32), "c": np.array(False)}
    convert(source, tmp_path / "out.onnx", quantize="int4")
    convert(tmp_path / "out.onnx", tmp_path / "again.onnx")
    for name in ("out.onnx", "again.onnx"):
        assert_close(rewriting_session(tmp_path / name).run(None, inputs)[0], run_onnx(source, inputs)[0], 0.1)


def test_int8_activations_do_not_saturate_with_fusions_on(tmp_path):
    weights, inputs = np.ones((64, 64), np.float32), {"x": np.ones((2, 64), np.float32)}
    source = small(tmp_path, "(float[2, 64] x) => (float[2, 64] y) { y = MatMul(x, w) }", w=weights)
    np.savez(tmp_path / "typical.npz", **inputs)
    convert(source, tmp_path / "out.onnx", quantize="static", calibration=tmp_path, activations="int8", sample=inputs)
    assert_close(rewriting_session(tmp_path / "out.onnx").run(None, inputs)[0], inputs["x"] @ weights, 0.01)


def classifier(folder, *, scale=1, outlier=0):
    random = np.random.default_rng(0)
    first, second = (random.uniform(-0.1, 0.1, (64, width)).astype(np.float32) for width in (64, 40))
    bias, second[0] = np.eye(1, 64, dtype=np.float32)[0] * outlier, 0
    graph = """(float[n, 64] x) => (float[n, 40] y) {
        a = Gemm(x, first, bias)  b = Relu(a)  y = Gemm(b, second, offset) }"""
    offset = np.full(40, outlier / 100, np.float32)
    return small(folder, graph, first=first * scale, second=second, bias=bias, offset=offset)


def test_a_model_that_loses_its_classes_is_not_published(tmp_path):
    with pytest.raises(VerificationError, match="cosine similarity") as caught:
        convert(classifier(tmp_path, outlier=300), tmp_path / "out.onnx", quantize="dynamic")
    assert caught.value.report.verification.max_error < 0.3
    assert not (tmp_path / "out.onnx").exists()
    assert convert(tmp_path / "m.onnx", tmp_path / "out.onnx", quantize="dynamic", tolerance=0.3).status == "ok"


def test_an_int4_layer_at_half_its_scale_fails(tmp_path):
    convert(classifier(tmp_path, scale=0.5), tmp_path / "halved.onnx", quantize="int4")
    convert(classifier(tmp_path), tmp_path / "right.onnx", quantize="int4")
    command_json("verify", tmp_path / "m.onnx", tmp_path / "right.onnx", "--quantize", "int4")
    with pytest.raises(VerificationError, match=r"0\.5\d times the source's|0\.4\d times the source's"):
        verify(tmp_path / "m.onnx", tmp_path / "halved.onnx", quantize="int4")


def test_a_calibrated_model_is_verified_on_its_calibration_data(tmp_path):
    (tmp_path / "typical").mkdir()
    np.savez(tmp_path / "typical/0.npz", x=images(4) * 100 + 100)
    options = {"quantize": "static", "calibration": tmp_path / "typical", "save_expect": tmp_path / "used.npz"}
    assert convert(saved(tmp_path / "m.onnx"), tmp_path / "out.onnx", **options).verification.samples == 1
    assert np.array_equal(np.load(tmp_path / "used.npz")["in:x"], images(4) * 100 + 100)


SAVINGS = {
    "compressed": lambda file, x: np.savez_compressed(file, x=x),
    "unnamed": lambda file, x: np.savez(file, x),
    "float64": lambda file, x: np.savez(file, x=x.astype(np.float64)),
    "big_endian": lambda file, x: np.savez(file, x=x.astype(">f4")),
    "fortran_order": lambda file, x: np.savez(file, x=np.asfortranarray(x)),
    "with_labels": lambda file, x: np.savez(file, x=x, label=np.arange(len(x))),
}


@pytest.mark.parametrize("how", SAVINGS)
def test_calibration_is_the_same_however_it_was_saved(tmp_path, calibration, how):
    (other := tmp_path / "other [1]").mkdir()
    for seed in range(4):
        with (other / f"Bild {9 - seed}.NPZ").open("wb") as file:
            SAVINGS[how](file, images(4, seed))
    for stray in ("._Bild 9.NPZ", ".DS_Store", "Thumbs.db"):
        (other / stray).write_bytes(b"\0\5\x16\7")
    for folder in (calibration, other):
        convert(saved(tmp_path / "m.onnx"), folder / "out/m.onnx", quantize="static", calibration=folder, verify=False)
    assert contents(other / "out") == contents(calibration / "out")


def test_calibration_closes_its_model_before_removing_it(tmp_path, calibration, monkeypatch):
    """Windows cannot remove a file that a session has mapped."""
    sessions, alive, real_session, real_written = weakref.WeakSet(), [], module.plain_session, module.written

    def session(path):
        sessions.add(opened := real_session(path))
        return opened

    @contextlib.contextmanager
    def written(model):
        with real_written(model) as path:
            try:
                yield path
            finally:
                alive.append(len(sessions))

    monkeypatch.setattr(module, "plain_session", session)
    monkeypatch.setattr(module, "written", written)
    convert(saved(tmp_path / "m.onnx"), tmp_path / "out.onnx", quantize="static", calibration=calibration, verify=False)
    np.savez(calibration / "9.npz", x=np.zeros(3))
    with pytest.raises(UsageError, match=r"9\.npz"):
        convert(tmp_path / "m.onnx", tmp_path / "out.onnx", quantize="static", calibration=calibration, verify=False)
    assert alive == [0, 0]
