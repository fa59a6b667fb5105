"""Full-size ResNet-50 and VGG-16 as Caffe files, with seeded weights, against caffe2onnx."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import Peer, Row, copying
from converter.formats.wire import delimited_header, varint

# caffe2onnx pins onnx 1.6, and its generated code loads only on protobuf's slow Python runtime.
# To be fair to it, this builds the same messages on the native runtime, and then runs it as it is.
_CAFFE2ONNX = """
import ast, pathlib, re, runpy, sys, types
import caffe2onnx.proto
from google.protobuf import descriptor_pool
from google.protobuf.internal import builder
code = pathlib.Path(caffe2onnx.proto.__file__).with_name("caffe_upsample_pb2.py").read_text()
schema = descriptor_pool.Default().AddSerializedFile(ast.literal_eval(re.search("serialized_pb=(b'.*')", code)[1]))
name = "caffe2onnx.proto.caffe_upsample_pb2"
sys.modules[name] = types.ModuleType(name)
builder.BuildTopDescriptorsAndMessages(schema, name, vars(sys.modules[name]))
runpy.run_module("caffe2onnx.convert", run_name="__main__")
"""


def _field(number: int, payload: bytes) -> bytes:
    return delimited_header(number, len(payload)) + payload


class _Net:
    """Writes each layer's weights as it is added. Every method returns the name of the layer's top."""

    def __init__(self, weights: BinaryIO) -> None:
        self.lines = ['input: "data"', *(f"input_dim: {size}" for size in (1, 3, 224, 224))]
        self._weights = weights
        self._random = np.random.default_rng(0)

    def add(
        self, kind: str, name: str, bottoms: Sequence[str], settings: str = "", *blobs: NDArray[Any], top: str = ""
    ) -> str:
        wires = " ".join(f'bottom: "{bottom}"' for bottom in bottoms)
        self.lines.append(f'layer {{ name: "{name}" type: "{kind}" {wires} top: "{top or name}" {settings} }}')
        saved = [_field(7, _field(1, b"".join(map(varint, blob.shape)))) + _field(5, blob.tobytes()) for blob in blobs]
        parts = [_field(1, name.encode()), _field(2, kind.encode()), *(_field(7, blob) for blob in saved)]
        self._weights.write(_field(100, b"".join(parts)))
        return top or name

    def _uniform(self, low: float, high: float, *shape: int) -> NDArray[Any]:
        return self._random.random(shape, np.float32) * (high - low) + low

    def _learned(self, *shape: int) -> list[NDArray[Any]]:
        bound = math.sqrt(6 / math.prod(shape[1:]))  # which keeps the scale of activations through a ReLU
        return [self._uniform(-bound, bound, *shape), self._uniform(-0.1, 0.1, shape[0])]

    def convolution(self, name: str, x: str, taken: int, made: int, kernel: int, stride: int = 1) -> str:
        settings = f"num_output: {made} kernel_size: {kernel} pad: {kernel // 2} stride: {stride}"
        blobs = self._learned(made, taken, kernel, kernel)
        return self.add("Convolution", name, [x], f"convolution_param {{ {settings} }}", *blobs)

    def normalised(self, name: str, x: str, taken: int, made: int, kernel: int, stride: int = 1) -> str:
        x = self.convolution(name, x, taken, made, kernel, stride)
        sums = self._uniform(-1, 1, made), self._uniform(5, 15, made), np.array([10], np.float32)
        self.add("BatchNorm", f"bn_{name}", [x], "batch_norm_param { use_global_stats: true }", *sums, top=x)
        affine = self._uniform(0.4, 0.8, made), self._uniform(-0.1, 0.1, made)
        return self.add("Scale", f"scale_{name}", [x], "scale_param { bias_term: true }", *affine, top=x)

    def dense(self, name: str, x: str, taken: int, made: int) -> str:
        settings = f"inner_product_param {{ num_output: {made} }}"
        return self.add("InnerProduct", name, [x], settings, *self._learned(made, taken))

    def relu(self, x: str) -> str:
        return self.add("ReLU", f"{x}_relu", [x], top=x)

    def pooling(self, x: str, method: str, kernel: int, stride: int) -> str:
        settings = f"pooling_param {{ pool: {method} kernel_size: {kernel} stride: {stride} }}"
        return self.add("Pooling", f"{x}_pool", [x], settings)


def _resnet50(net: _Net) -> str:
    x, channels = net.pooling(net.relu(net.normalised("conv1", "data", 3, 64, 7, 2)), "MAX", 3, 2), 64
    for stage, (blocks, width) in enumerate([(3, 64), (4, 128), (6, 256), (3, 512)], 2):
        for letter in "abcdef"[:blocks]:
            name, stride = f"res{stage}{letter}", 2 if letter == "a" and stage > 2 else 1
            shortcut = net.normalised(f"{name}_branch1", x, channels, 4 * width, 1, stride) if letter == "a" else x
            x = net.relu(net.normalised(f"{name}_branch2a", x, channels, width, 1, stride))
            x = net.relu(net.normalised(f"{name}_branch2b", x, width, width, 3))
            x = net.normalised(f"{name}_branch2c", x, width, 4 * width, 1)
            x, channels = net.relu(net.add("Eltwise", name, [shortcut, x])), 4 * width
    return net.dense("fc1000", net.pooling(x, "AVE", 7, 1), channels, 1000)


def _vgg16(net: _Net) -> str:
    x, channels = "data", 3
    for stage, (count, width) in enumerate([(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)], 1):
        for index in range(1, count + 1):
            x, channels = net.relu(net.convolution(f"conv{stage}_{index}", x, channels, width, 3)), width
        x = net.pooling(x, "MAX", 2, 2)
    for name, taken in [("fc6", channels * 7 * 7), ("fc7", 4096)]:
        x = net.relu(net.dense(name, x, taken, 4096))
        net.add("Dropout", f"{name}_drop", [x], "dropout_param { dropout_ratio: 0.5 }", top=x)
    return net.dense("fc8", x, 4096, 1000)


def _row(name: str, build: Callable[[_Net], str]) -> Row:
    def prepare(folder: Path) -> None:
        with (folder / "model.caffemodel").open("wb") as weights:
            net = _Net(weights)
            net.add("Softmax", "prob", [build(net)])
        (folder / "model.prototxt").write_text("\n".join(net.lines) + "\n")

    files = ["--prototxt", "model.prototxt", "--caffemodel", "model.caffemodel", "--onnx", "out/model.onnx"]
    peer = Peer("caffe2onnx", ["python", "-c", _CAFFE2ONNX, *files], ["caffe2onnx==2.0.1"], ["--no-deps"])
    return Row(name, prepare, ["model.prototxt", "--weights", "model.caffemodel"], [peer, copying("model.caffemodel")])


ROWS = [_row("Caffe ResNet-50", _resnet50), _row("Caffe VGG-16", _vgg16)]
