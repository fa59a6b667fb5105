"""The files that the manual's pages name.

Each function writes them to the current folder. Those in `FOR_CONVERTING` also return the Python names that their
page's examples use.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.frontends.caffe import nets
from tests.models import CONVNET, images, saved
from tests.support import ROOT

FIXTURES = ROOT / "tests" / "frontends"
NET = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.table = torch.nn.Conv2d(3, 2, 3), torch.nn.Embedding(10, 4)

    def forward(self, x):
        return self.conv(x).mean((2, 3))

    @torch.jit.export
    def encode(self, ids, normalize: bool = False):
        y = self.table(ids).mean(1)
        return y / y.abs().sum(1, keepdim=True) if normalize else y

build = Net
"""


def _module(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text(NET)
    sys.path.insert(0, "")
    try:
        return __import__(Path(names[0]).stem).build().eval()
    finally:
        sys.path.remove("")


def pytorch():
    import torch

    module, x = _module("net.py", "model.py", "package/net.py", "search/models/encoder.py"), torch.ones(2, 3, 224, 224)
    torch.save({"state_dict": module.state_dict()}, "last.ckpt")
    torch.export.save(torch.export.export(module, (x,)), "model.pt2")
    torch.save(module, "model.pt")
    np.savez("batch.npz", x=x.numpy())
    del sys.modules["net"]
    return {"module": module, "x": x}


def torchscript():
    import torch

    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    torch.jit.script(_module("net.py")).save("model.pt")
    np.savez("batch.npz", ids=np.array([[1, 2, 3], [4, 5, 6]]))
    return {}


def huggingface():
    from tests.frontends.huggingface import tiny

    tiny.saved("fine-tuned", "BertForMaskedLM", **tiny.TEXT)
    return {}


def tensorflow():
    import tensorflow as tf

    module = tf.Module()
    module.gain = tf.Variable([1.0, 2.0, 3.0])

    def scaled(x):
        return x * module.gain

    signature = tf.function(scaled).get_concrete_function(tf.TensorSpec([None, 3]))
    tf.saved_model.save(module, "saved_model", signatures={"serving_default": signature, "decode": signature})
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        tf.nn.softmax(tf.tanh(v1.placeholder(tf.float32, name="audio"), name="Mfcc"), name="labels_softmax")
        Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with tf.Graph().as_default() as graph, v1.Session() as session:
        tf.matmul(v1.placeholder(tf.float32, [None, 3], "x"), v1.get_variable("w", [3, 2]), name="logits")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "./model.ckpt", global_step=100)
        tf.io.write_graph(graph, ".", "graph.pbtxt")
    return {"tf": tf, "f": scaled, "x": np.ones((2, 224, 224, 3), np.float32)}


def keras():
    import keras

    layers = keras.layers.Rescaling(0.5, name="preprocess"), keras.layers.Conv2D(2, 3)
    model = keras.Sequential([keras.Input((None, None, 3), name="image"), *layers])
    model.save("model.keras")
    model.save("model.h5")
    model.save_weights("model.weights.h5")
    Path("model.json").write_text(model.to_json())
    return {"model": model}


def caffe():
    text = (FIXTURES / "caffe/fixtures/layers.prototxt").read_text().replace('top: "fc"', 'top: "fc8"')
    for name in ("deploy.prototxt", "train_val.prototxt"):
        Path(name).write_text(text.replace('bottom: "fc"', 'bottom: "fc8"'))
    shutil.copy(FIXTURES / "caffe/fixtures/layers.caffemodel", "net.caffemodel")
    return {}


def megengine():
    shutil.copy(FIXTURES / "megengine/fixtures/layers.mge", "model.mge")
    shutil.copy(FIXTURES / "megengine/fixtures/layers.traced.tm", "model.tm")
    return {}


def onnx():
    text = CONVNET.replace("8, 8] x)", "height, width] image)").replace("(x, ", "(image, ")
    saved("model.onnx", text.replace("e = Relu", "pool5 = Relu").replace("Flatten(e)", "Flatten(pool5)"))
    return {}


def readme():
    return tensorflow() | caffe() | pytorch()


def examples():
    shutil.copytree(ROOT / "examples", "examples")


def model_and_inputs():
    saved("model.onnx")
    Path("typical").mkdir()
    for name in ("sample.npz", "typical/sample.npz"):
        np.savez(name, x=images())
    Image.new("RGB", (20, 10), "red").save("photo.png")
    Path("labels.txt").write_text("\n".join("abcdefghij"))
    Path("models.yaml").write_text("models: {net: {model: model.onnx}}")


def custom_layers():
    import keras

    class Scale(keras.layers.Layer):
        def __init__(self, offset, **settings):
            super().__init__(**settings)
            self.offset, self.factor = offset, self.add_weight((3,), initializer="ones")

        def call(self, x):
            return x * self.factor + self.offset

    model_and_inputs()
    keras.Sequential([keras.Input((3,)), Scale(offset=0.5)]).save("scaled.keras")
    gain = nets.layer("Gain", rest="gain_param { times: 2 }")
    Path("gain.prototxt").write_text(nets.declared(x=[1, 2, 4, 4]) + gain)
    Path("gain.caffemodel").write_bytes(nets.saved_layer("y", [3, 4]))


FOR_RUNNING = {
    "docs/first-steps.md": examples,
    "docs/extending.md": custom_layers,
    "docs/pytorch-control-flow.md": lambda: None,
    **{
        f"docs/{name}.md": model_and_inputs
        for name in ("commands", "verification", "weights", "smaller", "running", "ci", "contributing")
    },
}
FOR_CONVERTING = {
    "README.md": readme,
    "docs/optimiser.md": onnx,
    **{
        f"docs/{f.__name__}.md": f
        for f in (pytorch, torchscript, huggingface, tensorflow, keras, caffe, megengine, onnx)
    },
}
