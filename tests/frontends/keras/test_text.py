"""TextVectorization, against both versions of Keras, from their files and as traced graphs."""

import numpy as np
import pytest

from converter import convert
from tests.frontends.keras.models import assert_cases
from tests.support import assert_close, run_onnx

tf = pytest.importorskip("tensorflow")
CORPUS = ["The ferry leaves at noon.", "the LAST ferry, it's gone", "à midi"]
TEXTS = np.array([["The  ferry,\tthe ferry\nleaves!"], [""], ["It's À à midi; unknown"], [" . "]])
SETTINGS = {
    "default": {},
    "fixed": {"standardize": "lower", "output_sequence_length": 3, "ngrams": 2},
    "whole": {"standardize": None, "split": None},
    "count": {"standardize": None, "output_mode": "count", "ngrams": (2, 1)},
    "present": {"standardize": None, "output_mode": "multi_hot", "max_tokens": 20, "pad_to_max_tokens": True},
    "weighted": {"standardize": None, "output_mode": "tf_idf"},
}


def adapted(keras):
    layers = {name: keras.layers.TextVectorization(**settings) for name, settings in SETTINGS.items()}
    for layer in layers.values():
        layer.adapt(CORPUS)
    return layers


@pytest.mark.parametrize("either", ["keras", pytest.param("keras2", marks=pytest.mark.conformance)], indirect=True)
def test_from_a_file(either):
    assert_cases(either, adapted(either), TEXTS)


@pytest.mark.conformance
def test_from_a_saved_model(keras):
    module = tf.Module()
    module.layers = adapted(keras)
    module.tables = [layer._lookup_layer.lookup_table for layer in module.layers.values()]
    module.weights = [getattr(layer._lookup_layer, "idf_weights", None) for layer in module.layers.values()]
    signature = [tf.TensorSpec([None, 1], tf.string)]
    function = tf.function(lambda x: {name: layer(x) for name, layer in module.layers.items()}, signature)
    tf.saved_model.save(module, "saved", signatures=function)
    convert("saved", "model.onnx", verify=False)
    for got, (_, want) in zip(
        run_onnx("model.onnx", TEXTS.astype(object)), sorted(function(TEXTS).items()), strict=True
    ):
        assert_close(got, want)


@pytest.mark.conformance
def test_a_live_model_with_a_sparse_input(either):
    model = either.Model(x := either.Input((5,), sparse=True), either.layers.Dense(2)(x))
    convert(model, "model.onnx")
    fed = tf.sparse.from_dense(np.float32([[0, 1, 0, 0, 2], [0, 0, 0, 0, 0]]))
    assert_close(run_onnx("model.onnx", fed.indices, fed.values, fed.dense_shape)[0], model(fed))


@pytest.mark.conformance
def test_a_live_model_with_a_ragged_input(keras2):
    layers, ids = keras2.layers, keras2.Input((None,), dtype="int64", ragged=True)
    model = keras2.Model(ids, layers.LSTM(2)(layers.Embedding(9, 3)(ids)))
    convert(model, "model.onnx")
    fed = tf.ragged.constant([[3, 1, 4], [], [8]], tf.int64)
    assert_close(run_onnx("model.onnx", fed.values, fed.row_splits)[0], model(fed))
