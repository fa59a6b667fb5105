"""Which files a model may refer to, and text files however they were saved."""

import json

import numpy as np
import onnx
import pytest
from google.protobuf import json_format, text_format

from converter import convert
from converter.errors import UnreadableModelError
from converter.system.source import Source
from tests.support import run_onnx


def linked(root, folder, target):
    """A folder whose `variables/data` is a link to `target`."""
    (root / folder / "variables").mkdir(parents=True)
    (root / target).parent.mkdir(parents=True, exist_ok=True)
    (root / target).write_text("numbers")
    (root / folder / "variables/data").symlink_to(root / target)
    return root / folder


@pytest.mark.parametrize("folder", ["models--a--b/snapshots/c0ffee", "models--a--b/snapshots/c0ffee/inner"])
@pytest.mark.parametrize("target", ["models--a--b/blobs/1234", "blobs/12/1234"])
def test_files_in_the_cache_of_the_hub_link_into_its_stores(folder, target, tmp_path):
    model = linked(tmp_path, folder, target)
    source = Source(model)
    assert source.beside(model, "variables/data").read_text() == "numbers"
    assert list(source.files) == [model / "variables/data"]


@pytest.mark.parametrize(
    ("folder", "target", "location"),
    [
        ("project/snapshots/best", "secret", "variables/data"),
        ("project/snapshots/best", "project/blobs/1234", "variables/data"),
        ("models--a--b/snapshots/c0ffee", "token", "variables/data"),
        ("models--a--b/snapshots/c0ffee", "blobs/1234", "../../../blobs/1234"),
    ],
)
def test_other_files_near_a_folder_named_snapshots_are_outside(folder, target, location, tmp_path):
    model = linked(tmp_path, folder, target)
    with pytest.raises(UnreadableModelError, match="outside the model's folder"):
        Source(model).beside(model, location)


ONNX = '<\nir_version: 8,\nopset_import: ["": 17]\n>\ng (float[1, 2] x) => (float[1, 2] y) {\ny = Relu(x)\n}\n'
TEXTS = {
    "prototxt": 'input: "x"\ninput_shape { dim: 1 dim: 2 }\nlayer { name: "y" type: "ReLU" bottom: "x" top: "y" }\n',
    "pbtxt": """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
        attr { key: "shape" value { shape { dim { size: 1 } dim { size: 2 } } } } }
        node { name: "y" op: "Relu" input: "x" attr { key: "T" value { type: DT_FLOAT } } }\n""",
    "onnxtxt": ONNX,
    "textproto": text_format.MessageToString(onnx.parser.parse_model(ONNX)),
    "json": json.dumps(json_format.MessageToDict(onnx.parser.parse_model(ONNX)), indent=2, sort_keys=True),
}


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_text_from_any_editor(kind, encoding, newline, tmp_path):
    licence = "" if kind == "json" else "# A line of a long licence, © someone.\n" * 200
    (tmp_path / "model").write_text(f"\n{licence}{TEXTS[kind]}", encoding=encoding, newline=newline)
    convert(tmp_path / "model", tmp_path / "m.onnx", verify=False)
    assert run_onnx(tmp_path / "m.onnx", np.float32([[-1, 2]]))[0].tolist() == [[0, 2]]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_is_named(encoding, tmp_path):
    (tmp_path / "model").write_text("\ufeff" + TEXTS["prototxt"], encoding=encoding)
    with pytest.raises(UnreadableModelError, match="is UTF-16 or UTF-32 text"):
        convert(tmp_path / "model", tmp_path / "m.onnx")
