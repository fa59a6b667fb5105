import numpy as np
import onnx
import pytest

from converter import convert
from converter.errors import UnreadableModelError, UnsupportedModelError, UsageError
from converter.ir.program import MAIN
from converter.options import SourceOptions
from converter.pipeline.read import read_program
from converter.system.source import Source
from tests.onnx_support import answers, assert_same_answers, converted, parse, random_inputs
from tests.support import assert_close, operators, run_onnx

LAYERS = """(float[n,3] x, float[n,3] other) => (float[n,3] y) <float[3] k={1,2,3}> {
    a = Mul(x, k)  b = Tanh(a)  c = Neg(b)  y = Add(c, other) }"""


def shapes(infos):
    return {x.name: [dim.dim_param or dim.dim_value or None for dim in x.type.tensor_type.shape.dim] for x in infos}


@pytest.mark.parametrize("form", ["protobuf", "textproto", "json", "onnxtxt", "bytes"])
def test_every_form_is_recognised_and_verified(form, tmp_path):
    model = parse(21, LAYERS)
    if form != "bytes":
        onnx.save(model, tmp_path / "model", form)
    report = convert(model.SerializeToString() if form == "bytes" else tmp_path / "model", tmp_path / "out.onnx")
    assert (report.source["framework"], report.verification.status) == ("onnx", "passed")
    assert_same_answers(model, tmp_path / "out.onnx")


def test_metadata_survives(tmp_path):
    model = parse(21, LAYERS)
    parts = lambda m: (m, m.graph, m.graph.input[0], m.graph.output[0], m.graph.node[1], m.graph.initializer[0])  # noqa: E731
    for index, part in enumerate(parts(model)):
        part.doc_string = f"doc {index}"
        part.metadata_props.add(key="mine", value=str(index))
    for index, part in enumerate(parts(onnx.load(converted(model, tmp_path, opset=13)))):
        assert part.doc_string == f"doc {index}"
        assert {entry.key: entry.value for entry in part.metadata_props}["mine"] == str(index)


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, ["x"]), (4, ["x", "k"])])
def test_an_initializer_can_be_overridden_from_ir_version_4(ir_version, inputs, tmp_path):
    graph = "(float[2] x, float[2] k = {1, 1}) => (float[2] y) { y = Mul(x, k) }"
    path = converted(parse(9, graph, ir_version=ir_version), tmp_path, optimize=True)
    assert [info.name for info in onnx.load(path).graph.input] == inputs
    x = np.float32([2, 3])
    assert_close(run_onnx(path, dict.fromkeys(inputs, x))[0], x ** len(inputs))


def test_stale_shapes_are_not_folded(tmp_path):
    model = parse(21, """(float[n,3] x, bool c) => (int64[2] y, float[1,3] z) <float[1,3] a> { a = Relu(x)  z = Neg(a)
        y = If(c) <then_branch = t () => (int64[2] r) <float[1,3] b> { b = Neg(a)  r = Shape(b) },
                   else_branch = e () => (int64[2] r) { r = Shape(a) }> }""")  # fmt: skip
    path = converted(model, tmp_path, optimize=True)
    assert run_onnx(path, np.ones((5, 3), np.float32), True)[0].tolist() == [5, 3]
    assert shapes(onnx.load(path).graph.output)["z"] == ["n", 3]


@pytest.mark.parametrize("name", ["?", "None", "-1"])
def test_placeholders_are_not_equal_sizes(name, tmp_path):
    model = parse(21, "(float[n] x, float[n] y) => (int64[1] z) { a = Shape(x)  b = Shape(y)  z = Sub(a, b) }")
    for info in model.graph.input:
        info.type.tensor_type.shape.dim[0].dim_param = name
    path = converted(model, tmp_path, optimize=True)
    assert run_onnx(path, np.ones(5, np.float32), np.ones(2, np.float32))[0].tolist() == [3]


def test_other_domains_pass_through_with_their_declared_shapes(tmp_path):
    graph = "(float[n,3] x) => (float[n,7] y) { a = mine.Widen<by=4>(x)  b = Softmax<axis=-1>(a)  y = mine.Relu(b) }"
    result = onnx.load(converted(parse(11, graph, ', "mine": 2'), tmp_path, opset=21, optimize=True))
    assert [(node.domain, node.op_type) for node in result.graph.node] == [
        ("mine", "Widen"),
        ("", "Softmax"),
        ("mine", "Relu"),
    ]
    assert shapes(result.graph.output) == {"y": ["n", 7]}


def test_sequences_and_maps(tmp_path):
    model = parse(17, """(float[n,2] x) => (seq(map(int64, float)) scores, seq(float[?]) rows) {
        scores = ai.onnx.ml.ZipMap<classlabels_int64s=[4,9]>(x)  all = SplitToSequence<keepdims=0>(x)
        rows = SequenceMap(all) <body = each (float[2] row) => (float[2] r) { r = Relu(row) }> }""",
        ', "ai.onnx.ml": 3')  # fmt: skip
    inputs = random_inputs(model)
    got, want = run_onnx(converted(model, tmp_path, opset=16, optimize=True), inputs), answers(model, inputs)
    assert got[0] == want[0]
    assert_close(got[1], want[1])


FUNCTIONS = """(float[n,3] x) => (float[n,3] y) { a = local.Relu<slope=0.5>(x)  y = local.Twice(a) }
    <domain: "local", opset_import: ["": 18]> Relu <slope: float = 0.25> (x) => (y) {
        m = Neg(x)  y = LeakyRelu<alpha: float = @slope>(m) }
    <domain: "local", opset_import: ["": 18, "local": 1]> Twice (x) => (y) { a = local.Relu(x)  y = local.%s(a) }"""


def test_local_functions_are_inlined(tmp_path):
    model = parse(18, FUNCTIONS % "Relu", ', "local": 1')
    path = converted(model, tmp_path, opset=13)
    assert operators(path) == ["Neg", "LeakyRelu"] * 3
    assert_same_answers(model, path)


def test_a_function_that_calls_itself_is_refused(tmp_path):
    with pytest.raises(UnreadableModelError, match="'Twice' calls itself"):
        converted(parse(18, FUNCTIONS % "Twice", ', "local": 1'), tmp_path)


def test_cutting(tmp_path):
    report = convert(parse(21, LAYERS), tmp_path / "out.onnx", input_tensors=["a"], output_tensors=["c", "b"])
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert (shapes(graph.input), shapes(graph.output)) == ({"a": ["n", 3]}, {"c": ["n", 3], "b": ["n", 3]})
    assert report.verification.status == "passed"
    a = np.float32([[0, 1, 2]])
    assert_close(run_onnx(tmp_path / "out.onnx", a), np.stack([-np.tanh(a), np.tanh(a)]))
    with pytest.raises(UsageError, match="did you mean 'other'"):
        converted(parse(21, LAYERS), tmp_path, output_tensors=["othr"])


def test_input_shapes_are_fixed_renamed_and_freed(tmp_path):
    model = parse(21, "(float[n,s,3] x) => (float[n,s,3] y) { y = Relu(x) }")
    report = convert(model, tmp_path / "out.onnx", input_shapes={"x": (4, "length", "width")})
    assert shapes(onnx.load(tmp_path / "out.onnx").graph.output) == {"y": [4, "length", "width"]}
    assert report.verification.status == "passed"


def test_a_size_that_is_built_in_cannot_be_freed(tmp_path):
    model = parse(21, '(float[1,2,3] x) => (float[1,6] y) <int64[2] to={1,-1}> { ["flatten"] y = Reshape(x, to) }')
    with pytest.raises(UnsupportedModelError, match="Reshape at 'flatten'"):
        converted(model, tmp_path, input_shapes={"x": ("batch", 2, 3)})


def test_the_reference_gives_inner_values():
    model = parse(21, LAYERS)
    inputs = random_inputs(model)
    (found,) = read_program(Source(model), SourceOptions()).reference(MAIN, [inputs], ["b", "no such value"])
    assert list(found.inner) == ["b"]
    assert_close(found.inner["b"], np.tanh(inputs["x"] * np.float32([1, 2, 3])))


def test_converting_again_changes_nothing(tmp_path):
    first = converted(parse(21, LAYERS), tmp_path)
    convert(first, tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == first.read_bytes()
