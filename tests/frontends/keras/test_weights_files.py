"""Weights that are damaged, sharded or of another model, and files that were saved on other systems."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from converter import convert
from converter.errors import UnreadableModelError, UsageError
from tests.frontends.keras.models import is_keras_3, normal, saved, seeded
from tests.support import assert_close, run_onnx


def dense(keras, *names):
    return seeded(keras.Sequential([keras.Input([20]), *(keras.layers.Dense(20, name=name) for name in names)]))


def test_a_changed_number_is_damage(keras):
    path = Path(saved(model := dense(keras, "a")))
    path.write_bytes(path.read_bytes().replace(model.get_weights()[1].tobytes(), bytes(80)))
    with pytest.raises(UnreadableModelError, match="checksum"):
        convert(path, "m.onnx", verify=False)


def test_sharded_weights_and_a_reformatted_architecture(keras):
    model = dense(keras, "a", "b")
    model.save_weights("m.weights.json", max_shard_size=1650 / 2**30)
    assert len(list(Path().glob("m_*.weights.h5"))) > 2
    text = json.dumps(json.loads(model.to_json()), indent=4, sort_keys=True)
    Path("m.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    convert("m.json", "m.onnx", weights="m.weights.json", verify=False)
    assert_close(run_onnx("m.onnx", normal(2, 20))[0], model(normal(2, 20)))


def test_weights_of_a_deeper_model_are_refused(either):
    name, extra = ("w.weights.h5", "layers/dense_1") if is_keras_3(either) else ("w.h5", "b")
    dense(either, "a", "b").save_weights(name)
    Path("m.json").write_text(dense(either, "a").to_json())
    with pytest.raises(UsageError, match=f"no place for .*'{extra}'"):
        convert("m.json", "m.onnx", weights=name, verify=False)
    assert convert("m.json", "m.onnx", weights=name, ignore_weights=extra).verification.status == "passed"


def test_a_vocabulary_from_windows(keras):
    lookup = keras.layers.StringLookup()
    lookup.adapt(["a", "b", "b", "c"])
    model = keras.Sequential([keras.Input([3], dtype="string"), lookup])
    with zipfile.ZipFile(saved(model)) as unix, zipfile.ZipFile("windows.keras", "w") as windows:
        for name in unix.namelist():
            data = unix.read(name)
            windows.writestr(name, data.replace(b"\n", b"\r\n") if name.endswith("vocabulary.txt") else data)
    convert("windows.keras", "m.onnx", verify=False)
    assert run_onnx("m.onnx", np.array([["b", "c", "a"]], object))[0].tolist() == [[1, 2, 3]]
