"""Small nets for tests: recorded ones, and ones written on the spot."""

from pathlib import Path

import numpy as np

from converter import convert
from converter.formats.wire import delimited_header, varint
from tests.support import run_onnx

FIXTURES = Path(__file__).with_name("fixtures")
OF_BVLC = ["layers", "windows", "arithmetic", "shapes", "recurrent", "legacy_v0", "legacy_v1", "weights_hdf5"]
OF_BVLC += ["weights_double", "weights_snapshot"]
OF_OPENCV = ["fork_ssd_detections", "fork_roi_pooling", "fork_interp"]


def recorded(name, side):
    with np.load(FIXTURES / f"{name}.npz") as arrays:
        return {key.partition(":")[2]: arrays[key] for key in arrays if key.startswith(f"{side}:")}


def seeded(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def field(number, payload):
    return delimited_header(number, len(payload)) + payload


def blob(array):
    array = np.asarray(array, np.float32)
    return field(7, field(1, b"".join(map(varint, array.shape)))) + field(5, array.tobytes())


def saved_layer(name, *blobs):
    """Each of `blobs` is an array, or a blob's bytes."""
    encoded = [each if isinstance(each, bytes) else blob(each) for each in blobs]
    return field(100, field(1, name.encode()) + b"".join(field(7, each) for each in encoded))


def layer(kind, bottoms="x", tops="y", rest="", name=None):
    """`bottoms` and `tops` are names with spaces between. The layer is named after its first top."""
    wires = f"bottom: {bottoms.split()} top: {tops.split()}"
    return f'layer {{ name: "{name or tops.split()[0]}" type: "{kind}" {wires} {rest} }}\n'


def declared(**shapes):
    return "".join(f'input: "{name}" input_shape {{ dim: {list(shape)} }}\n' for name, shape in shapes.items())


def converted(folder, text, weights=None, **options):
    """The report. The model is `net.onnx` in the folder."""
    (folder / "net.prototxt").write_text(text, encoding="utf-8")
    if weights is not None:
        (folder / "net.caffemodel").write_bytes(weights)
    return convert(folder / "net.prototxt", folder / "net.onnx", **{"from_": "caffe", "verify": False} | options)


def answers(folder, layers, inputs, weights=None, **options):
    """Convert these layers, after a declaration of the inputs, and run them."""
    converted(folder, declared(**{name: x.shape for name, x in inputs.items()}) + layers, weights, **options)
    return run_onnx(folder / "net.onnx", inputs)
