"""Branches, loops and lists, in the forms of both TF2 and TF1, against TensorFlow."""

import numpy as np
import onnx
import pytest

from converter import convert
from tests.support import assert_close, run_onnx

tf = pytest.importorskip("tensorflow")
ops = tf.raw_ops


def branches(x):
    inner = lambda: tf.cond(x[0, 0] > 0, lambda: (x * 2, 1), lambda: (x[:1], 2))  # noqa: E731
    y, taken = tf.cond(tf.reduce_sum(x) > 0, inner, lambda: (-x, 3))
    again = tf.cond(tf.reduce_sum(x) > 0, lambda: y + 1, lambda: y - 1)
    return {"y": again, "taken": taken, "case": tf.switch_case(taken - 2, [lambda: x + 1, lambda: x * 3, lambda: -x])}


def nested_loops(x):
    def outer(row, total, unused):
        inner = tf.while_loop(lambda i, _: i <= row, lambda i, y: (i + 1, y * 0.5 + x[row]), (0, total))[1]
        return row + 1, tf.cond(row % 2 > 0, lambda: inner, lambda: -inner), unused + 1

    _, total, _ = tf.while_loop(lambda row, *_: row < tf.shape(x)[0], outer, (0, x[0], 0.0))
    loose = (tf.TensorShape([None, None]),)
    (grown,) = tf.while_loop(lambda y: tf.size(y) < 12, lambda y: (tf.concat([y, y], 0),), (x,), loose)
    return {"total": total, "grown": grown}


def mapped(x):
    return {"map": tf.map_fn(tf.nn.softmax, x), "scan": tf.scan(lambda a, y: a * y + 1, x, reverse=True)}


def arrays(x):
    def step(i, early, ragged, chosen):
        chosen = tf.cond(i % 2 > 0, lambda: chosen.write(chosen.size(), x[i] * 2), lambda: chosen)
        return i + 1, early.write(i, x[i]), ragged.write(i, x[: i + 1]), chosen

    count = tf.shape(x)[0]
    start = (
        0,
        tf.TensorArray(x.dtype, count + 2, element_shape=x.shape[1:]),
        tf.TensorArray(x.dtype, count, infer_shape=False, clear_after_read=False),
        tf.TensorArray(x.dtype, 0, dynamic_size=True),
    )
    _, early, ragged, chosen = tf.while_loop(lambda i, *_: i < count, step, start)
    pieces = tf.TensorArray(x.dtype, 2, infer_shape=False).split(x, [1, count - 1])
    scattered = tf.TensorArray(x.dtype, 2).scatter([1, 0], x[:2])
    return {
        "early": early.gather(tf.range(count)),
        "joined": ragged.concat(),
        "item": ragged.read(1),
        "chosen": chosen.stack(),
        "piece": pieces.read(0),
        "scattered": scattered.stack(),
    }


MODELS = [branches, nested_loops, mapped, arrays]


@pytest.fixture
def runs(normal):
    return np.abs(normal(3, 2)), np.float32([[-1, 9], [1, 1]]), -np.abs(normal(6, 2))


@pytest.mark.parametrize("model", MODELS)
def test_functional_form(agrees, runs, model):
    agrees(model, *runs)


@pytest.mark.parametrize("model", MODELS)
def test_switch_and_merge_form(tmp_path, runs, model):
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, [None, 2], "x")
            results = {name: tf.identity(y, f"result_{name}") for name, y in model(x).items()}
    finally:
        tf.compat.v1.enable_control_flow_v2()
    assert {"Switch", "Merge"} <= {node.type for node in graph.get_operations()}
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    convert(tmp_path / "m.pb", tmp_path / "m.onnx", output_tensors=[y.name for y in results.values()], verify=False)
    with tf.compat.v1.Session(graph=graph) as session:
        for run in runs:
            for got, want in zip(
                run_onnx(tmp_path / "m.onnx", run), session.run(list(results.values()), {x: run}), strict=True
            ):
                assert_close(got, want)


def test_a_frozen_loop(tmp_path, normal):
    """Freezing leaves placeholders behind that nothing reads, some of them for lists."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    weights, x = tf.Variable(normal(2, 2)), normal(3, 1, 2)
    model = tf.function(lambda x: tf.scan(lambda state, row: tf.tanh(state @ weights + row), x), autograph=False)
    graph = convert_variables_to_constants_v2(model.get_concrete_function(tf.TensorSpec([None, 1, 2]))).graph
    assert any(node.type == "Placeholder" and node.outputs[0].dtype == tf.variant for node in graph.get_operations())
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    convert(tmp_path / "m.pb", tmp_path / "m.onnx", verify=False)
    assert_close(*run_onnx(tmp_path / "m.onnx", x), model(x))


def test_a_list_forgets_the_size_of_an_item_that_was_replaced(agrees, normal):
    def model(x):
        return {"y": tf.TensorArray(x.dtype, 1, infer_shape=False).write(0, x).write(0, x[:1]).stack()}

    agrees(model, normal(3, 2))


def test_a_list_that_is_filled_in_order_is_stacked_by_the_loop(agrees, normal):
    def model(x, steps):
        start = 0, tf.TensorArray(x.dtype, tf.shape(x)[0], element_shape=[2])
        return {
            "y": tf.while_loop(lambda i, _: i < steps, lambda i, y: (i + 1, y.write(i, x[i] + 1)), start)[1].stack()
        }

    path = agrees(model, *((normal(rows, 2), np.int32(steps)) for rows, steps in [(3, 3), (4, 2), (2, 0)]))
    assert "ScatterND" not in onnx.printer.to_text(onnx.load(path))


def test_pushing_popping_and_resizing(agrees, normal):
    def model(x):
        kind = {"element_dtype": tf.float32}
        pushed = ops.EmptyTensorList(element_shape=-1, max_num_elements=-1, **kind)
        for item in (x, x[:1], x * 2):
            pushed = ops.TensorListPushBack(input_handle=pushed, tensor=item)
        pushed, last = ops.TensorListPopBack(input_handle=pushed, element_shape=-1, **kind)
        longer = ops.TensorListResize(input_handle=ops.TensorListFromTensor(tensor=x, element_shape=[2]), size=4)
        return {
            "last": last,
            "length": ops.TensorListLength(input_handle=pushed),
            "short": ops.TensorListGather(input_handle=pushed, indices=[1], element_shape=-1, **kind),
            "longer": ops.TensorListStack(input_handle=longer, element_shape=[2], **kind),
        }

    agrees(model, normal(3, 2), normal(5, 2))
