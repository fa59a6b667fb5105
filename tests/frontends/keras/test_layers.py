"""Layers on vectors and sequences, against both versions of Keras."""

import numpy as np
import pytest

from converter import convert
from tests.frontends.keras.models import TOKENS, assert_cases, assert_converts, is_keras_3, normal, saved
from tests.support import assert_close, run_onnx

ACTIVATIONS = "linear relu sigmoid tanh softmax elu selu softplus softsign swish gelu exponential hard_sigmoid mish"
NEWER_ACTIVATIONS = """relu6 leaky_relu celu glu hard_silu hard_swish hard_tanh hard_shrink soft_shrink tanh_shrink
    log_sigmoid log_softmax sparse_plus sparse_sigmoid sparsemax squareplus"""


def test_activations(either):
    layers = either.layers
    names = ACTIVATIONS.split() + NEWER_ACTIVATIONS.split() * is_keras_3(either)
    cases = {name: layers.Activation(name) for name in names} | {
        "relu_layer": layers.ReLU(),
        "capped": layers.ReLU(1.5),
        "sloped": layers.ReLU(negative_slope=0.1),
        "thresholded": layers.ReLU(2.0, negative_slope=0.1, threshold=0.5),
        "thresholded_only": layers.ReLU(threshold=0.5),
        "leaky": layers.LeakyReLU(0.25),
        "elu_layer": layers.ELU(0.7),
        "prelu": layers.PReLU(),
        "prelu_shared": layers.PReLU(shared_axes=[1]),
        "softmax_axis": layers.Softmax(1),
        "softmax_axes": layers.Softmax([1, 2]),
        "softmax_masked": lambda x: layers.Softmax()(x, mask=x > 0),
        "layer_as_activation": layers.Dense(3, activation=layers.LeakyReLU(0.1)),
    }
    if is_keras_3(either):
        cases["approximate_gelu"] = layers.Activation(either.ops.gelu)
    else:
        cases["theta"] = layers.ThresholdedReLU(0.3)
    assert_cases(either, cases, 3 * normal(2, 3, 4))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_dense_and_normalization(either, suffix):
    layers = either.layers
    cases = {
        "dense": layers.Dense(5, "relu"),
        "unbiased": layers.Dense(2, use_bias=False),
        "einsum": layers.EinsumDense("abc,cde->abde", (None, 2, 3), "tanh", bias_axes="d"),
        "ellipsis": layers.EinsumDense("...x,xy->...y", 3),
        "batch": layers.BatchNormalization(),
        "batch_axis": layers.BatchNormalization(1, center=False, epsilon=0.1),
        "batch_unscaled": layers.BatchNormalization(scale=False, renorm=True),
        "layer": layers.LayerNormalization(),
        "layer_axis": layers.LayerNormalization(1, scale=False),
        "layer_axes": layers.LayerNormalization([1, 2], center=False),
        "group": layers.GroupNormalization(2),
        "instance": layers.GroupNormalization(-1, center=False, scale=False),
        "group_axis": layers.GroupNormalization(3, axis=1),
        "unit": layers.UnitNormalization(),
        "unit_axes": layers.UnitNormalization([1, 2]),
        "adapted": layers.Normalization(),
        "adapted_axis": layers.Normalization(axis=1, invert=True),
        "stated": layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
        "scalar": layers.Normalization(axis=None, mean=1.0, variance=4.0),
        "rescaled": layers.Rescaling([1.0, 2, 3, 4], -1),
        "dropout": layers.Dropout(0.5),
        "noise": layers.GaussianNoise(0.5),
        "spatial": layers.SpatialDropout1D(0.5),
    }
    if is_keras_3(either):
        cases |= {
            "rms": layers.RMSNormalization(),
            "rms_scaling": layers.LayerNormalization(rms_scaling=True),
            "spectral": layers.SpectralNormalization(layers.Dense(3)),
            "ternary": layers.TernaryDense(3),
            "ternary_threshold": layers.TernaryDense(3, threshold=0.2),
            "pipeline": layers.Pipeline([layers.Rescaling(2.0), layers.Dense(2)]),
        }
    else:
        cases["batch_axes"] = layers.BatchNormalization([1, 2])
    assert_cases(either, cases, normal(2, 6, 4), suffix=suffix)


def test_merging_and_reshaping(either):
    layers = either.layers
    merges = ["Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate"]
    cases = {name: lambda x, y, _, name=name: getattr(layers, name)()([x, y]) for name in merges} | {
        "lower_rank": lambda x, y, z: layers.Multiply()([x, z, y]),
        "along_time": lambda x, y, _: layers.Concatenate(1)([x, y]),
        "dot": lambda x, y, _: layers.Dot(2)([x, y]),
        "dot_time": lambda x, y, _: layers.Dot((1, 1), normalize=True)([x, y]),
        "dot_ranks": lambda x, _, z: layers.Dot(-1)([x, z]),
        "dot_vectors": lambda x, _, z: layers.Dot(1)([z, z]),
        "repeat": lambda x, _, z: layers.RepeatVector(3)(z),
    }
    for name, layer in {
        "reshape": layers.Reshape((-1, 2)),
        "flatten": layers.Flatten(),
        "flatten_first": layers.Flatten("channels_first"),
        "permute": layers.Permute((2, 1)),
        "pad": layers.ZeroPadding1D((1, 2)),
        "crop": layers.Cropping1D((1, 0)),
        "upsample": layers.UpSampling1D(3),
    }.items():
        cases[name] = lambda x, y, z, layer=layer: layer(x)
    assert_cases(either, cases, normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(2, 4), dynamic=(0,))


def test_attention(either):
    layers = either.layers

    def heads(**settings):
        return layers.MultiHeadAttention(2, 3, **settings)

    def images(x):
        return layers.Reshape((2, 2, 3))(x)

    cases = {
        "cross": lambda x, y: heads(value_dim=2, output_shape=(2, 2))(x, y),
        "key": lambda x, y: heads(use_bias=False)(x, y, layers.Dense(2)(y), return_attention_scores=True),
        "causal": lambda x, y: heads()(x, y, use_causal_mask=True),
        "given_mask": lambda x, y: heads()(x, x, attention_mask=layers.Dot(2)([x, x]) > 1),
        "all_axes": lambda x, y: heads()(images(x), images(x), return_attention_scores=True),
        "one_axis": lambda x, y: heads(attention_axes=2)(images(x), images(x)),
        "luong": lambda x, y: layers.Attention(use_scale=True)([x, y], return_attention_scores=True),
        "concat": lambda x, y: layers.Attention(True, score_mode="concat")([x, y, y * 2], use_causal_mask=True),
        "additive": lambda x, y: layers.AdditiveAttention()([x, y]),
    }
    if is_keras_3(either):
        cases["gated"] = lambda x, y: heads(use_gate=True, sliding_window=2)(x, y)
        cases["grouped"] = lambda x, y: layers.GroupQueryAttention(2, 4, 2, use_gate=True)(x, y, use_causal_mask=True)
    assert_cases(either, cases, normal(2, 4, 3), normal(2, 5, 3))


def test_masks_pass_through_layers_as_in_keras(either):
    layers = either.layers

    def embedded(ids):
        return layers.Embedding(8, 4, mask_zero=True)(ids)

    def shown(x):
        """The average depends on the result's mask."""
        return [x, layers.GlobalAveragePooling1D()(layers.Activation("sigmoid")(x))]

    def stripped(ids, _):
        x = embedded(ids)
        return shown(layers.Add()([x, layers.MultiHeadAttention(2, 2)(x, x)]))

    def pair(layer):
        return lambda ids, others: shown(layer([embedded(ids), embedded(others)]))

    def after(layer):
        return lambda ids, _: shown(layer(embedded(ids)))

    cases = {
        "add": pair(layers.Add()),
        "multiply": pair(layers.Multiply()),
        "maximum": pair(layers.Maximum()),
        "concatenate": pair(layers.Concatenate()),
        "concatenate_time": pair(layers.Concatenate(1)),
        "luong": pair(layers.Attention()),
        "half_masked": lambda ids, others: shown(layers.Minimum()([embedded(ids), layers.Embedding(8, 4)(others)])),
        "heads": lambda ids, others: shown(layers.MultiHeadAttention(2, 2)(embedded(ids), embedded(others))),
        "heads_dropout": lambda ids, others: layers.MultiHeadAttention(2, 2, dropout=0.1)(
            embedded(ids), embedded(others)
        ),
        "stripped": stripped,
        "dense": after(layers.Dense(3)),
        "normalized": after(layers.LayerNormalization()),
        "identity": after(layers.Identity()),
        "rescaled": after(layers.Rescaling(2.0)),
        "standardized": after(layers.Normalization(mean=1.0, variance=2.0)),
        "convolved": after(layers.Conv1D(2, 1)),
        "distributed": after(layers.TimeDistributed(layers.Dense(2))),
        "both_ways": after(layers.Bidirectional(layers.GRU(2, return_sequences=True))),
        "recurrent": after(layers.SimpleRNN(2, return_sequences=True)),
        "nested": after(either.Sequential([layers.Dropout(0.1), layers.Dense(2)])),
        "masking": lambda ids, _: shown(layers.Masking(2.0)(layers.Rescaling(1.0)(layers.Reshape((-1, 1))(ids)))),
        "pooled": lambda _, others: layers.GlobalAveragePooling1D()(embedded(others)),
    }
    if is_keras_3(either):
        cases["spectral"] = after(layers.SpectralNormalization(layers.Dense(3)))
    others = np.array([[1, 0, 2, 3, 0], [4, 0, 0, 1, 1], [1, 2, 3, 4, 5], [0, 6, 0, 0, 0]], np.int32)
    assert_cases(either, cases, TOKENS, others, dynamic=(0, 1), suffix=".h5")


def test_reversible_embedding(keras):
    def there_and_back(layer):
        return lambda ids: layer(layer(ids), reverse=True)

    tied, untied = (
        keras.layers.ReversibleEmbedding(8, 3, tie, logit_soft_cap=cap) for tie, cap in [(True, 0.5), (False, None)]
    )
    assert_cases(keras, {"tied": there_and_back(tied), "untied": there_and_back(untied)}, TOKENS, dynamic=(0, 1))


def test_ids_in_floats_are_not_rounded_to_the_type_of_the_table(keras):
    assert_cases(keras, {"y": keras.layers.Embedding(2050, 1, dtype="float16")}, np.float32([[2049]]))


def test_categories(either):
    layers = either.layers

    def adapted(layer):
        layer.adapt(np.array([[7, 3, 3], [1, 1, 3]]))
        return layer

    cases = {
        "multi_hot": layers.CategoryEncoding(8),
        "count": layers.CategoryEncoding(8, "count"),
        "one_hot": lambda ids: layers.CategoryEncoding(8, "one_hot")(ids[:, :1]),
        "bins": lambda ids: layers.Discretization([1.0, 2.0, 4.5])(layers.Rescaling(1.0)(ids)),
        "bin_counts": layers.Discretization([1.0, 2.0, 4.5], output_mode="count"),
        "lookup": layers.IntegerLookup(vocabulary=[4, 2, 7], mask_token=0),
        "buckets": layers.IntegerLookup(vocabulary=[4, 2, 7], num_oov_indices=3),
        "inverted": layers.IntegerLookup(vocabulary=[40, 20, 70], invert=True),
        "padded": layers.IntegerLookup(6, vocabulary=[4, 2], mask_token=0, output_mode="count", pad_to_max_tokens=True),
        "adapted": adapted(layers.IntegerLookup()),
        "tf_idf": adapted(layers.IntegerLookup(output_mode="tf_idf")),
        "strings": layers.StringLookup(vocabulary=["a", "b", "c"], invert=True),
    }
    assert_cases(either, cases, TOKENS)


def test_strings(either):
    adapted = either.layers.StringLookup(output_mode="multi_hot")
    adapted.adapt(["b", "é", "é", "z"])
    cases = {"listed": either.layers.StringLookup(vocabulary=["a", "é"], mask_token=""), "adapted": adapted}
    assert_cases(either, cases, np.array([["a", "é", ""], ["b", "?", "a"]]))


def test_spectrograms(keras):
    layers = keras.layers
    cases = {
        mode: layers.STFTSpectrogram(mode, 16, 5, 32, None, padding=padding, expand_dims=padding == "same")
        for mode, padding in zip(
            ["log", "magnitude", "psd", "real", "imag", "stft"], ["valid", "same"] * 3, strict=True
        )
    }
    cases["mel"] = lambda x: layers.MelSpectrogram(32, 8, 21, num_mel_bins=5, top_db=20.0)(x[:, :, 0])
    cases["mel_power"] = lambda x: layers.MelSpectrogram(
        24, 6, window="hamming", num_mel_bins=4, power_to_db=False, mag_exp=1.0
    )(x[:, :, 0])
    assert_cases(keras, cases, normal(2, 70, 2))


def test_the_model_stops_on_ids_that_keras_rejects(either):
    layers = either.layers
    for layer in (
        layers.Embedding(5, 2),
        layers.CategoryEncoding(5, output_mode="count"),
        layers.IntegerLookup(vocabulary=[1, 2], num_oov_indices=0),
    ):
        model = either.Model(ids := either.Input((2,), dtype="int64"), layer(ids))
        assert_converts(model, np.int64([[1, 2]]))
        try:
            want = model(np.int64([[1, -1]]))
        except Exception:
            with pytest.raises(Exception, match="check: "):
                run_onnx("model.onnx", np.int64([[1, -1]]))
        else:
            assert_close(run_onnx("model.onnx", np.int64([[1, -1]]))[0], want)


def test_calls_with_training_true(either):
    layers = either.layers

    def nested(x):
        inner = either.Input(x.shape[1:])
        both = [layers.BatchNormalization()(inner), layers.BatchNormalization()(inner, training=False)]
        return either.Model(inner, layers.Dense(2)(layers.Add()(both)))(x, training=True)

    def masked(x):
        return layers.BatchNormalization()(layers.Masking()(x * np.float32([[1], [0], [1]])), training=True)

    cases = {
        "batch": lambda x: layers.BatchNormalization(axis=1, scale=False)(x, training=True),
        "frozen": lambda x: layers.BatchNormalization(trainable=False)(x, training=True),
        "nested": nested,
        "masked": masked,
    }
    assert_cases(either, cases, normal(2, 3, 4), suffix=".keras" if is_keras_3(either) else ".h5")


def test_dropout_with_training_true_drops(either):
    x = either.Input((50, 40))
    noisy = [either.layers.Dropout(0.25), either.layers.SpatialDropout1D(0.25), either.layers.GaussianNoise(0.5)]
    convert(saved(either.Model(x, [layer(x, training=True) for layer in noisy])), "model.onnx", verify=False)
    plain, spatial, noise = run_onnx("model.onnx", np.full((30, 50, 40), 3, np.float32))
    assert set(plain.flat) == set(spatial.flat) == {0, 4} and (spatial == spatial[:, :1]).all()
    assert abs(plain.mean() - 3) < 0.1 and abs(noise.std() - 0.5) < 0.1
