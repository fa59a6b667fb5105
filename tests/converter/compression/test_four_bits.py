import numpy as np
import onnx
import pytest

from converter import UsageError, VerificationError, convert, verify
from converter.compression.four_bits import BLOCK, round_to_nearest, round_with_feedback
from converter.weights import list_weights
from tests.models import contents, saved
from tests.support import run_onnx


def restored(rounded):
    scale, zero = (np.repeat(x, BLOCK, 0)[: len(rounded.levels)] for x in (rounded.scale, rounded.zero_point))
    return (rounded.levels.astype(np.float32) - zero) * scale


def correlated(rows, width, seed):
    """Inputs that mostly lie in eight directions, which are the same for every seed."""
    random, directions = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(8, width))
    return np.float32(random.normal(size=(rows, 8)) @ directions + 0.2 * random.normal(size=(rows, width)))


def model(folder, graph, **weights):
    return saved(folder / "m.onnx", f'<ir_version: 10, opset_import: ["" : 21]> main {graph}', weights)


def error(path, source, inputs):
    got, want = (run_onnx(x, inputs)[0] for x in (path, source))
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def test_searched_grids_beat_the_full_range():
    matrix = np.random.default_rng(0).standard_normal((BLOCK, 500), np.float32)
    step = np.ptp(matrix, axis=0) / 15
    zero = np.rint(-matrix.min(0) / step)
    plain = (np.clip(np.rint(matrix / step) + zero, 0, 15) - zero) * step
    searched = restored(round_to_nearest(matrix, np.ones(BLOCK)))
    errors = [(np.square(x - matrix) * (1 + matrix**2)).sum() for x in (searched, plain)]
    assert errors[0] < 0.95 * errors[1]


@pytest.mark.parametrize("value", [0, 1e-42, 1e-30, -3, 1e30])
def test_a_matrix_of_one_value_is_kept(value):
    matrix = np.full((70, 3), value, np.float32)
    with np.errstate(over="ignore"):
        both = round_to_nearest(matrix, np.ones(70)), round_with_feedback(matrix, np.eye(70, dtype=np.float32))
    for rounded in both:
        np.testing.assert_allclose(restored(rounded), matrix, rtol=1e-5, atol=1e-38)


def test_feedback_lowers_the_error_of_the_products_and_predicts_it():
    matrix, x = np.random.default_rng(0).standard_normal((150, 40), np.float32), correlated(2000, 150, 0)
    moments = x.T @ x
    with_feedback, nearest = round_with_feedback(matrix, moments), round_to_nearest(matrix, moments.diagonal())
    errors = [np.square(x @ (restored(rounded) - matrix)).sum() for rounded in (with_feedback, nearest)]
    assert errors[0] < errors[1] / 5
    assert with_feedback.error == pytest.approx(errors[0] / (moments.diagonal() @ matrix**2).sum(), rel=0.01)


BRANCHING = """(float[n, 128] x, bool c) => (float[n, 128] y) {
    pieces = SplitToSequence<axis = 1>(x)  a = MatMul(x, first)  again = ConcatFromSequence<axis = 1>(pieces)
    b = If(c) <then_branch = p () => (float[n, 128] p) { p = Add(a, again) },
               else_branch = q () => (float[n, 128] q) { q = MatMul(a, inner) }>
    d = Gemm<transB = 1>(b, second)  e = MatMul(b, third)  y = Add(d, e) }"""


def test_calibration_improves_unseen_inputs_and_is_repeatable(tmp_path):
    source = model(tmp_path, BRANCHING, **dict.fromkeys(("first", "inner", "second", "third"), (128, 128)))
    (typical := tmp_path / "typical").mkdir()
    for seed, rows in enumerate((300, 0, 500)):
        np.savez(typical / f"{seed}.npz", x=correlated(rows, 128, seed), c=True)
    convert(source, tmp_path / "plain.onnx", quantize="int4")
    for folder in ("one", "two"):
        convert(source, tmp_path / folder / "m.onnx", quantize="int4", calibration=typical, verify=False)
    unseen = {"x": correlated(50, 128, 7), "c": np.array(True)}
    assert error(tmp_path / "one/m.onnx", source, unseen) < error(tmp_path / "plain.onnx", source, unseen) / 2
    assert contents(tmp_path / "one") == contents(tmp_path / "two")


@pytest.mark.parametrize("x", [np.zeros((1, 128)), np.ones((1, 128)), np.full((2, 128), np.nan), np.eye(1, 128) * 1e30])
def test_poor_calibration_does_no_harm(tmp_path, x):
    source = model(tmp_path, "(float[n, 128] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=(128, 64))
    np.savez(tmp_path / "typical.npz", x=x)
    convert(source, tmp_path / "out.onnx", quantize="int4", calibration=tmp_path / "typical.npz", verify=False)
    assert error(tmp_path / "out.onnx", source, {"x": correlated(50, 128, 0)}) < 0.12


def test_a_calibration_file_that_does_not_fit_is_named(tmp_path):
    graph = "(int64[n] ids) => (float[n, 64] y) { e = Gather(table, ids)  y = MatMul(e, w) }"
    np.savez(tmp_path / "wrong.npz", ids=[500])
    source = model(tmp_path, graph, table=(20, 64), w=(64, 64))
    with pytest.raises(UsageError, match=r"does not run on .*wrong\.npz"):
        convert(source, tmp_path / "out.onnx", quantize="int4", calibration=tmp_path)


def test_the_output_layer_and_the_matrix_that_loses_most_keep_8_bits(tmp_path):
    spiky = np.random.default_rng(1).normal(0, 0.05, (256, 64)).astype(np.float32)
    spiky[::BLOCK] = 0.6
    graph = """(float[n, 1024] x) => (float[n, 16] y) {
        a = MatMul(x, large)  b = MatMul(a, spiky)  c = MatMul(b, even)  y = MatMul(c, head) }"""
    source = model(tmp_path, graph, large=(1024, 256), spiky=spiky, even=(64, 256), head=(256, 16))
    report = convert(source, tmp_path / "out.onnx", quantize="int4")
    types = {weight.name: weight.type for weight in list_weights(tmp_path / "out.onnx")}
    assert [types[name] for name in ("large", "spiky", "even", "head")] == ["uint4", "int8", "uint4", "int8"]
    assert report.compression.bytes_after <= report.compression.bytes_before * 5 / 32


@pytest.mark.parametrize("mode", ["int4", "dynamic"])
def test_a_tied_table_is_finer_where_its_inputs_are_strong(tmp_path, mode):
    table, gain = np.random.default_rng(0).normal(size=(300, 64)).astype(np.float32), np.ones(64, np.float32)
    gain[5], table[:, 5] = 100, table[:, 5] / 100 + 2
    graph = """(int64[n] ids, float[n, 64] x) => (float[n, 300] y, float[n, 64] e) {
        e = Gather(table, ids)  a = LayerNormalization(x, gain)  y = Gemm<transB = 1>(a, table) }"""
    source, out = model(tmp_path, graph, table=table, gain=gain), tmp_path / "out.onnx"
    convert(source, out, quantize=mode)
    inputs = {"ids": np.arange(20), "x": correlated(20, 64, 0)}
    got, want = (run_onnx(path, inputs)[0] for path in (out, source))
    assert (got - want).std() < 0.01 * want.std(1).mean()
    np.testing.assert_allclose(run_onnx(out, inputs)[1], table[:20], atol=0.02)
    assert sum(tensor.dims == [300, 64] for tensor in onnx.load(out).graph.initializer) == 1


def test_a_cache_is_judged_by_its_rows_and_other_outputs_also_by_their_worst_value(tmp_path):
    def with_gains(name, gains):
        graph = f'(float[2, 2, 9, 16] x) => (float[2, 2, 9, 16] "{name}") {{ a = Sign(x)  "{name}" = Mul(a, gains) }}'
        (folder := tmp_path / f"{name}{gains.sum()}").mkdir()
        return model(folder, graph, gains=gains.astype(np.float32))

    ones, one_off = np.ones((9, 16)), np.ones((9, 16))
    one_off[0, 0] = 2
    verify(with_gains("present.0.key", ones), with_gains("present.0.key", one_off), quantize="int4")
    for name, gains in (("y", one_off), ("present.1.key", -ones)):
        with pytest.raises(VerificationError):
            verify(with_gains(name, ones), with_gains(name, gains), quantize="int4")
