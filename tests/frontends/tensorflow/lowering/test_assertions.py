"""The converted model stops on the inputs on which TensorFlow does."""

import numpy as np
import pytest

from converter import convert
from tests.support import assert_close, operators, run_onnx

tf = pytest.importorskip("tensorflow")
ops, v1 = tf.raw_ops, tf.compat.v1
TABLE = np.arange(6, dtype=np.float32).reshape(3, 2)


def below_five(x):
    with tf.control_dependencies([tf.debugging.assert_less(x, 5, message="too large")]):
        return tf.identity(x)


def in_branch(x):
    """Nothing uses the branch's result, and it does not run for a negative x[0]."""
    with tf.control_dependencies([tf.cond(x[0] > 0, lambda: below_five(x), lambda: x)]):
        return x + 1


def in_loop(x):
    step = lambda i, y: (i + 1, tf.cond(i > 0, lambda: below_five(y + 1), lambda: y))  # noqa: E731
    with tf.control_dependencies(tf.while_loop(lambda i, _: i < 3, step, (0, x))):
        return x + 1


def in_condition(x):
    return tf.while_loop(lambda y: below_five(y)[0] < 3, lambda y: (y + 1,), (x,))[0]


def before_branch(x):
    with tf.control_dependencies([below_five(x)]):
        return tf.cond(x[0] > 0, lambda: x + 1, lambda: x - 1)


def unused_numerics(x):
    with tf.control_dependencies([tf.debugging.check_numerics(1 / tf.cast(x, tf.float32), "inverse")]):
        return x + 1


ASSERTING = {
    "plain": (below_five, [1, 4], [1, 5]),
    "in a branch": (in_branch, [-1, 9], [1, 9]),
    "in a loop": (in_loop, [0, 2], [0, 3]),
    "in a loop's condition": (in_condition, [0, 1], [0, 2]),
    "before a branch": (before_branch, [1, 2], [-1, 9]),
    "unused numerics": (unused_numerics, [1, 2], [1, 0]),
}
REJECTING = {
    "in a function": (lambda x: (tf.function(below_five, autograph=False)(x), x + 1)[1], [1, 4], [1, 5]),
    "ensure_shape": (lambda x: tf.ensure_shape(x, [2]) + 1, [1, 2], [1, 2, 3]),
    "gather": (lambda x: tf.gather(TABLE, x), [0, 2], [0, -1]),
    "gather_nd": (lambda x: tf.gather_nd(TABLE, [[x[0], x[1]]]), [2, 1], [2, -1]),
    "scatter_nd": (lambda x: tf.scatter_nd([[x[0], x[1]]], [1.0], [3, 2]), [2, 1], [0, 2]),
    "slice": (lambda x: tf.slice(TABLE, [x[0], 0], [2, -1]), [1], [2]),
    "pad": (lambda x: tf.pad(TABLE, [[x[0], 0], [0, 0]]), [1], [-1]),
    "mirror": (lambda x: tf.pad(TABLE, [[0, x[0]], [0, 0]], "SYMMETRIC"), [3], [4]),
    "unstack": (lambda x: tf.unstack(x, 2)[0], [1, 2], [1, 2, 3]),
    "broadcast": (lambda x: tf.broadcast_to(x, [2, 1]), [3], [1, 2, 3]),
    "range": (lambda x: tf.range(x[0], x[1]), [2, 2], [3, 2]),
    "segments": (lambda x: tf.math.segment_sum(TABLE, x), [0, 0, 2], [0, 2, 1]),
    "bincount": (lambda x: ops.Bincount(arr=x, size=3, weights=tf.zeros([0])), [0, 7], [0, -1]),
    "partition": (lambda x: tf.dynamic_partition(TABLE, x, 2)[0], [0, 1, 0], [0, 2, 0]),
    "permutation": (tf.math.invert_permutation, [1, 2, 0], [1, 1, 0]),
    "sparse": (lambda x: v1.sparse_to_dense(x, [4], 1), [0, 2], [2, 2]),
    "list": (lambda x: tf.TensorArray(tf.float32, 3).unstack(TABLE).read(x[0]), [2], [-1]),
}


def assert_stops_like(function, path, accepted, rejected):
    accepted, rejected = np.int32(accepted), np.int32(rejected)
    assert_close(run_onnx(path, accepted)[0], function(accepted))
    with pytest.raises(tf.errors.OpError):
        function(rejected)
    with pytest.raises(Exception, match=r"check: |EnsureShape"):
        run_onnx(path, rejected)


def traced(function):
    return tf.function(function, input_signature=[tf.TensorSpec([None], tf.int32)], autograph=False)


@pytest.mark.parametrize("name", ASSERTING | REJECTING)
def test_functions(name, tmp_path):
    function, accepted, rejected = (ASSERTING | REJECTING)[name]
    convert(function := traced(function), tmp_path / "m.onnx", verify=False)
    assert_stops_like(function, tmp_path / "m.onnx", accepted, rejected)


@pytest.mark.parametrize("name", ASSERTING)
def test_graphs_of_tf1(name, tmp_path):
    function, accepted, rejected = ASSERTING[name]
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            y = tf.identity(function(x := v1.placeholder(tf.int32, [None], "x")), "y")
    finally:
        v1.enable_control_flow_v2()
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    convert(tmp_path / "m.pb", tmp_path / "m.onnx", verify=False, output_tensors=["y"])
    with v1.Session(graph=graph) as session:
        assert_stops_like(lambda fed: session.run(y, {x: fed}), tmp_path / "m.onnx", accepted, rejected)


def test_an_assertion_is_reported_by_its_message_and_needs_no_branch(tmp_path):
    (constraint,) = convert(traced(below_five), tmp_path / "m.onnx", verify=False).checks
    assert "too large" in constraint and "If" not in operators(tmp_path / "m.onnx")


def test_a_loop_counter_needs_no_check(tmp_path):
    function = traced(lambda x: tf.scan(lambda total, item: total * item, x, 1))
    assert convert(function, tmp_path / "m.onnx", verify=False).checks == []


def test_indices_that_keras_wraps_need_no_check(tmp_path):
    function = traced(lambda x: tf.gather(TABLE, tf.where(x < 0, x + 3, x)))
    assert convert(function, tmp_path / "m.onnx", verify=False).constraints == []
    assert_close(run_onnx(tmp_path / "m.onnx", np.int32([-3, 2]))[0], TABLE[[0, 2]])
    with pytest.raises(Exception, match="out of data bounds"):
        run_onnx(tmp_path / "m.onnx", np.int32([-4]))


def test_an_assertion_on_an_input_that_is_cut_off_is_left_out(tmp_path):
    def function(x):
        doubled = tf.multiply(x, 2, "doubled")
        with tf.control_dependencies([below_five(x)]):
            return doubled + 1

    cut = {"input_tensors": ["doubled"], "input_shapes": {"doubled": "n"}}
    report = convert(traced(function), tmp_path / "m.onnx", verify=False, **cut)
    assert [port.name for port in report.inputs] == ["doubled"] and "is not checked" in report.notes[0]
