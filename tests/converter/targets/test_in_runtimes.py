"""Models with the faults that each profile knows, verified in the real runtime."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from converter import convert
from converter.formats.onnx_writer import to_proto
from tests.converter.passes.support import graph, normal

INPUTS = "float[N, T, 4] x, int64[K, 2] i"
SAMPLE = {"x": np.round(normal(2, 5, 4)) * 100, "i": np.array([[-1, 2], [0, -5]])}
# Without its profile, each runtime gets at least one of these wrong.
FAULTS = """
    y = Softplus(x); y1 = GatherND(x, i); y2, y3 = TopK(x, [4]); y4 = Pad<mode="wrap">(x, [0, 1, 0, 0, 0, 2])
    small = Div(x, 200.0)
    y5, y6 = GRU<hidden_size=3, activations=["HardSigmoid", "Tanh"], activation_alpha=[0.2], activation_beta=[0.5]>
        (small, w[1, 9, 4], w[1, 9, 3])
    s = Shape(x); t = Gather(s, 1); r = Range(0, t, 1); c = Unsqueeze(r, [1]); causal = LessOrEqual(r, c)
    y7 = Where(causal, 0.0, -9.0); ones = Cast<to=7>(causal); y8 = CumSum(ones, 1); y9 = Mul(s, s)
    y10 = Slice(x, [-1], [-99], [1], [-2]); y11 = Slice(x, [1], [99], [1]); y12 = ReduceSum<keepdims=0>(small)
    y13 = IsNaN(y12)
"""
NEEDS_NODE = pytest.mark.skipif("NODE_PATH" not in os.environ, reason="NODE_PATH must lead to onnxruntime-web")


@pytest.mark.parametrize(("target", "package"), [("openvino", "openvino"), ("opencv", "cv2"), ("tract", "tract")])
def test_known_faults_are_worked_around(target, package, tmp_path):
    np.savez(tmp_path / "sample.npz", **SAMPLE)
    report = convert(
        to_proto(graph(INPUTS, FAULTS)), tmp_path / "m.onnx", target=target, sample=tmp_path / "sample.npz"
    )
    if "not installed" in (report.target.verification.reason or ""):
        pytest.skip(f"{package} is not installed")
    assert report.target.verification.status == "passed"
    assert len(report.target.verification.outputs) == 14


def test_a_source_that_cannot_run_is_compared_with_onnxruntime(tmp_path):
    pytest.importorskip("tract")
    convert(to_proto(graph("float[N, 32] x", "y = MatMul(x, w[32, 32])")), tmp_path / "m.cir", verify=False)
    report = convert(tmp_path / "m.cir", tmp_path / "m.onnx", target="tract", rename={"x": "features"})
    assert (report.verification.status, report.target.verification.status) == ("skipped", "passed")
    assert "tract was compared with onnxruntime, and not with the source" in report.target.verification.notes


def resnet():
    import torch
    import torchvision

    return torchvision.models.resnet18(num_classes=10), {"x": torch.rand(2, 3, 64, 64)}, {"x": ("batch", 3, 64, 64)}


def transformer(family, **settings):
    import torch
    import transformers

    sizes = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(family, num_attention_heads=4, **sizes, **settings)
    sample = {"input_ids": torch.randint(99, (2, 7)), "attention_mask": torch.tensor([[1] * 7, [1] * 4 + [0] * 3])}
    return transformers.AutoModel.from_config(config), sample, dict.fromkeys(sample, ("batch", "length"))


MODELS = {
    "resnet": resnet,
    "bert": lambda: transformer("bert"),
    "llama": lambda: transformer("llama", num_key_value_heads=2, use_cache=False),
}


@pytest.mark.conformance
@NEEDS_NODE
@pytest.mark.parametrize("name", MODELS)
def test_common_models_stay_on_webgpu_and_are_right_in_onnxruntime_web(name, tmp_path):
    pytest.importorskip("torch").manual_seed(0)
    module, sample, shapes = MODELS[name]()
    report = convert(module.eval(), tmp_path / "m.onnx", sample=sample, input_shapes=shapes, target="web", verify=True)
    assert (report.target.on_cpu, report.target.verification.status) == ([], "passed")

    # Judge by the table that the package ships, and not by our copy of it.
    table = Path(os.environ["NODE_PATH"], "onnxruntime-web/docs/webgpu-operators.md").read_text()
    listed = set(re.findall(r"^\| (\w+) \| ai\.onnx", table, re.MULTILINE))
    model = onnx.load(tmp_path / "m.onnx")
    types = {value.name: value.type.tensor_type for value in model.graph.value_info}
    for node in model.graph.node:
        if node.op_type not in listed:
            result = types[node.output[0]]
            assert result.elem_type == onnx.TensorProto.INT64, node.name
            assert len(result.shape.dim) <= 1 and all(size.dim_value for size in result.shape.dim), node.name
