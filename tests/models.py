"""Small seeded ONNX models for the tests of what all frontends share."""

import numpy as np
import onnx
from onnx import numpy_helper

CONVNET = """
<ir_version: 10, opset_import: ["" : 21]>
convnet (float[batch, 3, 8, 8] x) => (float[batch, 10] scores) {
    [first] a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
    [first_relu] b = Relu(a)
    [middle] c = Conv<pads = [1, 1, 1, 1]>(b, w2, b2)
    [join] d = Add(c, b)
    [join_relu] e = Relu(d)
    [flatten] f = Flatten(e)
    [head] scores = Gemm<transB = 1>(f, w3, b3)
}"""
CONVNET_WEIGHTS = {"w1": (16, 3, 3, 3), "b1": (16,), "w2": (16, 16, 3, 3), "b2": (16,), "w3": (10, 1024), "b3": (10,)}

TEXT = """
<ir_version: 10, opset_import: ["" : 21]>
text (int64[batch, length] ids) => (float[batch, length, 200] logits) {
    [embed] a = Gather(table, ids)
    [up] b = MatMul(a, up)
    [act] c = Tanh(b)
    [down] d = MatMul(c, down)
    [residual] e = Add(a, d)
    [norm] f = LayerNormalization(e, gain)
    [head] logits = MatMul(f, head)
}"""
TEXT_WEIGHTS = {"table": (200, 64), "up": (64, 100), "down": (100, 64), "gain": (64,), "head": (64, 200)}


def seeded(text, weights=None, seed=0):
    """A model from ONNX's text syntax. A weight is an array, or a shape to fill."""
    model, random = onnx.parser.parse_model(text), np.random.default_rng(seed)
    for name, given in (weights or {}).items():
        array = given if isinstance(given, np.ndarray) else random.normal(0, 0.1, given).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def saved(path, text=CONVNET, weights=CONVNET_WEIGHTS, seed=0):
    onnx.save(seeded(text, weights, seed), path)
    return path


def images(count=2, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 3, 8, 8)).astype(np.float32)


def contents(folder):
    """Every file under the folder, hidden ones too, with its bytes."""
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in sorted(folder.rglob("*"))}
