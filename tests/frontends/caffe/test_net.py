"""Which layers run, what they read, and what is refused."""

import numpy as np
import pytest

from converter.errors import UnreadableModelError, UnsupportedModelError, UsageError
from converter_frontends.caffe.net import read_net
from converter_frontends.caffe.rules import rule
from tests.frontends.caffe.nets import answers, converted, declared, layer, saved_layer, seeded
from tests.support import assert_close, run_onnx

IMAGE = declared(x=[1, 2, 4, 4])
TRAINING = (
    layer("Data", "", "x label", "include { phase: TRAIN } data_param { source: 'train' }")
    + layer("Data", "", "x label", "include { phase: TEST } transform_param { scale: 0.5 }")
    + layer("TanH", "x", "scores")
    + layer("Accuracy", "scores label", "accuracy")
    + layer("SoftmaxWithLoss", "scores label", "", name="loss")
)


@pytest.mark.parametrize(
    ("rules", "is_kept"),
    [
        ("", True),
        ("include { phase: TRAIN }", False),
        ("include { phase: TRAIN } include { phase: 1 }", True),
        ("include { phase: TEST min_level: 1 }", False),
        ("include { min_level: -1 max_level: 0 }", True),
        ("include { stage: 'on' }", True),
        ("include { stage: ['on', 'off'] }", False),
        ("exclude { not_stage: 'off' }", False),
        ("exclude { not_stage: 'on' } exclude { max_level: -1 }", True),
    ],
)
def test_phase_stage_and_level(rules, is_kept, tmp_path):
    (tmp_path / "net").write_text("state { stage: 'on' }" + IMAGE + layer("ReLU", rest=rules))
    assert len(read_net(tmp_path / "net").layers) == is_kept


def test_a_training_net_says_where_to_end(tmp_path):
    with pytest.raises(UnsupportedModelError, match="--output-tensor scores") as caught:
        converted(tmp_path, TRAINING)
    assert [problem.operator for problem in caught.value.problems] == ["Accuracy", "SoftmaxWithLoss"]
    with pytest.raises(UsageError, match="--input-shape x="):
        converted(tmp_path, TRAINING, output_tensors=["scores"])
    report = converted(tmp_path, TRAINING, output_tensors=["scores"], input_shapes={"x": "batch,3"})
    assert "transform_param" in report.notes[0]
    assert_close(run_onnx(tmp_path / "net.onnx", x=seeded(2, 3))[0], np.tanh(seeded(2, 3)))


@pytest.mark.parametrize(
    "text",
    [
        "input: 'x' input_dim: [1, 2, 4, 4]",
        layer("Input", "", "x", "input_param { shape { dim: [1, 2, 4, 4] } }"),
        layer("MemoryData", "", "x label", "memory_data_param { batch_size: 1 channels: 2 height: 4 width: 4 }"),
    ],
)
def test_ways_to_declare_an_input(text, tmp_path):
    converted(tmp_path, text + layer("AbsVal"))
    assert_close(*run_onnx(tmp_path / "net.onnx", x=seeded(1, 2, 4, 4)), np.abs(seeded(1, 2, 4, 4)))


def test_layers_that_are_cut_off_need_not_be_known(tmp_path):
    layers = layer("AbsVal") + layer("Mystery", "y", "z", "mystery_param { a { b: C } }")
    assert_close(*answers(tmp_path, layers, {"x": seeded(3)}, output_tensors=["y"]), np.abs(seeded(3)))


def test_a_block_of_another_bvlc_layer_is_passed_over(tmp_path):
    layers = layer("AbsVal", rest="relu_param { negative_slope: 2 }")
    assert_close(*answers(tmp_path, layers, {"x": seeded(3)}), np.abs(seeded(3)))


def test_a_long_chain_in_place(tmp_path):
    layers = layer("Power", "x", "y") + layer("Power", "y", "y", "power_param { shift: 1 }") * 1500
    assert answers(tmp_path, layers, {"x": np.zeros(1, np.float32)}, optimize=False)[0] == 1500


def test_a_plugin_gets_weights_and_settings(tmp_path, monkeypatch):
    def gain(b, layer, x, *, times: float, offsets):
        (learned,) = layer.weights([b.dim(x, 0)])
        return b.Add(b.Mul(b.Mul(x, learned), times), offsets)

    monkeypatch.setitem(rule.rules, "Gain", gain)
    layers = layer("Gain", rest="gain_param { times: 2 offsets: [0, 1] }")
    (y,) = answers(tmp_path, layers, {"x": np.ones(2, np.float32)}, saved_layer("y", [3, 4]))
    assert y.tolist() == [6, 9]


def test_one_run_lists_every_problem(tmp_path):
    layers = layer("Swirl", "x", "a") + layer("ReLU", "a", "b") + layer("ReLU", "b", "c", "relu_param { bend: 1 }")
    with pytest.raises(UnsupportedModelError) as caught:
        converted(tmp_path, IMAGE + layers)
    assert [(problem.name, problem.operator) for problem in caught.value.problems] == [("a", "Swirl"), ("c", "ReLU")]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (layer("ReLU", rest="quantization_param { bits: 8 }"), "'quantization_param' is unknown"),
        (layer("ReLU", rest="relu_param { negative_slop: 1 }"), "did you mean 'negative_slope'"),
        (layer("ReLU", rest="relu_param { negative_slope: 'a' }"), "must be a number"),
        (layer("ReLU", rest="relu_param { negative_slope: [1, 2] }"), "takes one value"),
        (layer("ReLU", tops="y z"), "lists 2 tops, but produces 1"),
        (layer("ReLU", "x x"), "it has 2 bottoms"),
        (layer("Python", rest="python_param { module: 'os' }"), "no rule"),
        (layer("Dropout", rest="phase: TRAIN"), "random"),
        (layer("Tile"), "lacks the setting 'tiles'"),
        (layer("Softmax", rest="softmax_param { axis: 4 }"), "no axis 4"),
        (layer("Pooling", rest="pooling_param { pool: MEDIAN kernel_size: 2 }"), "one of MAX, AVE"),
        (layer("Pooling", rest="pooling_param { kernel_size: 2 stride: 0 }"), "'stride' must be at least 1"),
        (layer("Pooling", rest="pooling_param { kernel_h: 2 }"), "kernel_h and kernel_w"),
        (layer("Pooling", rest="pooling_param { kernel_size: 2 pad: 2 }"), "less than its kernel"),
        (layer("Pooling", rest="pooling_param { kernel_size: 6 stride: 2 }"), "too small"),
        (layer("Pooling", rest="pooling_param { pool: AVE kernel_size: 1 stride: 2 }"), "divides by 0"),
        (layer("Im2col", rest="convolution_param { kernel_size: 5 }"), "too small"),
        (layer("Convolution", rest="convolution_param { kernel_size: 1 num_output: 3 group: 2 }"), "2 groups"),
        (layer("Convolution", rest="convolution_param { kernel_size: [1, 1, 1] }"), "one value or 2, and has 3"),
        (layer("Slice", tops="a b c"), "cannot be cut evenly"),
        (layer("Crop", "x x", rest="crop_param { offset: 1 }"), "past the size"),
        (layer("Reshape", rest="reshape_param { shape { dim: [5, 6] } }"), "cannot be reshaped"),
        (layer("ShuffleChannel", rest="shuffle_channel_param { group: 3 }"), "cannot be reshaped"),
        (layer("Pooling", "x", "p", "pooling_param { global_pooling: true }") + layer("Eltwise", "x p"), "the same"),
    ],
)
def test_refused_layers(layers, message, tmp_path):
    with pytest.raises(UnsupportedModelError, match=message):
        converted(tmp_path, IMAGE + layers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (IMAGE + layer("ReLU", "xx"), "line 2.* reads 'xx'"),
        (IMAGE, "no layers"),
        (IMAGE + layer("ReLU") + "layers { type: RELU }", "mixes"),
        ("input: 'x' input_dim: 1 " + layer("ReLU"), "four 'input_dim'"),
        (IMAGE + "half_precision: true " + layer("ReLU"), "'half_precision' is unknown"),
        (IMAGE + layer("ReLU", rest="include {} exclude {}"), "line 2: it has both"),
        (IMAGE + "layer { name: 'a' }", "no type"),
    ],
)
def test_unreadable_nets(text, message, tmp_path):
    with pytest.raises(UnreadableModelError, match=message):
        converted(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("net: 'a.prototxt'\nbase_lr: 0.1", {}, "solver"),
        (IMAGE + layer("ReLU", name="relu"), {"output_tensors": ["relu"]}, "name its top, 'y'"),
        (IMAGE + layer("ReLU") + layer("TanH", tops="z"), {"input_tensors": ["z"], "output_tensors": ["y"]}, "'z'"),
    ],
)
def test_wrong_use(text, options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        converted(tmp_path, text, **options)
