"""Checkpoints that TensorFlow wrote, and that are damaged or belong to another graph."""

import numpy as np
import pytest

from converter import convert
from converter.errors import UnreadableModelError, UsageError
from converter.system.source import Source
from converter_frontends.tensorflow.files.checkpoint import Checkpoint
from tests.support import run_onnx

tf = pytest.importorskip("tensorflow")
NUMBERS = np.arange(1, 9, dtype=np.float32).reshape(4, 2)


@pytest.mark.parametrize(
    ("file", "old", "key", "part"),
    [
        ("c.data-00000-of-00001", NUMBERS[3].tobytes(), b"numbers", b""),
        ("c.data-00000-of-00001", NUMBERS[3].tobytes(), b"numbers", b"4 2 0,1:-"),
        ("c.data-00000-of-00001", (-NUMBERS[3]).tobytes(), b"sliced", b""),
        ("c.data-00000-of-00001", b"cat", b"words", b""),
        ("c.index", b"words", b"numbers", b""),
    ],
)
def test_changed_bytes_are_damage(file, old, key, part, tmp_path):
    names, slices = ["numbers", "words", "sliced", "sliced"], ["", "", "4 2 0,2:-", "4 2 2,2:-"]
    tensors = [NUMBERS, tf.constant(["cat", "x" * 300]), -NUMBERS[:2], -NUMBERS[2:]]
    tf.raw_ops.SaveV2(prefix=str(tmp_path / "c"), tensor_names=names, shape_and_slices=slices, tensors=tensors)

    def read():
        return Checkpoint(Source(tmp_path), tmp_path / "c.index").read(key, part).numpy()

    assert read().flat[0] in (1, -1, b"cat")
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes().replace(old, old[::-1]))
    with pytest.raises(UnreadableModelError, match="does not match its checksum"):
        read()


def save_graph(folder, bias, trains):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        y = v1.placeholder(tf.float32, [1, 4], "x") @ v1.get_variable("dense/kernel", initializer=NUMBERS)
        y = tf.identity(y + v1.get_variable("dense/bias", initializer=NUMBERS[0]) if bias else y, "y")
        if trains:
            v1.train.AdamOptimizer().minimize(y, v1.train.get_or_create_global_step())
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, str(folder / "trained"))
        else:
            (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())


def test_a_variable_that_the_graph_lacks_is_refused_and_training_state_is_not(tmp_path):
    options = {"weights": tmp_path / "trained", "output_tensors": "y", "verify": False}
    save_graph(tmp_path, bias=True, trains=True)
    save_graph(tmp_path, bias=True, trains=False)
    convert(tmp_path / "graph.pb", tmp_path / "m.onnx", **options)
    assert run_onnx(tmp_path / "m.onnx", np.ones((1, 4), np.float32))[0].tolist() == [[17, 22]]
    save_graph(tmp_path, bias=False, trains=False)
    with pytest.raises(UsageError, match=r"no place for \(1\): 'dense/bias'"):
        convert(tmp_path / "graph.pb", tmp_path / "m.onnx", **options)
    convert(tmp_path / "graph.pb", tmp_path / "m.onnx", ignore_weights="dense/bias", **options)
    assert run_onnx(tmp_path / "m.onnx", np.ones((1, 4), np.float32))[0].tolist() == [[16, 20]]
