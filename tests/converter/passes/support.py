"""Small graphs in ONNX's text form, optimised and compared with themselves in onnxruntime."""

import ast
import re

import numpy as np
import onnx

from converter.formats.onnx_reader import model_from_proto
from converter.formats.onnx_writer import to_proto
from converter.ir.nodes import all_nodes
from converter.ir.shapes.inference import infer_shapes
from converter.ir.weights import weight_of
from converter.passes import optimize
from converter.system.ort import ir_version_for
from tests.support import assert_close, run_onnx

# Among a node's inputs, `2.5` is a float, `2` and `[1, 2]` are int64, and `w[3, 4]` is a random weight above zero.
_LITERAL = re.compile(r"w\[[\d, ]*\]|\[[-\d., ]*\]|(?<![\w.])-?\d[\d.]*(?:e-?\d+)?")
_INPUTS = re.compile(r"\(([^()]*)\)(?=\s*(?:$|[;}]))", re.MULTILINE)


def normal(*dims, seed=0):
    return np.random.default_rng(seed).normal(size=dims).astype(np.float32)


def graph(inputs, body, opset=21, **weights):
    """A model whose outputs are the values whose names start with `y`."""
    rng = np.random.default_rng(0)

    def name_literal(match):
        text, name = match[0], f"literal{len(weights)}"
        array = (
            rng.uniform(0.5, 1.5, ast.literal_eval(text[1:])) if text[0] == "w" else np.array(ast.literal_eval(text))
        )
        weights[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name

    body = _INPUTS.sub(lambda match: _LITERAL.sub(name_literal, match[0]), body).replace(";", "\n")
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\w*", body)))
    header = f'<ir_version: {ir_version_for(opset)}, opset_import: ["": {opset}]>'
    proto = onnx.parser.parse_model(f"{header} main ({inputs}) => ({outputs}) {{ {body} }}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return read(proto)


def read(proto):
    model = model_from_proto(proto, None)
    infer_shapes(model)
    return model


def op_types(model):
    return " ".join(node.op_type for node in all_nodes(model.graph))


def weight_bytes(model):
    read_values = {value for node in all_nodes(model.graph) for value in node.inputs}
    return sum(weight.nbytes for weight in map(weight_of, read_values) if weight is not None)


def _inputs(model, smallest):
    rng, sizes, feed = np.random.default_rng(smallest), {}, {}
    for value in model.graph.inputs:
        dims = [d if isinstance(d, int) else sizes.setdefault(d.value, smallest + 2 * len(sizes)) for d in value.shape]
        numbers = rng.normal(size=dims) * 2 if value.dtype.is_floating_point() else np.full(dims, smallest % 2)
        feed[value.name] = np.asarray(numbers).astype(value.dtype.numpy())
    return feed


def optimised(model, *feeds, tolerance=1e-5):
    """Optimise, and return the remaining operators. The model must stay valid and keep its outputs."""
    feeds = feeds or [_inputs(model, 1), _inputs(model, 4)]
    names, wanted = [value.name for value in model.graph.outputs], [run_onnx(model, feed) for feed in feeds]
    optimize(model, lambda _: onnx.checker.check_model(to_proto(model), full_check=True))
    assert [value.name for value in model.graph.outputs] == names
    for feed, answers in zip(feeds, wanted, strict=True):
        for got, want in zip(run_onnx(model, feed), answers, strict=True):
            assert_close(got, want, tolerance)
    return op_types(model)


def check(inputs, body, left=None, opset=21, **weights):
    """Assert that optimising leaves the operators `left`, or changes nothing if `left` is `None`."""
    model = graph(inputs, body, opset, **weights)
    before = op_types(model)
    assert optimised(model) == (before if left is None else left)
    return model
