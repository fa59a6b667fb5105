"""Files that must be refused, and code in them that must not run."""

import json
import random
import zipfile
from pathlib import Path

import h5py
import pytest

from converter import convert
from converter.errors import ConversionError, UnreadableModelError, UnsupportedModelError, UsageError
from converter.options import SourceOptions
from converter.system.archive import Archive
from converter.system.source import Source
from converter_frontends import keras as frontend
from converter_frontends.common import hdf5
from converter_frontends.keras.model import leaves
from tests.frontends.keras.models import normal, saved, seeded
from tests.support import ROOT, assert_close, command, run_onnx


def chain(keras, *layers, shape=(3,), **settings):
    return keras.Sequential([keras.Input(shape, **settings), *layers])


def refusal(path, error=UnsupportedModelError, **options):
    with pytest.raises(error) as raised:
        convert(path, "model.onnx", **options)
    assert not Path("model.onnx").exists()
    return str(raised.value)


def edit_config(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(entries["config.json"])
    change(config)
    with zipfile.ZipFile("edited.keras", "w") as archive:
        for name, content in (entries | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)
    return "edited.keras"


def scaling_layer(keras, name):
    def build(self, shape):
        self.factor = self.add_weight(shape=shape[-1:], name="factor")

    return type(
        name, (keras.layers.Layer,), {"build": build, "call": lambda self, x: x * self.factor, "__module__": "mine"}
    )()


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_all_code_is_listed_in_one_run_and_none_is_run(either, suffix):
    x = either.Input([3])
    marking = either.layers.Lambda(lambda x: (open("ran", "w").close(), x)[1], output_shape=(3,), name="marking")
    path = saved(either.Model(x, [marking(x), scaling_layer(either, "Wobble")(x)]), suffix)
    Path("ran").unlink(missing_ok=True)
    message = refusal(path)
    assert "Lambda at 'marking'" in message and "Wobble" in message
    assert not Path("ran").exists()


def test_custom_code_is_not_taken_for_the_built_in_of_its_name(keras):
    def relu(x):
        return -x

    assert "custom code" in refusal(saved(chain(keras, scaling_layer(keras, "Identity"))))
    assert "custom code" in refusal(saved(chain(keras, keras.layers.Dense(2, relu))))


def test_a_plugin_explains_a_custom_layer(keras):
    model = seeded(chain(keras, chain(keras, keras.layers.Dense(3), scaling_layer(keras, "Wobble"))))
    Path("plugin.py").write_text(
        "from converter import rules_for\n"
        "@rules_for('keras')('Wobble')\n"
        "def wobble(b, layer, x):\n"
        "    return b.Mul(x, *layer.variables(b, factor=True))\n"
    )
    command(saved(model, ".h5"), "-o", "model.onnx", "--plugin", "plugin.py")
    assert_close(run_onnx("model.onnx", normal(2, 3))[0], model(normal(2, 3)))


def test_keras_is_not_given_a_file_that_names_other_modules(keras):
    def change(config):
        config["config"]["layers"][1]["config"]["kernel_initializer"]["module"] = "mine"

    report = convert(edit_config(saved(chain(keras, keras.layers.Dense(2))), change), "model.onnx")
    assert report.verification.status == "skipped" and "custom code" in report.verification.reason


def test_what_onnx_cannot_do(keras):
    layers = keras.layers
    x = keras.Input([3])
    assert "training=True" in refusal(saved(keras.Model(x, layers.AlphaDropout(0.5)(x, training=True))))
    assert "several results" in refusal(saved(chain(keras, layers.GRU(2, return_state=True), shape=(2, 3))))
    quantized = chain(keras, layers.Dense(2))
    quantized.quantize("int8")
    assert "quantized" in refusal(saved(quantized))


def test_unknown_settings_and_names(keras):
    path = saved(chain(keras, keras.layers.Dense(2, name="logits")))
    assert "'tilt'" in refusal(edit_config(path, lambda config: config["config"]["layers"][1]["config"].update(tilt=1)))
    assert "did you mean 'logits'" in refusal(path, UsageError, output_tensors="logit")
    assert "--signature" in refusal(path, UsageError, signature="serve")


def test_files_without_an_architecture(keras):
    class Own(keras.Model):
        def call(self, x):
            return x

    chain(keras, keras.layers.Dense(2)).save_weights("only.weights.h5")
    assert "no architecture" in refusal("only.weights.h5")
    assert "subclassed" in refusal(saved(Own()))


def test_weights_in_another_file_are_not_read(keras):
    path = saved(chain(keras, keras.layers.Dense(2, use_bias=False, name="d")), ".h5")
    Path("other.bin").write_bytes(bytes(24))
    with h5py.File(path, "a") as file:
        group = file["model_weights/d"]
        name = group.attrs["weight_names"][0]
        del group[name]
        group.create_dataset(name, (3, 2), "f4", external=[("other.bin", 0, 24)])
    assert "another file" in refusal(path, UnreadableModelError)


def test_the_hdf5_files_of_caffe_are_not_claimed():
    with h5py.File("net.caffemodel.h5", "w") as file:
        file["data/conv/0"] = normal(2)
    assert frontend.recognise(Source("net.caffemodel.h5")) is None


def loads(path):
    try:
        frontend.load(Source(path), SourceOptions())
    except ConversionError as error:
        assert error.exit_status in (2, 3, 4)
        return False
    return True


def varied_model(keras):
    layers, x = keras.layers, keras.Input([4, 3])
    return keras.Model(
        x, layers.Bidirectional(layers.GRU(2))(chain(keras, layers.Conv1D(2, 2), shape=(4, 3))(x)[:, 1:] + 1)
    )


@pytest.mark.parametrize("trials", [3, pytest.param(40, marks=pytest.mark.conformance)])
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_damaged_bytes_give_a_model_or_an_error(keras, suffix, trials):
    whole, chance = Path(saved(varied_model(keras), suffix)).read_bytes(), random.Random(0)
    used = [position for position, byte in enumerate(whole) if byte]
    for trial in range(trials):
        data = bytearray(whole[: chance.randrange(9, len(whole))] if trial % 4 == 0 else whole)
        for position in chance.sample(used, 3):
            data[position % len(data)] = chance.randrange(256)
        Path("damaged").write_bytes(data)
        assert not loads("damaged") or len(data) == len(whole)


def test_damaged_configs_give_a_model_or_an_error(keras, monkeypatch):
    path, chance = saved(varied_model(keras)), random.Random(0)
    weights = hdf5.read_entry(Archive(Path(path)), "model.weights.h5")
    monkeypatch.setattr(hdf5, "read_entry", lambda *_: weights)  # they stay the same, and each read starts a process

    def places(nested):
        for key, item in nested.items() if isinstance(nested, dict) else enumerate(nested):
            if not str(key).endswith(("initializer", "regularizer", "constraint", "build_config")):
                yield nested, key
                yield from places(item) if isinstance(item, dict | list) else ()

    def change(config):
        holder, key = chance.choice(list(places(config)))
        holder[key] = chance.choice([None, -1, 0, 2**40, "x", [], {}, [[1]], True, next(leaves(config))])

    assert 0 < sum(loads(edit_config(path, change)) for _ in range(100)) < 100


@pytest.mark.parametrize(
    ("position", "setting", "value"),
    [(1, "padding", None), (1, "strides", [{}]), (2, "pool_size", None), (3, "use_bias", "x")],
)
def test_a_setting_of_the_wrong_type_is_named(keras, position, setting, value):
    layers = keras.layers.Conv1D(2, 1), keras.layers.MaxPooling1D(2), keras.layers.GRU(2)
    path = saved(chain(keras, *layers, shape=(4, 2)))
    edited = edit_config(path, lambda config: config["config"]["layers"][position]["config"].update({setting: value}))
    assert f"'{setting}'" in refusal(edited)


def test_a_bug_in_the_reader_is_not_reported_as_damage(keras, monkeypatch):
    monkeypatch.setattr("converter_frontends.keras.reading.parse_layer", lambda: None)
    with pytest.raises(TypeError):
        frontend.load(Source(saved(chain(keras, keras.layers.Dense(1)))), SourceOptions())


def test_nested_mirror_images_do_not_multiply():
    layer = {"class_name": "GRU", "config": {"go_backwards": False}}
    for _ in range(40):
        layer = {"class_name": "Bidirectional", "config": {"layer": layer, "go_backwards": False}}
    Path("model.json").write_text(json.dumps({"class_name": "Sequential", "config": [layer], "keras_version": "2.2"}))
    assert "holds another" in refusal("model.json", UnreadableModelError, weights="model.json")


def test_each_built_in_layer_has_a_rule_or_a_documented_reason(either):
    (table,) = frontend.rule_tables()
    classes = [
        each
        for each in vars(either.layers).values()
        if isinstance(each, type) and issubclass(each, either.layers.Layer)
    ]
    lacking = {each.__name__ for each in classes if each.__name__ not in table} - {"InputLayer"}
    listed = (ROOT / "docs/keras.md").read_text().partition("## Layers that are not converted")[2]
    assert "Lambda" in lacking
    assert [name for name in sorted(lacking) if f"`{name}`" not in listed] == []


@pytest.mark.parametrize("kind", ["Conv2D", "DepthwiseConv2D", "SeparableConv2D", "MaxPooling2D"])
def test_an_unknown_setting_is_refused(kind):
    import keras

    layer = getattr(keras.layers, kind)(*[2] * (2 if kind in ("Conv2D", "SeparableConv2D") else 1))
    path = saved(chain(keras, layer, shape=(4, 4, 3)), ".keras")
    edited = edit_config(path, lambda config: config["config"]["layers"][-1]["config"].update(wobble=1))
    assert "wobble" in refusal(edited)
