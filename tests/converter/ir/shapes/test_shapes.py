"""What inference calls proven must hold in onnxruntime, whatever the dynamic sizes are."""

import itertools
import random

import numpy as np
import onnx_ir as ir
import pytest

from converter.errors import Refusal
from converter.formats.onnx_writer import to_proto
from converter.ir.builder import Builder
from converter.ir.nodes import dims_of
from converter.options import SourceOptions
from converter.pipeline.read import read_program
from converter.system.ort import plain_session
from converter.system.source import Source
from tests.onnx_support import parse
from tests.versions import needs

INPUTS = {"x": ("a", 2, "b"), "y": ("c", 2, "b"), "z": ("a", 1, "c")}
BOUNDS = (0, 1, 2, -1, -2, 5, 2**62, -(2**62))


def pool(b, r, x, y):
    kernel = r.randint(1, 3)
    pads = [r.randrange(kernel), r.randrange(kernel)]
    settings = {"kernel_shape": [kernel], "strides": [r.randint(1, 3)], "ceil_mode": r.randint(0, 1)}
    settings |= r.choice([{"pads": pads}, {"pads": pads}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "VALID"}])
    return b.node(r.choice(["MaxPool", "AveragePool"]), [x], settings)[0]


def convolution(b, r, x, y):
    filters = np.ones((int(b.dim(x, 1)),) * 2 + (r.randint(1, 3),), np.float32)
    settings = r.choice([{"pads": [1, 2]}, {"pads": [2, 2], "dilations": [2]}, {"auto_pad": "SAME_LOWER"}])
    return b.node(r.choice(["Conv", "ConvTranspose"]), [x, filters], settings | {"strides": [r.randint(1, 2)]})[0]


STEPS = (
    pool,
    convolution,
    lambda b, r, x, y: b.Add(x, y),
    lambda b, r, x, y: b.Expand(x, b.Shape(y)),
    lambda b, r, x, y: b.Concat(x, r.choice([x, y]), axis=r.randrange(3)),
    lambda b, r, x, y: b.Slice(x, [r.choice(BOUNDS)], [r.choice(BOUNDS)], [r.randrange(3)], [r.choice([1, 1, 2, -1])]),
    lambda b, r, x, y: b.Slice(x, [r.randint(0, 1)], [b.dim(y, r.randrange(3)) + r.randint(-1, 1)], [2]),
    lambda b, r, x, y: b.Reshape(x, r.choice([[0, -1, 1], [-1, 1, b.dim(x, 2)], [1, b.dim(x, 0) * b.dim(x, 1), -1]])),
    lambda b, r, x, y: b.Pad(x, [0, 0, r.randint(0, 2), b.dim(y, 0), 0, 1]),
    lambda b, r, x, y: b.Tile(x, [1, 2, b.dim(y, 0)]),
    lambda b, r, x, y: b.Resize(x, None, [1.0, 1.0, r.choice([0.5, 0.6, 1.5, 2.0])]),
    lambda b, r, x, y: b.Transpose(x, perm=r.sample(range(3), 3)),
    lambda b, r, x, y: b.MatMul(x, b.Transpose(y, perm=[0, 2, 1])),
    lambda b, r, x, y: b.Einsum(x, y, equation=r.choice(["ijk,ijk->ijk", "...k,...l->...l", "i...j,ikl->i...l"])),
    lambda b, r, x, y: b.node("Split", [x], {"axis": 2, "num_outputs": 2}, 2)[r.randrange(2)],
    lambda b, r, x, y: b.Gather(x, b.Mod(b.Range(r.randint(0, 2), b.dim(y, 0) // r.randint(1, 2), 1), 1), axis=0),
    lambda b, r, x, y: b.ConstantOfShape([b.dim(x, 0) + b.dim(y, 2), 1, b.max(b.dim(x, 2) - 1, 1)]),
    lambda b, r, x, y: b.Attention(x, y, y, q_num_heads=1, kv_num_heads=1),
    lambda b, r, x, y: b.if_(b.Greater(b.Size(x), 8), lambda: [x], lambda: [y])[0],
)


def assert_proven(values, arrays, sizes):
    """Check that equal symbols have equal sizes at run time, and that fixed sizes are right."""
    for value, array in zip(values, arrays, strict=True):
        dims = dims_of(value)
        found = dims and tuple(
            dim if isinstance(dim, int) else sizes.setdefault(dim, size)
            for dim, size in zip(dims, array.shape, strict=True)
        )
        assert dims is None or found == array.shape, (value.producer(), dims, sizes)


def compared_runs(seed):
    r, b = random.Random(seed), Builder()
    fixed = {"b": r.randint(1, 6)} if seed % 3 == 0 else {}
    values = [b.input(name, ir.DataType.FLOAT, [fixed.get(dim, dim) for dim in dims]) for name, dims in INPUTS.items()]
    for _ in range(3):
        try:
            values.append(r.choice(STEPS)(b, r, r.choice(values[-3:]), r.choice(values)))
        except Refusal:
            continue
    model = b.finish({f"out{index}": value for index, value in enumerate(values[3:])})
    proto = to_proto(model)
    del proto.graph.value_info[:]
    for output in proto.graph.output:
        output.ClearField("type")
    runs = 0
    session = None
    for chosen in itertools.product((1, 3), (1, 4, 5), (1, 3)):
        sizes = dict(zip("abc", chosen, strict=True)) | fixed
        inputs = {name: np.ones([sizes.get(dim, dim) for dim in dims], np.float32) for name, dims in INPUTS.items()}
        try:
            session = session or plain_session(proto.SerializeToString(), threads=1)
            arrays = session.run(None, inputs)
        except Exception:  # these sizes do not fit this graph
            continue
        results = dict(zip(model.graph.outputs, arrays, strict=True))
        joined = [x for node in model.graph if node.op_type == "Concat" for x in node.inputs if x in results]
        if any(results[x].size == 0 for x in joined):
            continue  # against the specification, onnxruntime lets an empty part have any shape
        assert_proven(model.graph.outputs, arrays, sizes)
        runs += 1
    return runs


@needs("onnxruntime", "1.32", "running invalid graphs without a crash")
def test_inferred_shapes_hold_on_random_graphs():
    assert sum(map(compared_runs, range(400))) > 2000


@pytest.mark.parametrize(
    ("step", "kept"), [("Tanh(state)", ("n", 3)), ("Concat<axis=0>(state, state)", (None, 3)), ("Size(state)", None)]
)
def test_a_loop_keeps_only_the_sizes_that_each_step_keeps(step, kept):
    model = parse(21, f"""(float[n,3] x, int64 count) => (float[?,?] y) {{ y = Loop(count, , x) <body = step (int64 i,
        bool going, float[1,3] state) => (bool on, float[1,3] next) {{
        on = Identity(going)  made = {step}  next = Cast<to=1>(made) }}> }}""")  # fmt: skip
    dims = dims_of(read_program(Source(model), SourceOptions()).models["model"].graph.outputs[0])
    assert (dims and tuple(None if str(dim).startswith("~") else dim for dim in dims)) == kept
