"""Loops that run one recurrent cell become one node, and give TensorFlow's answers."""

import numpy as np
import pytest

from converter import convert
from tests.frontends.keras.models import TOKENS, normal, seeded
from tests.support import assert_close, operators, run_onnx

tf = pytest.importorskip("tensorflow")
keras, tf_keras = pytest.importorskip("keras"), pytest.importorskip("tf_keras")
SLOW = pytest.mark.conformance
EVERYTHING = {"return_sequences": True, "return_state": True}
LAYERS = {
    "lstm": lambda layers: layers.LSTM(3, **EVERYTHING),
    "gru backwards": lambda layers: layers.GRU(3, go_backwards=True),
    "gru reset before": lambda layers: layers.GRU(3, "relu", "hard_sigmoid", reset_after=False, **EVERYTHING),
    "lstm without bias": lambda layers: layers.LSTM(3, "relu", use_bias=False, implementation=1),
    "rnn both ways": lambda layers: layers.Bidirectional(layers.SimpleRNN(3, return_sequences=True)),
}


def flat(results):
    return {f"y{index}": y for index, y in enumerate(tf.nest.flatten(results))}


@pytest.mark.parametrize(
    "name", ["gru backwards", *(pytest.param(name, marks=SLOW) for name in LAYERS if name != "gru backwards")]
)
@pytest.mark.parametrize("library", [keras, pytest.param(tf_keras, marks=SLOW)], ids=["3", "2"])
def test_keras_layers_with_and_without_a_mask(library, name, agrees):
    layer = LAYERS[name](library.layers)
    x, mask = normal(4, 5, 2), TOKENS != 0
    layer.build((None, None, 2))
    for seed, weight in enumerate(layer.weights):
        weight.assign(0.5 * normal(*weight.shape, seed=seed))
    path = agrees(
        lambda x, mask: flat([layer(x), layer(x, mask=mask)]), (x, mask), (x[:1, :3], mask[1:2, :3]), (x[:0], mask[:0])
    )
    assert "Loop" not in operators(path) and {"LSTM", "GRU", "RNN"} & set(operators(path))


@pytest.mark.conformance
def test_initial_states_and_empty_inputs(agrees):
    lstm, gru = keras.layers.LSTM(3, **EVERYTHING), keras.layers.GRU(3, **EVERYTHING)
    runs = [(normal(batch, steps, 2), normal(batch, 3)) for batch, steps in [(2, 4), (3, 1)]]
    path = agrees(lambda x, h: flat([lstm(x, initial_state=[h, -h]), gru(x, initial_state=[h])]), *runs)
    assert "Loop" not in operators(path)
    x, h = normal(2, 0, 2), normal(2, 3)
    got = run_onnx(path, x, h)
    assert got[0].shape == (2, 0, 3)
    assert_close(got[-1], h)
    assert run_onnx(path, normal(0, 4, 2), normal(0, 3))[0].shape == (0, 4, 3)


@pytest.mark.parametrize("kind", ["LSTMCell", "GRUCell", "BasicRNNCell"])
@pytest.mark.conformance
def test_a_dynamic_rnn_of_tf1(kind, tmp_path):
    v1, cells = tf.compat.v1, pytest.importorskip("tf_keras.src.layers.rnn.legacy_cells")
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            x, lengths = v1.placeholder(tf.float32, [None, None, 2], "x"), v1.placeholder(tf.int32, [None], "lengths")
            outputs, state = v1.nn.dynamic_rnn(getattr(cells, kind)(3), x, lengths, dtype=tf.float32)
            wanted = [tf.identity(outputs, "outputs"), tf.concat([*tf.nest.flatten(state), x[:, 0]], 1, "last")]
            session.run(v1.global_variables_initializer())
            frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["outputs", "last"])
            fed = [normal(3, 5, 2), np.int32([4, 0, 2])]
            expected = session.run(wanted, {x: fed[0], lengths: fed[1]})
    finally:
        v1.enable_control_flow_v2()
    (tmp_path / "m.pb").write_bytes(frozen.SerializeToString())
    convert(tmp_path / "m.pb", tmp_path / "m.onnx", verify=False, output_tensors=["outputs", "last"])
    assert "Loop" not in operators(tmp_path / "m.onnx")
    for got, want in zip(run_onnx(tmp_path / "m.onnx", *fed), expected, strict=True):
        assert_close(got, want)


def test_a_cell_that_onnx_lacks_stays_a_loop(agrees):
    layer = keras.layers.LSTM(3, activation="elu", return_sequences=True)
    assert "Loop" in operators(agrees(lambda x: flat(layer(x)), normal(2, 4, 2)))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.conformance
def test_cudnn_operators_match_the_layers_that_keras_loads_their_weights_into(kind, tmp_path):
    x, legacy = tf_keras.Input((None, 2)), pytest.importorskip(f"tf_keras.src.layers.rnn.cudnn_{kind.lower()}")
    on_gpu = seeded(tf_keras.Model(x, getattr(legacy, f"CuDNN{kind}")(3, **EVERYTHING)(x)))
    on_gpu.save(tmp_path / "m.h5")
    on_cpu = tf_keras.Model(x, getattr(tf_keras.layers, kind)(3, **EVERYTHING)(x))
    on_cpu.load_weights(tmp_path / "m.h5")
    traced = tf.function(lambda x: flat(on_gpu(x)), input_signature=[tf.TensorSpec([None, None, 2])])
    for source in (traced, tmp_path / "m.h5"):
        convert(source, tmp_path / "m.onnx", verify=False)
        for got, want in zip(run_onnx(tmp_path / "m.onnx", normal(2, 4, 2)), on_cpu(normal(2, 4, 2)), strict=True):
            assert_close(got, want)
