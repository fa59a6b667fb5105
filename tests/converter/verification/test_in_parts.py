import numpy as np
import onnx
import pytest

from converter.system.ort import onnxruntime, plain_session
from converter.verification import in_parts

MODEL = """<ir_version: 10, opset_import: ["": 21]>
main (float[n, 32] x, bool flag) => (float[n, 32] y, float[n, 32] a) {
    a = MatMul(x, w0)
    narrow = Cast<to = 16>(a)
    pieces = SequenceConstruct(a, x)
    b = MatMul(a, w1)
    c = If(flag) <
        then_branch = yes () => (float[n, 32] p) { p = MatMul(a, w2) },
        else_branch = no () => (float[n, 32] q) { q = MatMul(b, w0) }>
    one = Constant<value_int = 1>()
    piece = SequenceAt(pieces, one)
    wide = Cast<to = 1>(narrow)
    y = Sum(c, piece, wide)
}"""


@pytest.mark.parametrize("flag", [True, False])
def test_parts_compute_what_the_whole_does(flag, tmp_path, monkeypatch):
    model, random, path = onnx.parser.parse_model(MODEL), np.random.default_rng(0), tmp_path / "m.onnx"
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(random.random((32, 32), "f4"), f"w{n}") for n in range(3)
    )
    onnx.save(model, path, save_as_external_data=True)
    model, opened = onnx.load(path, load_external_data=False), []
    assert not in_parts.needs_parts(model)
    monkeypatch.setenv("CONVERT_MEMORY_MIB", "0")
    assert in_parts.needs_parts(model)
    monkeypatch.setattr(in_parts, "_PART_BYTES", 4096)
    monkeypatch.setattr(in_parts, "plain_session", lambda *x, **k: opened.append(x) or plain_session(*x, **k))
    inputs = {"x": random.random((3, 32), "f4"), "flag": np.array(flag)}
    got = in_parts.SessionInParts(model, tmp_path).run(["y", "a"], inputs, onnxruntime().RunOptions())
    np.testing.assert_array_equal(got, plain_session(path).run(None, inputs))
    assert len(opened) == 3
