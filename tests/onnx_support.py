"""Small ONNX models, written in ONNX's text syntax."""

import numpy as np
import onnx

from converter import convert
from converter.system.ort import ir_version_for, onnxruntime, plain_session
from tests.support import assert_close, operators, run_onnx

SIZES = {"n": 2, "s": 3, "p": 4, "t": 7, "h": 5, "w": 8}


def parse(opset, graph, domains="", ir_version=None):
    """`graph` is `(inputs) => (outputs) { nodes }`, and any functions after it."""
    header = f'<ir_version: {ir_version or ir_version_for(opset)}, opset_import: ["": {opset}{domains}]>'
    return onnx.parser.parse_model(f"{header} main {graph}")


def random_inputs(model, **sizes):
    """Floats around 0, and integers from 0 to 2; named sizes are those of SIZES unless given."""
    rng, weights = np.random.default_rng(0), {weight.name for weight in model.graph.initializer}
    inputs = {}
    for info in model.graph.input:
        shape = [(SIZES | sizes).get(dim.dim_param, dim.dim_value) for dim in info.type.tensor_type.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        numbers = rng.integers(0, 3, shape) if dtype.kind in "biu" else rng.normal(size=shape)
        if info.name not in weights:
            inputs[info.name] = np.asarray(numbers, dtype)
    return inputs


def answers(model, inputs):
    """What onnxruntime gives, without asking the checker."""
    return plain_session(model.SerializeToString(), threads=1).run(None, inputs)


def converted(model, folder, **options):
    """The path of the converted model. Unless asked for, the passes and verification stay off."""
    convert(model, folder / "out.onnx", **{"optimize": False, "verify": False} | options)
    return folder / "out.onnx"


def assert_same_answers(model, path, inputs=None, tolerance=1e-5):
    inputs = random_inputs(model) | (inputs or {})
    for got, want in zip(run_onnx(path, inputs), answers(model, inputs), strict=True):
        assert_close(got, want, tolerance)


def rewriting_session(path):
    """A session with onnxruntime's own fusions on, which leaves what it made of the file beside it."""
    options = onnxruntime().SessionOptions()
    options.graph_optimization_level = onnxruntime().GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("fused.onnx"))
    return onnxruntime().InferenceSession(path, options, providers=["CPUExecutionProvider"])


def fused_operators(path):
    rewriting_session(path)
    return operators(path.with_name("fused.onnx"))
