"""Whole models from TensorFlow's converter, and the ways in which a file can store them."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers

from converter import convert
from converter.errors import UnreadableModelError, UnsupportedModelError, UsageError
from tests.frontends.tflite.models import (
    Net,
    assert_agrees,
    converted,
    fed,
    from_function,
    interpreter_for,
    ints,
    normal,
    run_calls,
    single,
    table,
)
from tests.support import assert_close, operators, run_onnx

FILTERS, DEPTHWISE, SHIFT, DENSE = normal(3, 3, 3, 48) / 4, normal(3, 3, 48, 1) / 3, normal(48), normal(768, 10) / 20


def cnn(x):
    x = tf.nn.relu6(tf.nn.conv2d(x, FILTERS, 2, "SAME"))
    x = x + tf.nn.depthwise_conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), DEPTHWISE, [1] * 4, "VALID")
    x = tf.nn.max_pool2d(tf.sigmoid(x) * x + SHIFT, 2, 2, "VALID")
    return {"y": tf.reshape(x, [-1, 768]) @ DENSE}


def assert_calls_agree(content, folder, calls, tolerance=1e-5, key=None, **options):
    path, runner = converted(content, folder, **options), interpreter_for(content).get_signature_runner(key)
    for feeds, got in zip(calls, run_calls(path, calls), strict=True):
        want = runner(**{name: np.char.encode(x) if x.dtype.kind == "U" else x for name, x in feeds.items()})
        assert got.keys() == want.keys()
        for name in want:
            assert_close(got[name], want[name], tolerance)
    return path


SMALLER = {"optimizations": [tf.lite.Optimize.DEFAULT]}
CALIBRATED = SMALLER | {"representative_dataset": lambda: ([normal(1, 16, 16, 3)] for _ in range(8))}
FORMS = {
    "float32": ({}, 1e-5, onnx.TensorProto.FLOAT),
    "float16": (SMALLER | {"supported_types": [tf.float16]}, 1e-5, onnx.TensorProto.FLOAT16),
    "int8 weights": (SMALLER, 0.02, onnx.TensorProto.INT8),
    "int8": (CALIBRATED, 0.03, onnx.TensorProto.UINT8),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_cnn_keeps_its_weights_small_and_has_one_transpose_at_its_input(form, tmp_path):
    settings, tolerance, stored = FORMS[form]
    content = from_function(cnn, tf.TensorSpec([None, 16, 16, 3], name="x"), **settings)
    path = assert_calls_agree(content, tmp_path, [{"x": normal(batch, 16, 16, 3)} for batch in (1, 3)], tolerance)
    kinds = operators(path)
    assert kinds.count("Transpose") == 1 and kinds.index("Transpose") < kinds.index("Conv")
    weights = onnx.load(path, load_external_data=False).graph.initializer
    assert max(weights, key=lambda weight: np.prod(weight.dims)).data_type == stored


@pytest.mark.conformance
@pytest.mark.conformance_sample
def test_a_model_with_integer_ends_passes_verification(tmp_path):
    ends = {"inference_input_type": tf.uint8, "inference_output_type": tf.int8}
    (tmp_path / "m.tflite").write_bytes(
        from_function(cnn, tf.TensorSpec([None, 16, 16, 3], name="x"), **CALIBRATED, **ends)
    )
    report = convert(tmp_path / "m.tflite", tmp_path / "m.onnx", verify=True)
    assert (report.source["framework"], report.verification.status) == ("tensorflow", "passed")


class Counter(tf.Module):
    """Changes one variable inside a loop and a branch, only reads another, and looks words up."""

    def __init__(self):
        self.total, self.step = tf.Variable([1.0, 2.0], name="total"), tf.Variable(0.5, name="step")
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], np.int64([2, 3])), 1)

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([2], name="x"), tf.TensorSpec([1], tf.string, "word")])
    def count(self, x, word):
        def body(index, y):
            self.total.assign_add(y * self.step)
            return index + 1, tf.cond(y[0] > 0, lambda: y - self.total.assign(self.total / 2), lambda: y * -2)

        turns = self.table.lookup(word)[0]
        return {"y": tf.while_loop(lambda index, _: index < turns, body, [np.int64(0), x])[1] + self.total}

    @tf.function(input_signature=[tf.TensorSpec([None], name="x")])
    def scale(self, x):
        return {"scaled": x * self.step}


def counter_file(folder, keys):
    module = Counter()
    tf.saved_model.save(module, str(folder), signatures={key: getattr(module, key) for key in keys})
    return tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    return counter_file(tmp_path_factory.mktemp("counter"), ["count", "scale"])


def test_control_flow_variables_and_tables(counter, tmp_path):
    calls = [{"x": normal(2), "word": np.array([word])} for word in "abca"]
    path = assert_calls_agree(counter, tmp_path, calls, key="count", signature="count")
    assert [x.name for x in onnx.load(path).graph.input] == ["word", "x", "total"]


def test_one_of_several_signatures_must_be_chosen(counter, tmp_path):
    with pytest.raises(UsageError, match="'count', 'scale'"):
        converted(counter, tmp_path)
    assert_calls_agree(counter, tmp_path, [{"x": normal(3)}], key="scale", signature="scale")


def needs_flex(x):
    return {"y": tf.map_fn(lambda row: tf.math.erf(tf.roll(row, 1, 0)), x)}


def flex_file():
    kinds = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    spec = tf.TensorSpec([None, None], name="x")
    return from_function(needs_flex, spec, supported_ops=kinds, _experimental_lower_tensor_list_ops=False)


def test_flex_operators_use_tensorflows_rules(tmp_path):
    content = flex_file()
    assert b"FlexTensorListSetItem" in content
    assert_close(run_onnx(converted(content, tmp_path), x := normal(3, 4))[0], needs_flex(x)["y"])


def test_flex_operators_for_case_and_variables(tmp_path):
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0], name="total")

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([], tf.int32, "k")])
    def call(k):
        return {"y": tf.switch_case(k, [lambda: module.total.assign_add([1, 3]) * 2, lambda: -module.total])}

    tf.saved_model.save(module, str(tmp_path / "saved"), signatures=call)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved"))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    content, calls = converter.convert(), [{"k": np.array(k, np.int32)} for k in (0, 1, 0, 7)]
    assert b"FlexCase" in content
    for feeds, got in zip(calls, run_calls(converted(content, tmp_path), calls), strict=True):
        assert_close(got["y"], call(**feeds)["y"])


def sparse_file(blocks):
    weights = normal(16, 32) * np.kron(normal(16, 32 // blocks[1]) > 1, np.ones(blocks, np.float32))
    sparse = {"optimizations": [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]}
    return from_function(lambda x: {"y": x @ weights.T}, tf.TensorSpec([2, 32], name="x"), **sparse)


@pytest.mark.parametrize("blocks", [(1, 1), (1, 4)])
def test_sparse_weights(blocks, tmp_path):
    content = sparse_file(blocks)
    assert len(content) < 16 * 32 * 4
    assert_calls_agree(content, tmp_path, [{"x": normal(2, 32)}])


def dense_net():
    net = Net()
    hidden = net.add("FULLY_CONNECTED", [fed(normal(1, 4)), normal(5, 4), None], table("FullyConnectedOptions"))
    net.graph.tensors[hidden[0]].shape = [1, 5]
    net.add("TANH", hidden)
    return net


def test_a_buffer_beyond_two_gigabytes(tmp_path):
    net = dense_net()
    want, buffer = run_onnx(assert_agrees(net, tmp_path), net.feeds), net.model.buffers[1]
    data, buffer.data, buffer.offset, buffer.size = buffer.data, None, 5 << 30, buffer.data.size
    with (tmp_path / "large.tflite").open("wb") as file:  # the gap takes no space
        file.write(net.content())
        file.seek(buffer.offset)
        file.write(data)
    convert(tmp_path / "large.tflite", tmp_path / "large.onnx", verify=False)
    assert_close(run_onnx(tmp_path / "large.onnx", net.feeds)[0], want[0], 0)


def test_inputs_can_be_resized_and_the_graph_cut(tmp_path):
    net = dense_net()
    net.feeds["t0"] = normal(3, 4)
    assert_agrees(net, tmp_path, input_shapes={"t0": ("batch", 4)})
    assert operators(converted(net.content(), tmp_path, input_tensors=["t2"])) == ["Tanh"]
    assert operators(converted(net.content(), tmp_path, output_tensors=["t2"])) == ["Gemm"]


def test_tensorflow_is_not_imported(tmp_path):
    (tmp_path / "m.tflite").write_bytes(dense_net().content())
    script = (
        "import sys, converter; converter.convert('m.tflite', verify=False); assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_all_unsupported_operators_are_listed(tmp_path):
    net = Net()
    first, second = net.add("LSH_PROJECTION", [fed(ints(1))]), net.add("Mine", [fed(ints(1))], custom=b"\0")
    net.add("ADD", [*first, *second])
    with pytest.raises(UnsupportedModelError) as refusal:
        converted(net.content(), tmp_path)
    assert [problem.operator for problem in refusal.value.problems] == ["LSH_PROJECTION", "Mine"]


PLUGIN = """
from converter import rules_for

rule = rules_for("tflite")
rule("Scale")(lambda b, x, *, factor: b.Mul(x, factor))
rule("Shift")(lambda b, x, *, custom: b.Add(x, custom[0]))
"""


def test_a_plugin_gets_the_options_of_a_custom_operator(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    net = Net()
    net.add("Shift", net.add("Scale", [fed(x := normal(3))], custom=flexbuffers.Dumps({"factor": 2.5})), custom=b"\7")
    assert_close(run_onnx(converted(net.content(), tmp_path, plugins=[tmp_path / "plugin.py"]), x)[0], x * 2.5 + 7)


def test_an_unknown_option_is_refused(tmp_path):
    net = single("ADD", [fed(normal(2))] * 2, table("Conv2DOptions", strideW=1))
    with pytest.raises(UnsupportedModelError, match="padding"):
        converted(net.content(), tmp_path)


def test_the_interpreter_is_not_given_an_operator_that_may_write_files(tmp_path):
    net = dense_net()
    outputs = net.graph.outputs
    net.add("FlexWriteSummary", outputs, custom=b"\0")
    net.graph.outputs = outputs
    (tmp_path / "m.tflite").write_bytes(net.content())
    assert "cannot run Flex" in convert(tmp_path / "m.tflite", tmp_path / "m.onnx").verification.reason


@pytest.mark.parametrize("damage", ["cut", "short buffer", "no tensor"])
def test_a_damaged_file_is_refused(damage, tmp_path):
    net = dense_net()
    if damage == "short buffer":
        net.model.buffers[1].data = net.model.buffers[1].data[:-4]
    if damage == "no tensor":
        net.graph.operators[0].inputs[0] = 99
    with pytest.raises(UnreadableModelError, match="is damaged or cut short"):
        converted(net.content()[: 200 if damage == "cut" else None], tmp_path)
