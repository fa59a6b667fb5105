"""Quantized layers whose int8 weights would saturate onnxruntime's kernels on x86 without VNNI."""

import numpy as np
import onnx
import pytest
import torch

from converter import convert
from converter.formats.onnx_writer import to_proto
from converter.system.ort import onnxruntime
from converter.targets.onnxruntime.saturation import multiply_unsigned
from tests.converter.passes.support import graph, op_types
from tests.support import assert_close, run_onnx

GRIDS = {"s": np.float32(1 / 128), "z": np.int8(-5), "u": np.uint8(3), "out": np.float32(1)}
X = "q = QuantizeLinear(x, s, z); a = DequantizeLinear(q, s, z)"
W = "b = DequantizeLinear(k, s)"
Y = "r = QuantizeLinear(p, out, z); y = DequantizeLinear(r, out, z)"


def levels(*dims, low=100, high=127):
    return np.random.default_rng(0).integers(low, high, dims, np.int8, endpoint=True)


def as_users_run_it(content, feed, tmp_path):
    """The outputs with onnxruntime's fusions on, and the operators that it then runs."""
    options = onnxruntime().SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    outputs = onnxruntime().InferenceSession(content, options).run(None, feed)
    return outputs, {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}


def signed_constants(proto):
    signed = {x.name for x in proto.graph.initializer if x.data_type == onnx.TensorProto.INT8 and len(x.dims) > 1}
    return signed.intersection(name for node in proto.graph.node for name in node.input)


@pytest.mark.parametrize(
    ("inputs", "body", "weight", "kernel"),
    [
        ("float[4, 64] x", f"{X}; {W}; p = MatMul(a, b); {Y}", (64, 8), "QLinearMatMul"),
        ("float[4, 64] x", f"{X}; {W}; y = MatMul(a, b)", (64, 8), "MatMulIntegerToFloat"),
        ("float[4, 64] x", f"{X}; {W}; p = Gemm<transB=1>(a, b); {Y}", (8, 64), "QGemm"),
        ("float[1, 16, 5, 5] x", f"{X}; {W}; p = Conv(a, b); {Y}", (8, 16, 2, 2), "QLinearConv"),
        ("float[64, 4] x", f"{X}; t = Transpose(a); {W}; p = MatMul(t, b); {Y}", (64, 8), None),
        ("float[4, 64] x", f"{X.replace('z)', 'u)')}; {W}; y = MatMul(a, b)", (64, 8), "MatMulIntegerToFloat"),
        ("int8[4, 64] x", f"a = DequantizeLinear(x, s, z); {W}; p = MatMul(a, b); {Y}", (64, 8), "QLinearMatMul"),
        ("float[4, 64] x", f"{X}; {W}; p = MatMul(a, b); y = QuantizeLinear(p, out, z); y1 = Neg(q)", (64, 8), None),
        (
            "float[4, 64] x",
            f"q = QuantizeLinear<output_dtype=3>(x, s); a = DequantizeLinear(q, s); {W}; p = MatMul(a, b); {Y}",
            (64, 8),
            "QLinearMatMul",
        ),
        (
            "float[4, 64] x",
            f"{X}; b = DequantizeLinear<axis=1>(k, [0.01, 0.002]); p = MatMul(a, b); {Y}",
            (64, 2),
            "QLinearMatMul",
        ),
        (
            "float[4, 64] x, int8[64, 8] x2",
            f"{X}; b = DequantizeLinear(x2, s, z); y = MatMul(a, b)",
            (1,),
            "MatMulIntegerToFloat",
        ),
    ],
)
def test_the_answers_stay_and_the_fused_kernel_gives_them(inputs, body, weight, kernel, tmp_path):
    model = graph(inputs, body, k=levels(*weight), **GRIDS)
    feed = {x.name: levels(*x.shape) for x in model.graph.inputs}
    feed |= {x.name: feed[x.name] / np.float32(128) for x in model.graph.inputs if x.dtype.is_floating_point()}
    wanted = run_onnx(model, feed)
    assert multiply_unsigned(model.graph)
    proto = to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    assert not signed_constants(proto)
    fused, kernels = as_users_run_it(proto.SerializeToString(), feed, tmp_path)
    for want, plain, got in zip(wanted, run_onnx(model, feed), fused, strict=True):
        np.testing.assert_array_equal(plain, want, strict=True)
        assert_close(got, want, 1e-5)
    assert kernel is None or kernel in kernels


def test_every_level_keeps_its_number_in_both_branches():
    branch = "{name} () => (float[256, 256] o{name}) {{ d{name} = DequantizeLinear(q, s, z); o{name} = {last} }}"
    first, second = branch.format(name="t", last="MatMul(dt, b)"), branch.format(name="e", last="Neg(de)")
    body = f"q = QuantizeLinear(x, s, z); {W}; y = If<then_branch={first}, else_branch={second}>(c)"
    model = graph("float[256, 256] x, bool c", body, k=np.diag(np.arange(-128, 128).astype(np.int8)), **GRIDS)
    x = np.linspace(-1.5, 1.5, 256 * 256, dtype=np.float32).reshape(256, 256)
    feeds = [{"x": x, "c": np.array(side)} for side in (True, False)]
    wanted = [run_onnx(model, feed) for feed in feeds]
    assert multiply_unsigned(model.graph)
    np.testing.assert_array_equal([run_onnx(model, feed) for feed in feeds], wanted)


@pytest.mark.parametrize(
    ("body", "weight"),
    [(f"{X}; {W}; y = MatMul(a, b)", levels(64, 8, low=-64, high=64)), (f"{W}; y = MatMul(x, b)", levels(64, 8))],
)
def test_small_weights_and_those_beside_floats_stay_signed(body, weight):
    model = graph("float[4, 64] x", body, k=weight, **GRIDS)
    before = op_types(model)
    assert not multiply_unsigned(model.graph)
    assert op_types(model) == before and signed_constants(to_proto(model))


class AwareOfQuantization(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.from_numpy(levels(64, 32)) / 128)

    def forward(self, x):
        rounded = [torch.fake_quantize_per_tensor_affine(t, 1 / 128, 0, -128, 127) for t in (x, self.weight)]
        return rounded[0] @ rounded[1]


@pytest.mark.parametrize("target", [None, "onnxruntime"])
def test_a_converted_model_gives_its_sources_answers_with_fusions_on(target, tmp_path):
    model, x = AwareOfQuantization(), torch.from_numpy(levels(4, 64)) / 128
    convert(model, tmp_path / "out.onnx", sample=(x,), target=target)
    (got,), _ = as_users_run_it(tmp_path / "out.onnx", {"x": x.numpy()}, tmp_path)
    assert_close(got, model(x).detach().numpy(), 1e-5)
    assert not signed_constants(onnx.load(tmp_path / "out.onnx"))


def test_tensorrt_and_an_onnx_source_keep_int8(tmp_path):
    convert(AwareOfQuantization(), tmp_path / "first.onnx", sample=(torch.ones(4, 64),), target="tensorrt")
    convert(tmp_path / "first.onnx", tmp_path / "second.onnx")
    for name in ("first.onnx", "second.onnx"):
        assert onnx.TensorProto.UINT8 not in {x.data_type for x in onnx.load(tmp_path / name).graph.initializer}
