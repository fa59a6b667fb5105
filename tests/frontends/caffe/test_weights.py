"""Finding the weights file, reading it, and matching it to the net."""

import random

import h5py
import numpy as np
import onnx
import pytest

from converter import convert
from converter.errors import ConversionError, UnreadableModelError, UnsupportedModelError, UsageError
from converter.ir.weights import FileWeight
from converter.options import SourceOptions
from converter.system.source import Source
from converter_frontends.caffe import frontend
from converter_frontends.caffe.caffemodel import read_blobs, skipped_layers
from converter_frontends.caffe.files import format_of
from tests.frontends.caffe.nets import FIXTURES, answers, blob, converted, declared, field, layer, saved_layer

ONES = {"x": np.ones((1, 2), np.float32)}
NET = declared(x=[1, 2]) + layer("Scale")
FLOATS = np.array([3, 4], np.float32).tobytes()


@pytest.mark.parametrize(
    "weights",
    [
        saved_layer("y", field(7, b"\x08\x02") + b"\x2d" + FLOATS[:4] + b"\x2d" + FLOATS[4:]),
        saved_layer("y", b"\x08\x01\x10\x01\x18\x01\x20\x02" + field(5, FLOATS) + field(6, bytes(8))),
        saved_layer("y", [1, 2]) + saved_layer("other", [5]) + saved_layer("y", [3, 4]),
    ],
    ids=["not packed", "four axes and gradients", "the last of a name"],
)
def test_forms_of_a_blob(weights, tmp_path):
    assert answers(tmp_path, layer("Scale"), ONES, weights)[0].tolist() == [[3, 4]]


def test_a_blob_in_the_prototxt(tmp_path):
    layers = layer("Scale", rest="blobs { shape { dim: 2 } data: [3, 4] }")
    assert answers(tmp_path, layers, ONES)[0].tolist() == [[3, 4]]


@pytest.mark.parametrize("saved_as", ["a", "y"])
def test_shared_blobs_come_from_either_layer(saved_as, tmp_path):
    layers = layer("Scale", "x", "a", "param { name: 'w' }") + layer("Scale", "a", "y", "param { name: 'w' }")
    assert answers(tmp_path, layers, ONES, saved_layer(saved_as, [3, 4]))[0].tolist() == [[9, 16]]


def test_a_count_of_zero_clears_the_statistics(tmp_path):
    layers = layer("BatchNorm", rest="batch_norm_param { eps: 0.25 }")
    assert answers(tmp_path, layers, ONES, saved_layer("y", [5, 6], [7, 8], [0]))[0].tolist() == [[2, 2]]


@pytest.mark.parametrize("name", ["layers.caffemodel", "legacy_v0.caffemodel", "weights_hdf5.caffemodel.h5"])
def test_numbers_stay_in_their_file(name):
    kinds = {type(each.numbers) for blobs in read_blobs(FIXTURES / name).values() for each in blobs.values()}
    assert kinds == {FileWeight}


@pytest.mark.parametrize(
    ("text", "weights", "message"),
    [
        (NET, saved_layer("y2", [3, 4]), "no weights for this layer(.|\n)*'y2'"),
        (NET, saved_layer("y", [[3], [4]]), r"must have the shape \[2\], and has \[2, 1\]"),
        (NET, saved_layer("y", [3, 4], [5, 6]), "takes 1, and the weights have 2"),
        (NET + layer("BatchNorm", "y", "z"), saved_layer("y", [3, 4]) + saved_layer("z", [1, 1]), "takes 3"),
        (NET, saved_layer("y", blob([3, 4]) + field(5, FLOATS)), "holds 4 numbers"),
        (NET + layer("Scale", "y", "z", name="y"), saved_layer("y", [3, 4]), "the same name"),
    ],
)
def test_weights_that_do_not_fit(text, weights, message, tmp_path):
    with pytest.raises(UnsupportedModelError, match=message):
        converted(tmp_path, text, weights)


def test_dense_weights_fix_the_number_of_features(tmp_path):
    text = declared(x=[1, 2]) + layer("InnerProduct", rest="inner_product_param { num_output: 1 }")
    with pytest.raises(UnsupportedModelError, match="dynamic"):
        converted(tmp_path, text, saved_layer("y", [[3, 4]], [0]), input_shapes={"x": "1,features"})


def test_a_file_cut_short(tmp_path):
    with pytest.raises(UnreadableModelError, match="cut short"):
        converted(tmp_path, NET, saved_layer("y", [3, 4])[:-1])


def test_compressed_hdf5_with_a_slash_in_a_name(tmp_path):
    with h5py.File(tmp_path / "net.caffemodel.h5", "w") as file:
        file.create_dataset("data/block/y/0", data=np.array([3, 4], ">f8"), compression="gzip")
    assert answers(tmp_path, layer("Scale", name="block/y"), ONES)[0].tolist() == [[3, 4]]


def test_hdf5_never_reads_another_file(tmp_path):
    (tmp_path / "numbers").write_bytes(FLOATS)
    with h5py.File(tmp_path / "net.caffemodel.h5", "w") as file:
        file.create_dataset("data/y/0", (2,), "f4", external=[(tmp_path / "numbers", 0, 8)])
    with pytest.raises(UnreadableModelError, match="in another file"):
        converted(tmp_path, NET)


def test_a_partner_is_found_only_where_there_is_no_doubt(tmp_path):
    def files_read(name):
        source = Source(tmp_path / name)
        frontend.load(source, SourceOptions())
        return sorted(path.name for path in source.files)

    (tmp_path / "deploy.prototxt").write_text(NET)
    (tmp_path / "solver.prototxt").write_text("net: 'deploy.prototxt'\nbase_lr: 0.1")
    with pytest.raises(UsageError, match="--weights"):
        files_read("deploy.prototxt")
    (tmp_path / "a.caffemodel").write_bytes(saved_layer("y", [3, 4]))
    assert files_read("deploy.prototxt") == files_read("a.caffemodel") == ["a.caffemodel", "deploy.prototxt"]
    (tmp_path / "b.caffemodel").write_bytes(saved_layer("y", [3, 4]))
    (tmp_path / "b.prototxt").write_text(NET)
    assert files_read("b.prototxt") == files_read("b.caffemodel") == ["b.caffemodel", "b.prototxt"]
    for name in ("deploy.prototxt", "a.caffemodel"):
        with pytest.raises(UsageError, match="could be any of"):
            files_read(name)


def test_files_are_known_by_content(tmp_path):
    formats = {".prototxt": "prototxt", ".caffemodel": "caffemodel", ".h5": "hdf5"}
    for path in FIXTURES.glob("*.*"):
        (tmp_path / "file").write_bytes(path.read_bytes())
        assert format_of(tmp_path / "file") == formats.get(path.suffix), path.name


@pytest.mark.parametrize(
    "content",
    [
        onnx.helper.make_model(onnx.helper.make_graph([], "layer {", [], [])).SerializeToString(),
        field(1, field(1, b"x") + field(2, b"Placeholder")) + field(2, field(1, field(1, b"function"))),
        b'node { name: "layer {" op: "Placeholder" }',
        b'{"name": "model", "layers": [{}]}',
    ],
    ids=["ONNX", "GraphDef", "GraphDef as text", "JSON"],
)
def test_other_files_are_left_alone(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    assert format_of(tmp_path / "file") is None


@pytest.mark.parametrize("name", ["layers", "legacy_v0", "legacy_v1", "shapes", "fork_ssd_detections"])
@pytest.mark.parametrize("damaged", ["prototxt", "caffemodel"])
def test_damage_gives_a_model_or_a_refusal(name, damaged, tmp_path):
    chance, statuses = random.Random(0), set()
    originals = {suffix: (FIXTURES / f"{name}.{suffix}").read_bytes() for suffix in ("prototxt", "caffemodel")}
    for _ in range(25):
        data = bytearray(originals[damaged])
        at = chance.randrange(len(data))
        data[at : at + chance.choice([0, 1, 1, 20])] = chance.choice([b"", b"0", b"-1", b"99", b"}", b"\xff"])
        for suffix, content in (originals | {damaged: data}).items():
            (tmp_path / f"net.{suffix}").write_bytes(content)
        try:
            convert(tmp_path / "net.prototxt", tmp_path / "m.onnx", from_="caffe", verify=False)
        except ConversionError as error:
            statuses.add(error.exit_status)
    assert statuses and statuses <= {2, 3, 4}


def wired(name, bottom, top, *blobs):
    parts = [field(1, name.encode()), field(3, bottom.encode()), field(4, top.encode())]
    return field(100, b"".join(parts + [field(7, blob(each)) for each in blobs]))


TRAINED = wired("norm", "x", "x", [5, 6]) + wired("y", "x", "y", [3, 4]) + wired("auxiliary", "y", "z", [7, 8])


def test_only_saved_layers_between_those_of_the_net_count_as_skipped(tmp_path):
    (path := tmp_path / "net.caffemodel").write_bytes(TRAINED)
    assert skipped_layers(path, ["y"], ["x"]) == ["norm"]
    assert skipped_layers(path, ["norm", "y"], ["x"]) == skipped_layers(path, ["auxiliary"], ["y"]) == []


def test_a_net_that_skips_a_trained_layer_is_refused_until_it_is_ignored(tmp_path):
    with pytest.raises(UsageError, match=r"no place for \(1\): 'norm'"):
        converted(tmp_path, NET, TRAINED)
    assert answers(tmp_path, layer("Scale"), ONES, TRAINED, ignore_weights="norm")[0].tolist() == [[3, 4]]


def test_the_hidden_files_of_macos_are_not_weights(tmp_path):
    (tmp_path / "trained.caffemodel").write_bytes(saved_layer("y", [3, 4]))
    (tmp_path / "._trained.caffemodel").write_bytes(b"\0\5\x16\7")
    assert answers(tmp_path, layer("Scale"), ONES)[0].tolist() == [[3, 4]]


def test_too_many_layers_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr("converter.system.limits.NODES", 3)
    with pytest.raises(UnreadableModelError, match="number of layers"):
        converted(tmp_path, NET + layer("TanH") * 3 + "not text format")
