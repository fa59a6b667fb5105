"""Recurrent layers, against both versions of Keras."""

import numpy as np
import pytest

from converter import convert
from tests.frontends.keras.models import TOKENS, assert_cases, is_keras_3, normal, saved, seeded
from tests.support import assert_close, operators, run_onnx

# It traces each recurrent layer several times over.
SLOW_IN_KERAS_2 = pytest.mark.parametrize(
    "either", ["keras", pytest.param("keras2", marks=pytest.mark.conformance)], indirect=True
)


def recurrent_layers(layers):
    everything = {"return_sequences": True, "return_state": True}
    return {
        "simple": layers.SimpleRNN(2, **everything),
        "gru": layers.GRU(2, go_backwards=True, **everything),
        "gru_reset_first": layers.GRU(2, reset_after=False, recurrent_activation="hard_sigmoid"),
        "lstm": layers.LSTM(2, use_bias=False, zero_output_for_mask=True, **everything),
        "lstm_hard": layers.LSTM(2, activation="relu", recurrent_activation="hard_sigmoid", zero_output_for_mask=True),
        "scanned_simple": layers.SimpleRNN(2, activation="swish"),
        "scanned_gru": layers.GRU(2, activation="gelu", **everything),
        "scanned_gru_reset_first": layers.GRU(2, activation="elu", reset_after=False),
        "scanned_lstm": layers.LSTM(2, activation="softsign", go_backwards=True, **everything),
        "stacked": layers.RNN([layers.LSTMCell(3), layers.GRUCell(2)], go_backwards=True, return_sequences=True),
        "both_ways": layers.Bidirectional(layers.LSTM(2, **everything)),
        "summed": layers.Bidirectional(layers.GRU(2), "sum", backward_layer=layers.SimpleRNN(2, go_backwards=True)),
        "apart": layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True), None),
    }


@SLOW_IN_KERAS_2
def test_without_masks(either):
    cases = recurrent_layers(either.layers)
    if not is_keras_3(either):
        cases["time_major"] = either.layers.GRU(2, time_major=True, return_sequences=True)
    assert_cases(either, cases, normal(2, 4, 3), dynamic=(0, 1), suffix=".h5")


@SLOW_IN_KERAS_2
def test_with_masks_that_have_holes(either):
    embedding = either.layers.Embedding(8, 3, mask_zero=True)
    cases = {
        name: lambda ids, layer=layer: layer(embedding(ids)) for name, layer in recurrent_layers(either.layers).items()
    }
    assert_cases(either, cases, TOKENS, dynamic=(0, 1))


@SLOW_IN_KERAS_2
def test_initial_states(either):
    layers = either.layers

    def masked(ids):
        return layers.Embedding(8, 3, mask_zero=True)(ids)

    cases = {
        "lstm": lambda ids, h, c: layers.LSTM(2, return_sequences=True, return_state=True)(
            masked(ids), initial_state=[h, c]
        ),
        "scanned": lambda ids, h, c: layers.GRU(2, "elu", return_state=True)(masked(ids), initial_state=h),
        "both_ways": lambda ids, h, c: layers.Bidirectional(layers.GRU(2), "ave")(masked(ids), initial_state=[h, c]),
        "cell": lambda ids, h, c: layers.LSTMCell(2)(h, [c, h]),
    }
    assert_cases(either, cases, TOKENS, normal(4, 2), normal(4, 2, seed=1))


def test_a_masked_layer_is_one_recurrent_operator(either):
    layers = either.layers
    assert_cases(
        either,
        {
            "y": lambda ids: layers.LSTM(2, recurrent_activation="hard_sigmoid")(
                layers.Embedding(8, 3, mask_zero=True)(ids)
            )
        },
        TOKENS,
    )
    assert {"LSTM", "Scan", "Loop"} & set(operators("model.onnx")) == {"LSTM"}


def test_frames(either):
    layers = either.layers
    per_frame = either.Sequential([layers.Conv2D(2, 2), layers.BatchNormalization(), layers.Flatten(), layers.Dense(3)])
    cases = {
        "convolutional": layers.ConvLSTM2D(2, 3, strides=2, padding="same", return_sequences=True, return_state=True),
        "backwards": layers.ConvLSTM2D(2, 2, go_backwards=True, dilation_rate=2),
        "distributed": layers.TimeDistributed(per_frame),
    }
    assert_cases(either, cases, normal(2, 3, 5, 4, 2), suffix=".h5")


@SLOW_IN_KERAS_2
def test_stateful_layers_carry_their_states_from_call_to_call(either):
    layers, x = either.layers, either.Input(batch_shape=(2, None, 4))
    frames = layers.Reshape((-1, 4, 1))(x)
    results = [
        layers.LSTM(3, stateful=True, name="lstm")(x),
        layers.Bidirectional(layers.GRU(2, stateful=True, return_sequences=True))(x),
        layers.RNN([layers.SimpleRNNCell(2), layers.GRUCell(3, "elu")], stateful=True)(x),
        layers.ConvLSTM1D(2, 3, stateful=True)(frames),
    ]
    model = seeded(either.Model(x, results))
    report = convert(saved(model, ".keras" if is_keras_3(either) else ".h5"), "model.onnx", verify=False)
    assert {"lstm_state_0", "lstm_state_1"} <= {port.name for port in report.inputs}
    states = [np.zeros(port.shape, np.float32) for port in report.inputs[1:]]
    for steps in (3, 1, 2):
        got = run_onnx("model.onnx", normal(2, steps, 4), *states)
        states = got[len(results) :]
        for found, want in zip(got, model(normal(2, steps, 4)), strict=False):
            assert_close(found, want)


@pytest.mark.conformance
def test_a_live_stateful_model_is_verified_and_left_as_found(keras):
    model = keras.Sequential([keras.Input(batch_shape=(1, 2, 3)), keras.layers.GRU(2, stateful=True)])
    model(normal(1, 2, 3))
    before = model.layers[0].states[0].numpy()
    assert convert(model, "model.onnx").verification.status == "passed"
    assert_close(model.layers[0].states[0].numpy(), before, 0)
