"""Inputs on which Caffe stops or goes on from its last run, and the converted model must not just answer."""

import numpy as np
import pytest

from tests.frontends.caffe.nets import answers, converted, declared, layer, saved_layer, seeded
from tests.support import assert_close, run_onnx

LSTM = layer("LSTM", "x markers", "y", "recurrent_param { num_output: 2 }")
WEIGHTS = saved_layer("y", seeded(8, 3), seeded(8), seeded(8, 2))


def test_a_sequence_that_continues_from_the_last_run_stops_the_model(tmp_path):
    x, markers = seeded(4, 1, 3), np.float32([[0], [1], [0], [1]])
    answers(tmp_path, LSTM, {"x": x, "markers": markers}, WEIGHTS)
    with pytest.raises(Exception, match="check: markers of 0 at the first step of 'y'"):
        run_onnx(tmp_path / "net.onnx", x, np.ones_like(markers))


def test_markers_that_never_clear_the_state_make_it_an_input(tmp_path):
    x, markers = seeded(4, 1, 3), np.float32([[0], [1], [1], [1]])
    (whole,) = answers(tmp_path, LSTM, {"x": x, "markers": markers}, WEIGHTS)
    ones = layer("DummyData", "", "markers", "dummy_data_param { shape { dim: [2, 1] } data_filler { value: 1 } }")
    report = converted(tmp_path, declared(x=(2, 1, 3)) + ones + LSTM, WEIGHTS)
    assert [port.name for port in report.inputs] == ["x", "y_h", "y_c"]
    states = [np.zeros((1, 2), np.float32)] * 2
    for start in (0, 2):
        part, *states = run_onnx(tmp_path / "net.onnx", x[start : start + 2], *states)
        assert_close(part, whole[start : start + 2])


@pytest.mark.parametrize(
    ("kind", "fitting", "wrong"),
    [("Eltwise", [1, 1], [1]), ("BatchReindex", [1, 0], [1, -1]), ("Crop", [0], [0, 0, 0])],
)
def test_a_bottom_that_caffe_rejects_stops_the_model(kind, fitting, wrong, tmp_path):
    text = declared(x=[2], z=[2]) + layer(kind, "x z", rest="crop_param { axis: 0 }" * (kind == "Crop"))
    converted(tmp_path, text, input_shapes={"x": "n", "z": "m"})
    assert len(run_onnx(tmp_path / "net.onnx", seeded(2), np.float32(fitting))[0]) == len(fitting)
    with pytest.raises(Exception, match="check: "):
        run_onnx(tmp_path / "net.onnx", seeded(2), np.float32(wrong))
