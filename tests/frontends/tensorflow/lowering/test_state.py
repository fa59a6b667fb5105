"""Variables that a call changes, against several calls in TensorFlow."""

import numpy as np
import pytest

from converter import convert
from converter.errors import UnsupportedModelError
from tests.support import assert_close, run_onnx

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1
CALLS = [np.float32(x) for x in ([1, 2], [-3, 1], [2, 0.5], [4, -1])]
SIGNATURE = [tf.TensorSpec([2], name="x")]


def assert_calls_agree(function, path, state):
    """`state` holds the first values. Each call's last outputs are the next call's."""
    for x in CALLS:
        y, *state = run_onnx(path, x, *state)
        assert_close(y, function(x))


def first_values(report, variables):
    by_name = {variable.name.removesuffix(":0"): variable.numpy() for variable in variables}
    return [by_name[port.name] for port in report.inputs[1:]]


class Streaming(tf.Module):
    def __init__(self):
        self.total, self.older = tf.Variable([1.0, 2.0], name="total"), tf.Variable([0.0, 0.0], name="older")
        self.ring, self.at = tf.Variable(tf.ones([3, 2]), name="ring"), tf.Variable(0, name="at")
        self.cache = tf.Variable(tf.zeros([0]), shape=[None], name="cache")
        self.calls, self.scratch = tf.Variable(0, name="calls"), tf.Variable([0.0, 0.0], name="scratch")

    @tf.function(autograph=False)
    def advance(self, x):
        self.ring.scatter_update(tf.IndexedSlices(x, self.at % 3))
        self.at.assign_add(1)

    @tf.function(input_signature=SIGNATURE, autograph=False)
    def __call__(self, x):
        before = self.older * 1
        self.older.assign(self.total)
        self.calls.assign_add(1)
        self.scratch.assign(x * 2)
        self.advance(x)
        self.advance(self.scratch + self.ring[0])
        self.ring[1, :1].assign([0.5])
        self.ring.scatter_nd_sub([[2, 1]], [x[0]])
        self.cache.assign(tf.concat([self.cache, x], 0))
        tf.cond(x[0] > 0, lambda: self.total.assign_add(x), lambda: self.total.assign(-self.total))
        tf.while_loop(lambda i: i < 2, lambda i: (i + 1, self.total.assign_sub(self.total / 4))[:1], (0,))
        return before + tf.reduce_sum(self.ring, 0) + tf.reduce_mean(self.cache)


def test_a_saved_model(tmp_path):
    module = Streaming()
    tf.saved_model.save(module, str(tmp_path / "saved"), signatures=module.__call__)
    report = convert(tmp_path / "saved", tmp_path / "m.onnx", verify=False)
    assert {port.name for port in report.inputs} == {"x", "total", "older", "ring", "at", "cache"}
    assert [port.name for port in report.outputs[1:]] == [f"{port.name}_next" for port in report.inputs[1:]]
    assert_calls_agree(module, tmp_path / "m.onnx", first_values(report, module.variables))


@pytest.mark.conformance
def test_a_live_function_is_verified_and_left_as_found(tmp_path):
    module = Streaming()
    assert convert(module.__call__, tmp_path / "m.onnx").verification.status == "passed"
    assert module.calls.numpy() == 0 and module.total.numpy().tolist() == [1, 2]


@pytest.mark.conformance
def test_a_saved_model_is_verified_over_several_calls(tmp_path):
    module = Streaming()
    tf.saved_model.save(module, str(tmp_path / "saved"), signatures=module.__call__)
    verification = convert(tmp_path / "saved", tmp_path / "m.onnx", verify=True).verification
    assert verification.status == "passed" and verification.samples > 1


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_graph_of_tf1(use_resource, tmp_path):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x, total = v1.placeholder(tf.float32, [2], "x"), v1.Variable([1.0, 2.0], use_resource=use_resource)
            step = lambda i: i + 1 + 0 * tf.cast(v1.assign_add(total, x)[0], tf.int32)  # noqa: E731
            repeated = lambda: tf.cast(v1.while_loop(lambda i: i < 2, step, [0]), tf.float32)  # noqa: E731
            with tf.control_dependencies([tf.cond(x[0] > 0, repeated, lambda: x[0])]):
                y = tf.add(v1.assign_sub(total, [0.5, 0.25]), x, "y")
            session.run(total.initializer)
            v1.train.Saver().save(session, str(tmp_path / "model"))
            convert(tmp_path / "model.meta", tmp_path / "m.onnx", verify=False, output_tensors=["y"])
            assert_calls_agree(lambda fed: session.run(y, {x: fed}), tmp_path / "m.onnx", [np.float32([1, 2])])
    finally:
        v1.enable_control_flow_v2()


def test_a_table_that_a_call_changes_is_refused(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)

    def remember(x):
        old = table.lookup(tf.constant([1, 2], tf.int64))
        table.insert(tf.constant([1, 2], tf.int64), x)
        return old

    with pytest.raises(UnsupportedModelError, match="changes a table"):
        convert(tf.function(remember, input_signature=SIGNATURE, autograph=False), tmp_path / "m.onnx", verify=False)
