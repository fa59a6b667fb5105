import json

import numpy as np
import pytest
from PIL import Image

from converter import UnreadableModelError, UsageError
from converter.report import TensorInfo
from converter.runtimes.images import Preprocessing, load_images
from converter.runtimes.labels import read_labels, top_classes
from tests.models import saved
from tests.support import command, command_json

PIXELS = np.uint8([[[10, 20, 30], [40, 50, 60]]])
LABELS = ["tench, Tinca tinca", "2 fish", "café"]


def loaded(tmp_path, image, shape, dtype="float32", save=None, **steps):
    image.save(tmp_path / "image.png", **(save or {}))
    return load_images([tmp_path / "image.png"], TensorInfo("x", dtype, shape), Preprocessing(**steps))


def test_channels_are_reversed_then_scaled_then_normalised(tmp_path):
    steps = {"scale": 2, "offset": 1, "reverse_channels": True, "mean": (1, 11, 21), "std": (1, 2, 4)}
    got = loaded(tmp_path, Image.fromarray(PIXELS), ["n", 3, "h", "w"], "float16", **steps)
    assert (got.dtype, got.tolist()) == (np.float16, [[[[60, 120]], [[15, 45]], [[0, 15]]]])


@pytest.mark.parametrize(
    ("image", "want"),
    [
        (Image.fromarray(PIXELS).convert("RGBA"), PIXELS),
        (Image.fromarray(PIXELS).quantize(2), PIXELS),
        (Image.fromarray(PIXELS[..., 0]), PIXELS[..., :1].repeat(3, -1)),
        (Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257), PIXELS[..., :1].repeat(3, -1)),
    ],
    ids=["rgba", "palette", "grey", "16-bit"],
)
def test_every_mode_is_ordinary(tmp_path, image, want):
    assert loaded(tmp_path, image, [1, None, None, 3], "uint8").tolist() == [want.tolist()]


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    got = loaded(tmp_path, Image.fromarray(PIXELS), [1, "h", "w", 3], save={"exif": exif})
    assert got[0].tolist() == np.rot90(PIXELS, -1).tolist()


def test_resizing_squeezes_or_crops(tmp_path):
    image = Image.fromarray(np.uint8([[0, 0, 100, 200, 0, 0]] * 2))
    assert loaded(tmp_path, image, [1, 1, 2, 2], center_crop=True)[0, 0].tolist() == [[100, 200]] * 2
    assert loaded(tmp_path, image, [1, 1, 2, 2]).max() < 100


@pytest.mark.parametrize(
    ("shape", "dtype", "steps", "message"),
    [
        ([1, 10], "float32", {}, "not the shape of an image"),
        ([2, 3, 4, 4], "float32", {}, "takes 2 images"),
        ([1, 3, 4, 4], "float32", {"mean": (1, 2)}, "--mean does not fit"),
        ([1, 3, 4, 4], "uint8", {"offset": -128}, "do not fit uint8"),
    ],
)
def test_an_image_that_cannot_fit_is_refused(tmp_path, shape, dtype, steps, message):
    with pytest.raises(UsageError, match=message):
        loaded(tmp_path, Image.fromarray(PIXELS), shape, dtype, **steps)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LABELS),
        "\ufeff" + "\r\n\r\n".join(LABELS) + "\r\n",
        "2,café,\n0,tench, Tinca tinca\n1, 2 fish\n",
        'index,label\n0,"tench, Tinca tinca"\n1,2 fish\n2,café\n',
        "\n".join(f"n0144076{index} {label}" for index, label in enumerate(LABELS)),
        json.dumps(LABELS),
        json.dumps({index: ["n01", label] for index, label in reversed(list(enumerate(LABELS)))}),
        json.dumps({"id2label": dict(enumerate(LABELS)), "hidden_size": 8}),
    ],
)
def test_label_files(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels.txt") == LABELS


def test_bad_label_files(tmp_path):
    (tmp_path / "labels.txt").write_bytes("café".encode("latin-1"))
    with pytest.raises(UnreadableModelError, match=r"labels.txt[\s\S]*save it as UTF-8"):
        read_labels(tmp_path / "labels.txt")
    (tmp_path / "labels.txt").write_text("1,a\n2,b\n")
    with pytest.raises(UsageError, match="index 0"):
        read_labels(tmp_path / "labels.txt")
    with pytest.raises(UsageError, match="3 labels, and the output has 4"):
        top_classes(np.zeros((2, 4)), 5, LABELS, False)


def test_ranking_is_a_true_sort_of_each_row():
    ranked = top_classes(np.float32([[-3, -1, np.nan, -2], [1, 2, 3, 3]]), 3, None, False)
    assert [[entry["index"] for entry in row] for row in ranked] == [[1, 3, 0], [2, 3, 1]]


def test_the_command_takes_images_to_labels(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21]>
    colour (float[n, 3, 4, 4] x) => (float[n, 3] y) { a = GlobalAveragePool(x)  y = Flatten(a) }"""
    saved(tmp_path / "m.onnx", text, {})
    for name in ("blue", "red"):
        Image.new("RGB", (9, 7), name).save(tmp_path / f"{name}.png")
    (tmp_path / "labels.txt").write_text("red\ngreen\n[b]blue\x1b[2J\n")
    flags = "run", "m.onnx", "--input", "blue.png", "--input", "x=red.png", "--scale", 1 / 255, "--labels", "labels.txt"
    report = command_json(*flags, "--top", 1, "--softmax", "--repeat", 2, cwd=tmp_path)
    assert report["outputs"] == {"y": {"type": "float32", "shape": [2, 3]}}
    assert report["top"][1] == [{"index": 0, "label": "red", "score": pytest.approx(np.e / (np.e + 2))}]
    assert (report["parts"], report["latency"]["runs"]) == ([{"runtime": "onnxruntime", "nodes": 2}], 2)
    assert "[b]blue\\x1b[2J" in command(*flags, cwd=tmp_path).stdout
