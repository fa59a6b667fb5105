"""For each parser: small valid files, which of them to damage, and the call that reads them."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from converter import convert
from converter.jobs.manifest import read_manifest
from converter.samples.npz import read_runs, read_sample
from converter_frontends.pytorch.files.checkpoints import read_weights
from tests.models import saved
from tests.support import ROOT

FIXTURES = ROOT / "tests" / "frontends"
MANIFEST = """\
output_dir: build
defaults: {opset: 17, verify: false}
models:
  small:
    model: net.onnx
    input_shapes: {x: [batch, 3, 8, 8]}
    metadata: {version: "1.2"}
  half:
    model: net.prototxt
    weights: net.caffemodel
    output: half/net.onnx
    precision: fp16
    keep_fp32: [head]
"""


class Target(NamedTuple):
    make: Callable[[Path], object]  # saves valid files in a folder
    pattern: str  # the files to damage, one at a time
    read: Callable[[Path], object]  # gets the damaged file


def converted(model):
    return convert(model, model.parent / "out" / "m.onnx", verify=False)


def copy_of(pattern):
    return lambda folder: [shutil.copy(file, folder) for file in FIXTURES.glob(pattern)]


def save_onnx(folder):
    return saved(folder / "net.onnx")


def save_cir(folder):
    convert(save_onnx(folder), folder / "net.cir", verify=False)
    convert(FIXTURES / "caffe" / "fixtures" / "layers.prototxt", folder / "layers.cir", verify=False)


def torch_model():
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Tanh()
    return nn.Sequential(*layers, nn.Conv2d(4, 2, 1)).eval()


def save_pt2(folder):
    import torch

    torch.export.save(torch.export.export(torch_model(), (torch.ones(1, 3, 8, 8),)), folder / "net.pt2")


def save_pt2_of_each_release(folder):
    save_pt2(folder)
    copy_of("pytorch/files/releases/*.pt2")(folder)


def save_checkpoints(folder):
    import torch

    model = torch_model()
    torch.save({"epoch": 3, "state_dict": model.state_dict()}, folder / "zip.pt")
    torch.save(model.state_dict(), folder / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(model, folder / "module.pt")


def save_safetensors(folder):
    from safetensors.numpy import save_file

    arrays = {"weight": np.ones((4, 3), np.float32), "half": np.ones(3, np.float16), "steps": np.array(7)}
    save_file(arrays, folder / "net.safetensors", {"format": "pt"})


def keras_model():
    import keras

    keras.utils.set_random_seed(0)
    stack = [keras.layers.Conv2D(4, 3, activation="tanh", name=name) for name in ("first", "middle", "last")]
    return keras.Sequential([keras.Input((8, 8, 3), name="x"), *stack])


def save_saved_model(folder):
    import tensorflow as tf

    model, module = keras_model(), tf.Module()
    module.variables_ = [variable.value for variable in model.weights]
    signature = tf.function(model).get_concrete_function(tf.TensorSpec([None, 8, 8, 3], name="x"))
    tf.saved_model.save(module, str(folder / "saved"), signatures=signature)


def save_tflite(folder):
    from tests.frontends.tflite import test_models, test_operators
    from tests.frontends.tflite.models import single

    cases = [*test_operators.CASES[40::4], *test_operators.RECURRENT, *test_operators.QUANTIZED]
    contents = [single(*case).content() for case in cases]
    contents += [test_models.counter_file(folder / "saved", ["count"]), test_models.flex_file()] * 5
    contents += [test_models.sparse_file((1, 4)), test_operators.detector(False, 2, 0.5).content()] * 3
    for index, content in enumerate(contents):
        (folder / f"{index}.tflite").write_bytes(content)


def read_every_weight(path):
    return [weight.numpy() for weight in read_weights(path).values()]


def convert_caffe(path):
    net = path.with_suffix(".prototxt")
    return convert(net, path.parent / "out" / "m.onnx", weights=path.with_suffix(".caffemodel"), verify=False)


def save_caffe(folder):
    for name in ("layers", "arithmetic", "shapes", "windows", "recurrent", "legacy_v0", "legacy_v1"):
        copy_of(f"caffe/fixtures/{name}.*")(folder)


def save_npz(folder):
    arrays = {"in:x": np.ones((2, 3), np.float32), "out:y": np.arange(3), "out:text": np.array(["a", "bc"])}
    np.savez(folder / "plain.npz", **arrays)
    np.savez_compressed(folder / "compressed.npz", **arrays)


TARGETS = {
    "onnx": Target(save_onnx, "*.onnx", converted),
    "cir": Target(save_cir, "*.cir", converted),
    "pt2": Target(save_pt2_of_each_release, "*.pt2", converted),
    "checkpoint": Target(save_checkpoints, "*.pt", read_every_weight),
    "safetensors": Target(save_safetensors, "*.safetensors", read_every_weight),
    "savedmodel": Target(save_saved_model, "saved/saved_model.pb", lambda path: converted(path.parent)),
    "index": Target(save_saved_model, "saved/variables/variables.index", lambda path: converted(path.parents[1])),
    "keras": Target(lambda folder: keras_model().save(folder / "net.keras"), "*.keras", converted),
    "h5": Target(lambda folder: keras_model().save(folder / "net.h5"), "*.h5", converted),
    "tflite": Target(save_tflite, "*.tflite", converted),
    "prototxt": Target(save_caffe, "*.prototxt", convert_caffe),
    "caffemodel": Target(save_caffe, "*.caffemodel", convert_caffe),
    "mge": Target(copy_of("megengine/fixtures/*.mge"), "*.mge", converted),
    "tm": Target(copy_of("megengine/fixtures/*.tm"), "*.tm", converted),
    "manifest": Target(lambda folder: (folder / "models.yaml").write_text(MANIFEST), "*.yaml", read_manifest),
    "npz": Target(save_npz, "*.npz", lambda path: (read_sample(path), read_runs(path))),
}
