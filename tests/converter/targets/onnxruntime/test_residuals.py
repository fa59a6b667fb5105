"""Residual Adds that onnxruntime must not fuse."""

import onnx
import onnx_ir as ir
import pytest

from converter.formats.onnx_writer import to_proto
from converter.ir.shapes.inference import infer_shapes
from converter.system.ort import onnxruntime
from converter.targets.onnxruntime.residuals import keep_residuals_unfused, residuals_as_sums
from tests.converter.passes.support import graph, normal, op_types
from tests.support import assert_close, run_onnx

NORM = "y = LayerNormalization(s, w[4], w[4])"
DENSE = "m = MatMul(x, w[4, 4]); t = Add(m, w[4])"


def after_onnxruntime(model, tmp_path):
    options = onnxruntime().SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime().InferenceSession(to_proto(model).SerializeToString(), options)
    return [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"{DENSE}; s = Add(t, x); {NORM}", "MatMul Add Add LayerNormalization"),
        (f"{DENSE}; s = Add(x, t); {NORM}; y1 = Neg(t)", "MatMul Add Sum LayerNormalization Neg"),
        (f"t = Tanh(x); s = Add(t, x); {NORM}", "Tanh Sum LayerNormalization"),
        (f"t = Tanh(x); s = Add(t, x); {NORM}; y1 = Neg(s)", "Tanh Add LayerNormalization Neg"),
        (f"s = Add(x, w[1, 4, 4]); {NORM}", "Add LayerNormalization"),
    ],
)
def test_a_residual_stays_unfused_and_is_a_sum_only_as_a_last_resort(body, left, tmp_path):
    model, feed = graph("float[N, 4, 4] x", body), {"x": normal(2, 4, 4)}
    wanted = run_onnx(model, feed)
    keep_residuals_unfused(model.graph)
    assert op_types(model) == left
    for got, want in zip(run_onnx(model, feed), wanted, strict=True):
        assert_close(got, want, 1e-5)
    if "Neg(s)" not in body:
        assert "SkipLayerNormalization" not in after_onnxruntime(model, tmp_path)


def test_a_bias_stays_in_a_model_that_will_be_quantized():
    model = graph("float[N, 4, 4] x", f"{DENSE}; s = Add(t, x); {NORM}")
    residuals_as_sums(model.graph)
    assert op_types(model) == "MatMul Add Sum LayerNormalization"


def test_a_constant_for_a_batch_of_one_loses_its_batch_axis(tmp_path):
    model, feed = graph("float[1, 4, 4] x", f"s = Add(x, w[1, 4, 4]); {NORM}"), {"x": normal(1, 4, 4)}
    (wanted,) = run_onnx(model, feed)
    keep_residuals_unfused(model.graph)
    assert after_onnxruntime(model, tmp_path) == op_types(model).split() == ["Add", "LayerNormalization"]
    assert_close(run_onnx(model, feed)[0], wanted, 1e-5)


def test_a_residual_that_may_broadcast_stays_an_add_at_opset_7():
    model = ir.from_proto(
        onnx.parser.parse_model("""<ir_version: 4, opset_import: ["": 7]>
        g (float[n, t, 4] x, float[m, t, 4] z) => (float[?, t, 4] y) {
            s = Add(x, z)  mean = ReduceMean<axes=[2]>(s)  y = Sub(s, mean)
        }""")
    )
    for node in model.graph:
        node.version = 7
    infer_shapes(model)
    keep_residuals_unfused(model.graph)
    assert op_types(model) == "Add ReduceMean Sub"
