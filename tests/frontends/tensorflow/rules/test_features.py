"""Text, tables, sparse and ragged tensors, audio and warps, against TensorFlow."""

import re
import string

import numpy as np
import pytest

from converter import convert
from converter.errors import UnsupportedModelError
from tests.support import assert_close, operators, run_onnx

tf = pytest.importorskip("tensorflow")
ops, strings = tf.raw_ops, tf.strings
TEXTS = np.array([" The  ferry,\tleaves\n<br />at 12!", "", "É, [a] b\\c,,", " ", "x"], object)


@pytest.mark.conformance
def test_strings(agrees):
    def function(x):
        words, punctuation = strings.split(x), f"[{re.escape(string.punctuation)}]"
        found = {
            "lower": strings.lower(x),
            "upper": strings.upper(x[:, None]),
            "text": strings.regex_replace(x, "<br />", " "),
            "once": strings.regex_replace(x, r"\[a", "((", replace_global=False),
            "characters": strings.regex_replace(x, punctuation, ""),
            "digits": strings.regex_replace(x, r"[\d,_]", "_"),
            "joined": strings.reduce_join(words.to_tensor(), separator="|"),
        }
        ragged = {
            "words": words,
            "commas": strings.split(x, ","),
            "two": strings.split(x, ",", maxsplit=1),
            "grams": strings.ngrams(words, [1, 3]),
            "padded": strings.ngrams(words, [2, 3], "+", ("<", ">")),
            "short": strings.ngrams(words, 6, " ", "#", 1, preserve_short_sequences=True),
        }
        sparse = {f"any{skip}": ops.StringSplit(input=x, delimiter=", ", skip_empty=skip) for skip in (True, False)}
        found |= {f"{name}{index}": part for name, parts in sparse.items() for index, part in enumerate(parts)}
        return found | {
            name + part: getattr(y, part) for name, y in ragged.items() for part in ("values", "row_splits")
        }

    agrees(function, TEXTS, TEXTS[1:2], TEXTS[3:])


@pytest.mark.parametrize("pattern", ["[^a]", "a+", r"[\w]", "[[:punct:]]", "a|b"])
def test_other_regular_expressions_are_refused(pattern, agrees):
    with pytest.raises(UnsupportedModelError, match="regular expression"):
        agrees(lambda x: {"y": strings.regex_replace(x, pattern, "")}, TEXTS)


def test_tables_of_every_kind(tmp_path):
    module, lookup, keys = tf.Module(), tf.lookup.experimental, tf.constant([3, 5, 8], tf.int64)
    module.tables = {
        "vectors": lookup.MutableHashTable(tf.int64, tf.float32, [-1.0, -2.0]),
        "dense": lookup.DenseHashTable(tf.int64, tf.float32, -1.0, empty_key=0, deleted_key=-1, initial_num_buckets=8),
        "dense_vectors": lookup.DenseHashTable(tf.int64, tf.float32, [7.0, 7.0], 0, -1, initial_num_buckets=8),
        "plain": lookup.MutableHashTable(tf.int64, tf.float32, 0.5),
    }
    for name, table in module.tables.items():
        table.insert(keys, tf.random.stateless_normal([3, 2] if "vectors" in name else [3], [1, 2]))
        table.remove(keys[:1])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)], autograph=False)
    def find(x):
        found = {name: table.lookup(x) for name, table in module.tables.items()}
        own_default = module.tables["plain"].lookup(x, tf.cast(x, tf.float32))
        return found | {"own_default": own_default, "size": module.tables["dense"].size()}

    tf.saved_model.save(module, str(tmp_path / "saved"), signatures=find)
    convert(tmp_path / "saved", tmp_path / "m.onnx", verify=False)
    x = np.int64([3, 5, 8, 9])
    for got, (_, want) in zip(run_onnx(tmp_path / "m.onnx", x), sorted(find(x).items()), strict=True):
        assert_close(got, want)


@pytest.mark.conformance
def test_sparse_and_ragged_operators(agrees, normal):
    def function(x, lengths):
        ragged, sparse = tf.RaggedTensor.from_tensor(x, lengths), tf.sparse.from_dense(tf.nn.relu(x))
        ids = tf.cast(ragged[:, :, 0] ** 2, tf.int32)
        return {
            "fixed": ragged.to_tensor(2.0, shape=[None, 2, 3]),
            "larger": ragged.to_tensor(2.0, shape=[5, 6, 3]),
            "cropped": ragged.to_tensor(shape=[1, None, None]),
            "counts": tf.math.bincount(ids, minlength=3, maxlength=3, axis=-1),
            "present": tf.math.bincount(ids.to_sparse(), minlength=3, maxlength=3, axis=-1, binary_output=True),
            "moved": tf.sparse.to_dense(tf.sparse.transpose(sparse * x[:, :1])),
            "sums": tf.sparse.reduce_sum(sparse / 2.0, [0, -1]),
        }

    agrees(function, (normal(3, 4, 3), np.int32([4, 0, 1])), (normal(2, 1, 3), np.int32([0, 0])))


def test_sparse_and_ragged_tensors_in_a_signature_become_their_parts(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.sparse_placeholder(tf.float32, [None, None], "x")
        rows = tf.RaggedTensor.from_value_rowids(x.values * 2, x.indices[:, 0], x.dense_shape[0])
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, {"rows": rows})
    report = convert(tmp_path / "saved", tmp_path / "m.onnx", verify=False)
    assert [port.name for port in report.inputs] == ["x_indices", "x_values", "x_dense_shape"]
    assert [port.name for port in report.outputs] == ["rows_values", "rows_row_splits"]
    got = run_onnx(tmp_path / "m.onnx", np.int64([[0, 1], [2, 0]]), np.float32([1, 2]), np.int64([3, 2]))
    assert [part.tolist() for part in got] == [[2, 4], [0, 1, 1, 2]]


@pytest.mark.conformance
def test_a_live_function_takes_sparse_and_ragged_samples(tmp_path):
    function = tf.function(lambda x, y: tf.reduce_sum(x, 1) + tf.sparse.reduce_sum(y), autograph=False)
    sample = (tf.ragged.constant([[1.0, 2.0], [], [3.0]]), tf.sparse.from_dense([[0.0, 2.0], [4.0, 0.0]]))
    report = convert(function, tmp_path / "m.onnx", sample=sample)
    assert len(report.inputs) == 5 and report.verification.status == "passed"


def test_spectrograms_and_cepstra(agrees, normal):
    def function(x, rate):
        power = ops.AudioSpectrogram(input=x, window_size=50, stride=20, magnitude_squared=True)
        few = {"filterbank_channel_count": 8, "dct_coefficient_count": 5, "lower_frequency_limit": 300}
        return {
            "long": ops.AudioSpectrogram(input=x, window_size=600, stride=30),
            "power": power,
            "fixed": ops.Mfcc(spectrogram=power, sample_rate=16000, **few),
            "fed": ops.Mfcc(spectrogram=power, sample_rate=rate, upper_frequency_limit=3500),
        }

    tone = np.sin(np.arange(700, dtype=np.float32))[:, None]
    agrees(
        function,
        (normal(640, 2), np.int32(8000)),
        (tone, np.int32(11025)),
        (normal(49, 1), np.int32(8000)),
        tolerance=1e-4,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.conformance
def test_projective_transforms(dtype, agrees, normal):
    def function(x, transforms):
        given = {"images": x, "transforms": transforms, "output_shape": tf.shape(x)[1:3] + 2}
        return {"v2": ops.ImageProjectiveTransformV2(**given, interpolation="NEAREST")} | {
            mode + interpolation: ops.ImageProjectiveTransformV3(
                **given, fill_value=3.5, interpolation=interpolation, fill_mode=mode
            )
            for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
            for interpolation in ("NEAREST", "BILINEAR")
        }

    exact = np.float32([[2, 0.5, -9.5, -1, 3, 0.25, 0, 0], [1, 0, 0, 0, 1, 0, -0.5, 0]])
    runs = [((40 * np.abs(normal(2, 4, 5, 2))).astype(dtype), exact), (np.ones((3, 1, 3, 2), dtype), exact[:1])]
    if dtype == np.float32:
        runs.append((normal(2, 6, 3, 2), normal(2, 8)))
    agrees(function, *runs, tolerance=1e-4)


@pytest.mark.conformance
def test_factorisations(agrees, normal):
    def function(x, right):
        linalg, tall = tf.linalg, tf.concat([x, x * x], 1)
        square = linalg.matmul(x, x, adjoint_b=True) + tf.eye(tf.shape(x)[1])
        (s, u, v), (e, vectors) = linalg.svd(tall), linalg.eigh(x)
        results = {
            "inverse": linalg.inv(x, adjoint=True),
            "solve": linalg.solve(x, right),
            "lower": linalg.triangular_solve(x, right, adjoint=True),
            "upper": linalg.triangular_solve(x, right, lower=False),
            "cholesky": linalg.cholesky(square),
            "indefinite": linalg.band_part(linalg.cholesky(-square), -1, 0),
            "ridge": ops.MatrixSolveLs(matrix=tall, rhs=tall[..., :1] ** 3, l2_regularizer=0.5),
            "shortest": linalg.lstsq(linalg.adjoint(tall), right, fast=False),
            "values": linalg.svd(tall, compute_uv=False),
            "svd": linalg.matmul(u * s[:, None] ** 2, v, adjoint_b=True),
            "eigh": linalg.matmul(vectors * tf.abs(e)[:, None], vectors, adjoint_b=True),
            "exp": linalg.expm(x),
            "pinv": linalg.pinv(tall),
        }
        several = {"lu": linalg.lu(x), "qr": linalg.qr(tall, True), "log": linalg.slogdet(x)}
        return results | {f"{name}{index}": y for name, parts in several.items() for index, y in enumerate(parts)}

    path = agrees(function, (normal(2, 3, 3), normal(2, 3, 2)), (normal(1, 4, 4), normal(1, 4, 2)), tolerance=2e-4)
    with pytest.raises(Exception, match="check: an invertible matrix"):
        run_onnx(path, np.ones((1, 3, 3), np.float32), normal(1, 3, 2))


def test_fake_quantization_becomes_quantized_layers(agrees, normal):
    kernel, depthwise, fake = normal(3, 3, 2, 4), normal(2, 2, 4, 2), tf.quantization

    def weights(w):
        most = np.abs(w).max((0, 1, 2))
        return fake.fake_quant_with_min_max_vars_per_channel(w, -most, most, narrow_range=True)

    def function(x):
        halves = fake.fake_quant_with_min_max_args(x, -32, 31.75)
        y = fake.fake_quant_with_min_max_args(tf.nn.conv2d(halves, weights(kernel), 1, "SAME"), -20.3, 31.1)
        return {"halves": halves, "y": tf.nn.depthwise_conv2d(y, weights(depthwise), [1] * 4, "VALID")}

    path = agrees(function, np.round(normal(1, 4, 4, 2) * 16) / 8)
    graph = pytest.importorskip("onnx").load(path).graph
    makers = {node.output[0]: node for node in graph.node}
    filters = [makers[node.input[1]] for node in graph.node if node.op_type == "Conv"]
    assert [(node.op_type, node.input[0] in makers) for node in filters] == [("DequantizeLinear", False)] * 2
    assert operators(path).count("QuantizeLinear") == 2
