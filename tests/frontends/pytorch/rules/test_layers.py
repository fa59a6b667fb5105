"""Convolution, normalization, attention and recurrent layers."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from converter import convert
from converter.errors import UnsupportedModelError
from tests.frontends.pytorch.modules import Function, assert_same_answers, check, numbers
from tests.support import operators
from tests.versions import needs


def each(x, **layers):
    return [layer(x) for layer in layers.values()]


def test_convolutions_and_normalizations():
    torch.manual_seed(0)
    layers = {
        "same": nn.Conv2d(4, 2, (2, 3), padding="same", dilation=(3, 1), groups=2),
        "transposed": nn.ConvTranspose2d(4, 6, 3, 2, padding=1, output_padding=(1, 0), groups=2, dilation=2),
        "unbatched": nn.Conv3d(2, 1, 2, padding="valid"),
        "weighted": nn.utils.parametrizations.weight_norm(nn.Linear(6, 3), dim=None),
        "batch": nn.BatchNorm2d(4, affine=False),
        "own_statistics": nn.BatchNorm2d(4, track_running_stats=False),
        "instance": nn.InstanceNorm2d(4, affine=True),
        "group": nn.GroupNorm(2, 4, eps=0.1),
        "layer": nn.LayerNorm((5, 6), bias=False),
        "rms": nn.RMSNorm(6),
    }
    for tensor in nn.ModuleDict(layers).state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.5)
    check(each, (numbers(2, 4, 5, 6),), **layers)


@pytest.mark.parametrize("opset", [21, 23])
def test_attention(opset):
    def attend(q, k):
        attention = F.scaled_dot_product_attention
        allowed = torch.tensor([[True], [False], [True]]).expand(3, 5)
        lowest = torch.zeros(3, 5).masked_fill(~allowed, torch.finfo(torch.float32).min)
        deep = torch.stack([q, -q])
        return (
            attention(q, k, k, enable_gqa=True, is_causal=True), attention(q, k[:1, :1], k[:1, :1, :, :4], scale=-0.3),
            attention(q[0, 0], k[0, 0], k[0, 0], allowed), attention(q[:, 0], k[:, 0], k[:, 0], k[:, 0, None, :, 0]),
            attention(q[:, :2], k, k, lowest), attention(deep, deep, deep, deep[:, :1, :1, :, :3]),
        )  # fmt: skip

    check(attend, (numbers(2, 4, 3, 8), numbers(2, 2, 5, 8)), opset=opset)


@needs("onnxruntime", "1.32", "a sound Attention")
def test_a_transformer_layer_has_one_attention(tmp_path):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    convert(layer, tmp_path / "m.onnx", input_shapes={"src": "batch,3,8"}, opset=23)
    assert operators(tmp_path / "m.onnx").count("Attention") == 1


def test_recurrent_layers_keep_any_length_and_batch(tmp_path):
    torch.manual_seed(0)
    module = Function(
        each,
        lstm=nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        gru=nn.GRU(3, 4, bias=False),
        rnn=nn.RNN(3, 4, nonlinearity="relu"),
    )
    report = convert(module, tmp_path / "m.onnx", sample=(numbers(1, 1, 3),), input_shapes={"x_0": "batch,time,3"})
    assert report.checks == []
    assert {"LSTM", "GRU", "RNN"} <= set(operators(tmp_path / "m.onnx"))
    assert_same_answers(tmp_path / "m.onnx", module, (numbers(3, 7, 3),))


def test_recurrent_cells_and_a_projection():
    torch.manual_seed(0)
    layers = {"lstm": nn.LSTMCell(3, 4), "gru": nn.GRUCell(3, 4), "projected": nn.LSTM(3, 4, proj_size=2)}
    check(each, (numbers(2, 3),), **layers)


def test_a_tied_embedding_is_stored_once(tmp_path):
    embedding, head = nn.Embedding(64, 32), nn.Linear(32, 64, bias=False)
    head.weight = embedding.weight
    convert(nn.Sequential(embedding, head), tmp_path / "m.onnx", sample=(torch.tensor([[1, 5, 9]]),))
    assert (tmp_path / "m.onnx.data").stat().st_size == embedding.weight.nbytes


def test_dropout_that_stays_on_is_refused(tmp_path):
    with pytest.raises(UnsupportedModelError, match="at random"):
        convert(Function(F.dropout), tmp_path / "m.onnx", sample=(numbers(4),))


def test_max_pool1d_and_output_padding_of_a_whole_stride_take_any_length():
    layers = {"pool": nn.MaxPool1d(3, 2), "transposed": nn.ConvTranspose1d(2, 3, 2, 2, output_padding=3, dilation=4)}
    check(each, (numbers(1, 2, 9),), (numbers(1, 2, 14),), shapes=["1,2,length"], **layers)


def test_attention_broadcasts_dynamic_batches():
    runs = [(numbers(rows, 4, 2), numbers(3, 5, 2)) for rows in (3, 1)]
    check(lambda q, k: nn.functional.scaled_dot_product_attention(q, k, k), *runs, shapes=["rows,4,2", "batch,5,2"])


def test_pixel_shuffle_of_integers():
    check(lambda x: F.pixel_shuffle((x * 9).long(), 2), (numbers(2, 8, 2, 3),))
