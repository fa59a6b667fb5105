"""How models are put together and stored: nesting, sharing, names, precision, older files and live models."""

import json
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from converter import convert
from converter.errors import UnreadableModelError
from converter.ir.weights import FileWeight
from converter.system.source import Source
from converter_frontends.keras.reading import read_model
from tests.frontends.keras.models import assert_cases, assert_converts, is_keras_3, normal, saved, seeded
from tests.support import assert_close, run_onnx

BOTH_FORMS = pytest.mark.parametrize("suffix", [".keras", ".h5"])


def names(tensors):
    return [tensor.name for tensor in tensors]


def small_model(keras):
    layers = keras.layers
    return seeded(
        keras.Sequential([keras.Input([3], name="x"), layers.Dense(4, "tanh", name="a"), layers.Dense(2, name="y")])
    )


@BOTH_FORMS
def test_nested_shared_and_frozen_layers(either, suffix):
    layers = either.layers
    shared = layers.Dense(3)
    frozen = either.Sequential([either.Input([3]), layers.BatchNormalization(), layers.Dense(3)])
    frozen.trainable = False
    x = either.Input([3])
    # Keras 2 writes a broken .h5 file where a model and one inside it share a layer.
    hidden = layers.Dense(3, trainable=False)(
        layers.BatchNormalization()(frozen(shared(x) if is_keras_3(either) or suffix == ".keras" else x))
    )
    inner = either.Model(x, [layers.Dense(3)(hidden), layers.Dense(3)(hidden)], name="inner")
    left, right = either.Input([3], name="left"), either.Input([3], name="right")
    first, second = inner(shared(left))
    outputs = {"a": layers.Dense(2)(first), "b": inner(shared(right))[1], "c": layers.Add()([second, right])}
    report = assert_converts(
        seeded(either.Model([left, right], outputs)), normal(2, 3), normal(2, 3, seed=1), suffix=suffix
    )
    assert (names(report.inputs), names(report.outputs)) == (["left", "right"], ["a", "b", "c"])
    assert report.inputs[0].shape == report.inputs[1].shape == ["batch", 3]


def test_a_nested_model_takes_its_inputs_by_name_and_adjusts_their_rank(either):
    layers = either.layers

    def softmax(*shape):
        return either.Sequential([either.Input(shape), layers.Softmax()])

    z, a = either.Input([3], name="z"), either.Input([3], name="a")
    cases = {
        "named": lambda x: either.Model([z, a], layers.Subtract()([z, a]))({"z": x, "a": -x}),
        "added": softmax(3, 1),
        "dropped": lambda x: softmax(3)(layers.Reshape([3, 1])(x)),
        "keyword": lambda x: layers.Dense(2)(inputs=x),
    }
    assert_cases(either, cases, normal(2, 3))


def test_a_sequential_model_hands_on_all_results(keras):
    x = keras.Input([3])
    heads = keras.Model(x, {"b": keras.layers.Dense(2)(x), "a": keras.layers.Dense(1)(x)})
    assert_converts(seeded(keras.Sequential([keras.Input([3]), heads])), normal(2, 3))


def test_outputs_are_named_after_their_layers(keras):
    x = keras.Input([4, 3])
    model = keras.Model(x, [*keras.layers.GRU(2, return_state=True, name="gru")(x), keras.layers.Dense(1, name="y")(x)])
    assert names(convert(saved(model), "model.onnx", verify=False).outputs) == ["gru", "gru_1", "y"]


@BOTH_FORMS
def test_weights_stay_in_the_file(keras, suffix):
    model, path = small_model(keras), Path("model" + suffix)
    saved(model, suffix)
    weights = [weight for layer in read_model(Source(path), path, suffix[1:]).model.walk() for weight in layer.weights]
    assert all(isinstance(weight, FileWeight) for weight in weights)
    for weight, expected in zip(weights, model.get_weights(), strict=True):
        np.testing.assert_array_equal(weight.numpy(), expected)


def test_compressed_unzipped_and_split_files(either):
    model, x = small_model(either), normal(2, 3)
    with zipfile.ZipFile(saved(model)) as archive:
        archive.extractall("folder")
    shutil.make_archive("compressed", "zip", "folder")
    Path("model.json").write_text(model.to_json())
    model.save_weights("model.weights.h5")
    for source, weights in [("folder", None), ("compressed.zip", None), ("model.json", "model.weights.h5")]:
        convert(source, "model.onnx", weights=weights, verify=False)
        assert_close(run_onnx("model.onnx", x)[0], model(x))


@pytest.mark.parametrize(("policy", "tolerance"), [("mixed_float16", 5e-3), ("float64", 1e-12)])
def test_other_precisions(keras, policy, tolerance):
    x = keras.Input([2, 3])
    y = keras.layers.LSTM(2, dtype=policy)(keras.layers.Dense(4, dtype=policy)(x)) * 2
    assert_converts(seeded(keras.Model(x, y)), normal(2, 2, 3), tolerance=tolerance)


def test_cutting_at_layers_leaves_code_out(keras):
    layers = keras.layers
    dense = layers.Dense(2, name="y")
    model = keras.Sequential(
        [keras.Input([3]), layers.Lambda(lambda x: x * 2, name="before"), dense, layers.Lambda(lambda x: -x)]
    )
    options = {"input_tensors": "before", "input_shapes": {"before": "n,3"}, "output_tensors": "y"}
    report = convert(saved(seeded(model)), "model.onnx", **options)
    assert (names(report.inputs), report.verification.status) == (["before"], "skipped")
    assert_close(run_onnx("model.onnx", normal(2, 3))[0], dense(normal(2, 3)))


def old_file(config, **weights):
    """An .h5 file as Keras 2.1 wrote it, with text as bytes."""
    with h5py.File("old.h5", "w") as file:
        file.attrs.update(keras_version=np.bytes_("2.1.6"), model_config=np.bytes_(json.dumps(config)))
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = np.array(list(weights), bytes)
        for name, array in weights.items():
            root.create_dataset(f"{name}/{name}/kernel:0", data=array, compression="gzip")
            root[name].attrs["weight_names0"] = np.array([f"{name}/kernel:0"], bytes)
    return "old.h5"


def test_a_sequential_model_as_a_list_without_an_input_layer():
    dense = {"name": "d", "batch_input_shape": [None, 3], "units": 2, "activation": "relu", "use_bias": False}
    path = old_file({"class_name": "Sequential", "config": [{"class_name": "Dense", "config": dense}]}, d=normal(3, 2))
    assert names(convert(path, "model.onnx", verify=False).inputs) == ["d_input"]
    assert_close(run_onnx("model.onnx", normal(4, 3))[0], np.maximum(normal(4, 3) @ normal(3, 2), 0))


def test_text_in_place_of_a_call_is_damage():
    layers = [{"class_name": "Dense", "name": "d", "config": {}, "inbound_nodes": ["x"]}]
    graph = {"layers": layers, "input_layers": [], "output_layers": []}
    with pytest.raises(UnreadableModelError):
        convert(old_file({"class_name": "Model", "config": graph}), "model.onnx")


def test_layers_that_wrap_graph_nodes(keras2):
    def wrapper(name, op, source, constants, **attributes):
        node = {"name": name, "op": op, "input": ["a", "b"], "attr": {"T": {"type": "DT_FLOAT"}, **attributes}}
        config = {"name": name, "trainable": True, "dtype": "float32", "node_def": node, "constants": constants}
        return {
            "class_name": "TensorFlowOpLayer",
            "name": name,
            "config": config,
            "inbound_nodes": [[[source, 0, 0, {}]]],
        }

    start = {"name": "x", "batch_input_shape": [None, 3], "dtype": "float32"}
    layers = [
        {"class_name": "InputLayer", "name": "x", "config": start, "inbound_nodes": []},
        wrapper("less", "Sub", "x", {"0": [1.0, 2.0, 3.0]}),
        wrapper("mean", "Mean", "less", {"1": 1}, keep_dims={"b": True}, Tidx={"type": "DT_INT32"}),
    ]
    graph = {"name": "m", "layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["mean", 0, 0]]}
    convert(old_file({"class_name": "Model", "config": graph}), "model.onnx", verify=False)
    assert_close(run_onnx("model.onnx", normal(2, 3))[0], keras2.Model.from_config(graph)(normal(2, 3)))


def assert_verified_by_layer(model, *keys):
    report = convert(model, "model.onnx", verify=True, report="report.html")
    assert report.verification.status == "passed"
    assert set(keys) <= {layer.name for layer in report.verification.layers if layer.agrees}


def nested_model(keras):
    x = keras.Input([3], name="in")
    return keras.Model({"in": x}, keras.layers.Dense(1, name="last")(small_model(keras)(x) * 2))


def test_a_live_model_is_verified_and_left_as_it_was(either):
    model = nested_model(either)
    before = [set(vars(layer)) for layer in model.layers]
    assert_verified_by_layer(model, f"{model.layers[1].name}/a")
    assert all("call" in keys or "call" not in vars(layer) for keys, layer in zip(before, model.layers, strict=True))


@pytest.mark.parametrize("package", ["keras", pytest.param("keras2", marks=pytest.mark.conformance)])
def test_a_file_is_verified_by_keras_in_another_process(package, request):
    model = nested_model(request.getfixturevalue(package))
    assert_verified_by_layer(saved(model), f"{model.layers[1].name}/a")


def test_live_models_with_code_of_their_own_are_traced(keras):
    class Doubled(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(2)

        def call(self, x):
            return 2 * self.dense(x)

    x = keras.Input([3], name="x")
    functional, subclassed = keras.Model(x, keras.layers.Lambda(lambda x: x * x, name="y")(x)), Doubled()
    report = convert(functional, "model.onnx")
    assert (names(report.inputs), names(report.outputs), report.verification.status) == (["x"], ["y"], "passed")
    convert(subclassed, "model.onnx", sample=(normal(2, 3),), verify=False)
    assert_close(run_onnx("model.onnx", normal(2, 3))[0], subclassed(normal(2, 3)))


@pytest.mark.conformance
@pytest.mark.parametrize(
    "name", ["ResNet50", "MobileNetV2", "EfficientNetB0", "InceptionV3", "DenseNet121", "ConvNeXtTiny"]
)
def test_applications(keras, name):
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    images = 128 + 50 * normal(2, *model.input_shape[1:])
    for layer in model.layers:
        if type(layer).__name__ == "LayerScale":  # it starts at 1e-6, which would hide its block
            layer.gamma.assign(0.2 * normal(*layer.gamma.shape))
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)  # fits the statistics: with the initial ones, the signal dies out
    assert np.ptp(model(images), axis=0).max() > 1e-2
    assert_converts(model, images)
