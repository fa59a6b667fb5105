"""SavedModels, frozen graphs and checkpoints, written by TensorFlow and read without it."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from converter import convert
from converter.errors import UnreadableModelError, UnsupportedModelError, UsageError
from converter.formats.onnx_writer import to_proto
from converter.formats.wire import varint
from converter.ir.dtypes import TABLE
from converter.ir.origins import source_tensors
from converter.ir.program import MAIN
from converter.options import Options
from converter.system.source import Source
from converter_frontends.tensorflow import frontend
from tests.support import assert_close, run_onnx

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1
MUTATIONS = 40
X = np.random.default_rng(0).standard_normal((2, 5, 5, 3)).astype(np.float32)


class Net(tf.Module):
    """Its variables share a name, and one function is called twice."""

    def __init__(self, folder):
        generator = np.random.default_rng(1)
        self.filters = [tf.Variable(generator.standard_normal((3, 3, 3, 3), np.float32), name="w") for _ in range(2)]
        self.wide = tf.Variable(generator.standard_normal((3, 400), np.float32), name="w")
        self.label = tf.Variable(["no", "yes"])
        (folder / "words.txt").write_text("a,5\r\nü,7\r\n", encoding="utf-8")
        words = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, 0, tf.int64, 1, delimiter=",")
        self.table = tf.lookup.StaticHashTable(words, -1)
        self.learned = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
        self.learned.insert(np.int64([7]), [0.5])
        self.calls = tf.Variable(0)

    @tf.function(autograph=False)
    def layer(self, x, filters):
        return tf.nn.relu(tf.nn.conv2d(x, filters, 1, "SAME"), name="activation")

    @tf.function(input_signature=[tf.TensorSpec([None, 5, 5, 3], name="image")], autograph=False)
    def classify(self, image):
        self.calls.assign_add(1)  # no output reads it
        pooled = tf.reduce_mean(self.layer(self.layer(image, self.filters[1]), self.filters[0]), [1, 2], name="pooled")
        return {"scores": pooled @ self.wide, "label": tf.gather(self.label, tf.cast(pooled[:, 0] > 1, tf.int32))}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="words")], autograph=False)
    def look_up(self, words):
        ids = self.table.lookup(words)
        return {"ids": ids, "weights": self.learned.lookup(ids)}

    @tf.function(input_signature=[], autograph=False)
    def count(self):
        return {"calls": self.calls.assign_add(1)}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    net = Net(folder)
    tf.saved_model.save(
        net, str(folder / "net"), {name: getattr(net, name) for name in ("classify", "look_up", "count")}
    )
    return folder / "net", net


@pytest.fixture
def out(tmp_path):
    return tmp_path / "m.onnx"


def test_a_saved_model_converts_without_importing_tensorflow(saved, out):
    folder, net = saved
    script = "import sys, converter; converter.convert(*sys.argv[1:], signature='classify', verify=False); "
    subprocess.run([sys.executable, "-c", script + "assert 'tensorflow' not in sys.modules", folder, out], check=True)
    label, scores = run_onnx(out, image=X)
    assert_close(scores, net.classify(X)["scores"])
    assert [text.encode() for text in label] == list(net.classify(X)["label"].numpy())


def test_verification_runs_tensorflow(saved, out):
    report = convert(saved[0] / "saved_model.pb", out, signature="classify", verify=True)
    assert report.verification.status == "passed"


def reference_answers(path, inputs, tmp_path, **options):
    """The lowered model's recorded values, and the reference's answers for them."""
    from converter_frontends.tensorflow import reference

    program = frontend.load(Source(path), Options.of(**options).source)
    model = program.models[MAIN]
    values = {record.key: y for node in model.graph for y in node.outputs for record in source_tensors(y)}
    np.savez(tmp_path / "in.npz", **inputs)
    runs = [{"inputs": tmp_path / "in.npz", "answers": tmp_path / "out.npz"}]
    reference.main({**json.loads(json.dumps(program.reference.request)), "inner": list(values), "runs": runs})
    return model, values, dict(np.load(tmp_path / "out.npz"))


def test_the_reference_gives_values_from_inside_functions(saved, tmp_path):
    model, values, answers = reference_answers(saved[0], {"image": X}, tmp_path, signature="classify")
    keys = ["activation", "activation#1", "pooled"]
    model.graph.outputs[:] = [values[key] for key in keys]
    for key, got in zip(keys, run_onnx(to_proto(model), X), strict=True):
        assert_close(got, answers[f"inner:{key}"])


def test_tables_come_from_assets_and_from_the_checkpoint(saved, out, tmp_path):
    words = np.array(["ü", "z", "a"])
    convert(saved[0], out, signature="look_up", verify=False)
    answers = reference_answers(saved[0], {"words": words}, tmp_path, signature="look_up")[2]
    ids, weights = run_onnx(out, words.astype(object))
    assert list(ids) == list(answers["out:ids"]) == [7, -1, 5]
    assert list(weights) == list(answers["out:weights"]) == [0.5, 0, 0]


def test_a_graph_can_be_cut_inside_a_function(saved, out):
    folder, net = saved
    cut = {"input_tensors": ["pooled"], "input_shapes": {"pooled": "n,3"}, "output_tensors": ["scores"]}
    report = convert(folder, out, signature="classify", **cut)
    assert report.verification.status == "skipped"
    assert_close(run_onnx(out, pooled=X[0, 0])[0], X[0, 0] @ net.wide.numpy())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, UsageError, "'classify', 'count', 'look_up'"),
        ({"signature": "clasify"}, UsageError, "'classify'"),
        ({"signature": "classify", "output_tensors": ["poled"]}, UsageError, "did you mean 'pooled'"),
        ({"signature": "classify", "output_tensors": ["activation"]}, UsageError, "2 calls"),
        ({"signature": "classify", "input_shapes": {"image": "n,9,5,3"}}, UsageError, "built for 5"),
    ],
)
def test_refusals(saved, out, options, error, message):
    with pytest.raises(error, match=message):
        convert(saved[0], out, verify=False, **options)


@pytest.mark.parametrize("keep", [None, 100])
def test_a_missing_or_short_shard_is_named(saved, out, tmp_path, keep):
    (shard,) = shutil.copytree(saved[0], tmp_path / "copy").glob("variables/*.data-*")
    shard.unlink() if keep is None else shard.write_bytes(shard.read_bytes()[:keep])
    with pytest.raises(UnreadableModelError, match=r"variables\.data"):
        convert(tmp_path / "copy", out, signature="classify", verify=False)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A TF1 checkpoint with a partitioned variable, and an update that only training runs."""
    folder = tmp_path_factory.mktemp("trained")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        ids, training = v1.placeholder(tf.int32, [None], "ids"), v1.placeholder_with_default(False, [])
        table = v1.get_variable("table", [200, 4], partitioner=v1.fixed_size_partitioner(2), use_resource=False)
        shift = v1.get_variable("shift", [4])
        v1.disable_control_flow_v2()
        moved = tf.cond(training, lambda: tf.identity(shift.assign_add([1.0] * 4)), lambda: shift * 1)
        v1.enable_control_flow_v2()
        y, plain = tf.add(tf.gather(table, ids), moved, "y"), tf.negative(shift, "plain")
        v1.train.write_graph(graph, str(folder), "unsaved.pbtxt")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "model.ckpt"))
        return folder, session.run({"y": y, "plain": plain}, {ids: [3, 150]})


def test_a_meta_graph_with_its_checkpoint(trained, out):
    convert(trained[0] / "model.ckpt.meta", out, output_tensors=["y:0"], verify=False)
    assert_close(run_onnx(out, np.int32([3, 150]))[0], trained[1]["y"])


def test_an_unfrozen_graph_needs_a_checkpoint(trained, out, tmp_path):
    folder, expected = trained
    with pytest.raises(UsageError, match="--weights"):
        convert(folder / "unsaved.pbtxt", out, output_tensors=["plain"], verify=False)
    options = {"output_tensors": ["plain"], "weights": folder / "model.ckpt"}
    convert(folder / "unsaved.pbtxt", out, verify=False, **options)
    assert_close(run_onnx(out)[0], expected["plain"])
    assert_close(
        reference_answers(folder / "unsaved.pbtxt", {}, tmp_path, **options)[2]["out:plain"], expected["plain"]
    )


def test_a_partitioned_variable_can_be_read_in_other_parts(trained):
    from converter_frontends.tensorflow.files.checkpoint import Checkpoint

    index = trained[0] / "model.ckpt.index"
    whole = tf.train.load_variable(str(index.with_suffix("")), "table")
    assert_close(Checkpoint(Source(index), index).read(b"table", b"200 4 90,20:-").numpy(), whole[90:110])


def frozen(path, build):
    with tf.Graph().as_default() as graph:
        build(v1.placeholder(tf.float32, [None, 3], "x"))
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def test_constants_of_every_type(out, tmp_path):
    types = [row.name for row in TABLE if row.name not in ("string", "bfloat16")] + ["complex64"]
    arrays = [np.asarray(values).astype(name) for name in types for values in ([3, 3, 3], np.arange(600) % 7)]
    convert(frozen(tmp_path / "m.pb", lambda x: [tf.constant(array) for array in arrays]), out, verify=False)
    for got, want in zip(run_onnx(out), arrays, strict=True):
        assert_close(got, np.stack([want.real, want.imag], -1) if want.dtype.kind == "c" else want)


@pytest.mark.parametrize("length", [3, 2000])
def test_strings_that_are_packed_as_a_tensors_content(out, tmp_path, length):
    words = [b"a" * length, b"", "é".encode()]
    path = frozen(tmp_path / "m.pb", lambda x: tf.constant(words, name="words"))
    graph = v1.GraphDef.FromString(path.read_bytes())
    tensor = graph.node[-1].attr["value"].tensor
    tensor.ClearField("string_val")
    tensor.tensor_content = b"".join(varint(len(word)) for word in words) + b"".join(words)
    assert list(tf.io.parse_tensor(tensor.SerializeToString(), tf.string).numpy()) == words
    path.write_bytes(graph.SerializeToString())
    convert(path, out, verify=False)
    assert [text.encode() for text in run_onnx(out)[0]] == words


def test_a_frozen_table_whose_values_are_computed(out, tmp_path):
    def build(x):
        squares = tf.lookup.KeyValueTensorInitializer(tf.range(3000), tf.cast(tf.range(3000), tf.float32) ** 2)
        tf.identity(v1.lookup.StaticHashTable(squares, -1).lookup(tf.cast(x, tf.int32)), "y")

    x, want = np.float32([[3, 2999, 3000]]), np.float32([[9, 2999**2, -1]])
    convert(frozen(tmp_path / "m.pb", build), out, output_tensors=["y"], verify=False)
    assert_close(run_onnx(out, x)[0], want, 0)
    assert_close(reference_answers(tmp_path / "m.pb", {"x": x}, tmp_path, output_tensors=["y"])[2]["out:y"], want)


def test_an_input_without_a_shape(out, tmp_path):
    path = frozen(tmp_path / "m.pb", lambda x: x * v1.placeholder(tf.float32, name="rate"))
    assert "'rate'" in convert(path, out, verify=False).notes[0]
    assert not convert(path, out, input_shapes={"rate:0": "n,3"}, verify=False).notes
    assert len(onnx.load(out).graph.input[1].type.tensor_type.shape.dim) == 2


def test_all_problems_are_listed_and_python_is_never_called(out, tmp_path):
    def build(x):
        tf.linalg.sqrtm(x[:3], name="root")
        v1.py_func(pytest.fail, [x], tf.float32, name="callback")

    with pytest.raises(UnsupportedModelError, match="--input-tensor callback") as raised:
        convert(frozen(tmp_path / "m.pb", build), out)
    assert [problem.name for problem in raised.value.problems] == ["root", "callback"]


def test_the_reference_leaves_out_what_writes_files(tmp_path):
    note = tmp_path / "note.txt"

    def build(x):
        with tf.control_dependencies([tf.io.write_file(str(note), "text")]):
            tf.negative(x, "y")

    answers = reference_answers(frozen(tmp_path / "m.pb", build), {"x": X[0, 0]}, tmp_path)[2]
    assert_close(answers["out:y"], -X[0, 0])
    assert not note.exists()


def test_a_live_function_with_a_sample(out):
    weights, shift = tf.Variable(X[0, 0, :3]), tf.constant(X[1, 0, 0])

    @tf.function(autograph=False)
    def model(x, double):
        return x @ weights * (1 + double) + shift, tf.signal.rfft(x, [4])

    report = convert(model, out, sample=(X[0, 0], True), input_shapes={"x": ("batch", 3)}, verify=True)
    assert report.verification.status == "passed"
    assert [value.name for value in onnx.load(out).graph.output] == ["output_0", "output_1"]
    assert_close(run_onnx(out, x=X[0, 0, :1])[0], model(X[0, 0, :1], True)[0])


def test_a_live_function_of_nested_arguments(out):
    model = tf.function(lambda batch, *more: batch["x"] * batch["scale"] - more[0] * more[1], autograph=False)
    sample = {"x": X[0, 0], "scale": 3}, X[1, 0, 0], X[1, 0, 1]
    report = convert(model, out, sample=sample, input_shapes={"batch_x": "n,3"}, verify=True)
    assert report.verification.status == "passed"
    assert_close(run_onnx(out, batch_x=X[0, 0], more_0=sample[1], more_1=sample[2])[0], model(*sample))


@pytest.mark.parametrize(
    "part", ["saved_model.pb", "variables/variables.index", "model.ckpt.meta", "model.ckpt.index", "unsaved.pbtxt"]
)
def test_damaged_files_are_read_or_refused(saved, trained, tmp_path, part):
    is_saved = (saved[0] / part).exists()
    folder = shutil.copytree(saved[0] if is_saved else trained[0], tmp_path / "copy")
    model = folder if is_saved else folder / part.replace("index", "meta")
    options = {"signature": "classify"} if is_saved else {"output_tensors": ["y"], "weights": folder / "model.ckpt"}
    whole, generator, refused = (folder / part).read_bytes(), np.random.default_rng(0), 0
    for round_ in range(MUTATIONS):
        data = bytearray(whole[: generator.integers(len(whole))] if round_ % 10 == 0 else whole)
        for at in generator.integers(len(data), size=2):
            data[at] ^= 1 << generator.integers(8)
        (folder / part).write_bytes(data)
        try:
            frontend.load(Source(model), Options.of(**options).source)
        except (UsageError, UnreadableModelError, UnsupportedModelError):
            refused += 1
    assert refused
