"""Each failure is blamed on the right party: the input, a plugin, or our own code."""

import gzip
import shutil
import subprocess
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from converter import Builder, ConversionError, Refusal, Session, convert, inspect, rules_for, weights
from converter.frontend import plugins
from converter.runtimes.delegate import DELEGATES
from tests.models import images, saved
from tests.support import CONVERT, command

NET = 'input: "x"\ninput_shape { dim: 1 dim: 4 }\nlayer { name: "g" type: "TanH" bottom: "x" top: "y" }\n'
RULE = "from converter import *\n@rules_for('caffe')('TanH')\ndef tanh(b, layer, x):\n    {}\n"
DELEGATE = """from converter import Delegate
class Broken(Delegate, name="broken"):
    def __init__(self): {}
    def why_unsupported(self, node): {}
    def compile(self, model): return lambda inputs: {}
    def close(self): {}
"""


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.prototxt").write_text(NET)


def failure(call, *arguments, **options):
    with pytest.raises(ConversionError) as caught:
        call(*arguments, **options)
    return caught.value.exit_status, str(caught.value)


@pytest.mark.parametrize(
    ("code", "status", "message"),
    [
        (RULE.format("return b.relu(x)"), 1, "the plugin mine.py raised AttributeError at mine.py:4: relu"),
        (RULE.format("return {}['key']"), 1, "raised KeyError at mine.py:4"),
        (RULE.format("open('gone.npy')"), 1, "raised FileNotFoundError at mine.py:4"),
        (RULE.format("raise SystemExit(0)"), 1, "raised SystemExit at mine.py:4"),
        (RULE.format("raise Refusal('too steep')"), 4, "TanH at 'g': too steep"),
        ("\nimport sys\nsys.exit(0)", 2, "the plugin mine.py raised SystemExit at mine.py:3"),
        ("\ndef (", 2, "raised SyntaxError at mine.py:2"),
    ],
)
def test_a_plugins_exception_names_it_and_its_line(code, status, message):
    Path("mine.py").write_text(code)
    found, text = failure(convert, "net.prototxt", plugins="mine.py")
    assert (found, message in text) == (status, True), text


def test_an_installed_plugins_exception_names_it_and_its_line(monkeypatch):
    Path("acme_rules.py").write_text("\n1 / 0")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(plugins, "installed", lambda group: [EntryPoint("acme", "acme_rules", group)])
    status, text = failure(plugins.load_installed.__wrapped__)
    assert (status, "'acme' raised ZeroDivisionError" in text, "acme_rules.py:2" in text) == (6, True, True)


@pytest.mark.parametrize("line", [3, 4, 5, 6])
def test_a_delegates_exception_names_its_plugin_and_line(monkeypatch, line):
    def run():
        with Session(saved("m.onnx"), plugins="mine.py", delegate="broken") as session:
            if line != 6:
                session.run(images())

    monkeypatch.setitem(DELEGATES, "broken", None)
    Path("mine.py").write_text(DELEGATE.format(*("1 / 0" if at == line else "None" for at in range(3, 7))))
    status, text = failure(run)
    assert (status, f"raised ZeroDivisionError at mine.py:{line}" in text) == (1, True)


@pytest.mark.parametrize("call", [convert, inspect, Session, weights.list_weights])
def test_a_bug_of_ours_is_a_conversion_error_that_says_so(monkeypatch, call):
    monkeypatch.setattr("converter.formats.onnx_reader._Reader", None)
    with pytest.raises(ConversionError, match="a bug in convert: TypeError") as caught:
        call(saved("m.onnx"))
    assert (caught.value.exit_status, type(caught.value.__cause__)) == (1, TypeError)


@pytest.mark.parametrize("bug", [lambda *_: {}["key"], lambda *_: [][0], lambda *_: 1 // 0])
def test_a_bug_in_a_reader_is_not_blamed_on_the_file(monkeypatch, bug):
    monkeypatch.setattr("converter.formats.onnx_reader._Reader", bug)
    status, text = failure(convert, saved("m.onnx"))
    assert (status, text.startswith("a bug in convert")) == (1, True)


def test_an_array_with_a_damaged_header_is_wrong_use():
    np.save("x.npy", images())
    Path("x.npy").write_bytes(Path("x.npy").read_bytes().replace(b"}", b"("))
    assert "x.npy cannot be read" in command("run", saved("m.onnx"), "--input", "x.npy", status=2).stderr


def test_a_rule_that_crashes_is_a_bug_unless_the_model_is_a_file(monkeypatch):
    import torch

    for table, operator in (("caffe", "TanH"), ("pytorch", "aten.tanh")):
        monkeypatch.setitem(rules_for(table).rules, operator, lambda *_: [][0])
    status, text = failure(convert, "net.prototxt")
    assert (status, "either this node is invalid, or the rule has a bug" in text) == (4, True)
    status, text = failure(convert, torch.nn.Tanh(), sample=(torch.ones(2),))
    assert (status, text.startswith("a bug in convert"), "IndexError" in text) == (1, True, True)


@pytest.mark.parametrize("data", [None, [1, None], {"a": 1}, object(), "text"])
def test_a_constant_that_is_no_number_is_refused(data):
    with pytest.raises(Refusal, match="needs a tensor or a number"):
        Builder().const(data, ir.DataType.FLOAT)


def test_an_input_past_the_limit_of_rank_is_refused():
    shape = ",".join("1" * 70)
    saved(
        "m.onnx",
        f'<ir_version: 10, opset_import: ["" : 21]> g (float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}',
        {},
    )
    status, text = failure(convert, "m.onnx", "out.onnx")
    assert (status, "the rank of 'x' is 70" in text) == (3, True)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar", "gzip"])
@pytest.mark.parametrize("framework", [None, "tensorflow"])
def test_an_archive_of_a_model_is_called_one(kind, framework):
    Path("net/variables").mkdir(parents=True)
    saved("net/saved_model.pb")
    Path("net.gz").write_bytes(gzip.compress(Path("net/saved_model.pb").read_bytes()))
    archive = "net.gz" if kind == "gzip" else shutil.make_archive("net", kind, ".", "net")
    status, text = failure(convert, archive, from_=framework)
    assert (status, "is an archive" in text, "unpack it" in text) == (3, True, True)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["inspect", "m.onnx", "--graph"], 0),
        (["weights", "list", "m.onnx"], 0),
        (["inspect", "net.prototxt"], 0),
        (["net.prototxt"], 4),
        (["m.onnx", "--input-shape", "other=1", "-o", "out.onnx"], 2),
    ],
)
def test_a_name_stays_text_on_one_line(arguments, status):
    name, make = "[red]a\x1b[2J\n::error::forged", onnx.helper
    x, y = (make.make_tensor_value_info(each, onnx.TensorProto.FLOAT, [1]) for each in (name, "y"))
    weight = onnx.numpy_helper.from_array(np.ones(1, np.float32), name + "w")
    graph = make.make_graph([make.make_node("Add", [name, weight.name], ["y"], name)], "g", [x], [y], [weight])
    onnx.save(make.make_model(graph, ir_version=10, opset_imports=[make.make_opsetid("", 21)]), "m.onnx")
    Path("net.prototxt").write_text(NET.replace("TanH", "Odd").replace('"g"', r'"[red]a\033[2J\n::error::forged"'))
    done = command(*arguments, status=status)
    shown = done.stdout + done.stderr
    assert r"[red]a\x1b[2J\n::error::forged" in shown
    assert "\x1b" not in shown and "\n::error" not in shown


def test_a_name_in_a_message_cannot_start_a_line():
    assert str(ConversionError("no 'a\n  ::error::b\nc'", "d\ne")) == "no 'a\\n  ::error::b\\nc'\n  try: d\\ne"


@pytest.mark.parametrize("flags", [[], ["net.prototxt", "--weights"], ["net.prototxt", "--plugin"]])
def test_no_error_shows_the_secret_of_a_url(flags):
    url = "https://me:hunter2@models.invalid/m.onnx?token=hunter2"
    done = subprocess.run([CONVERT, *flags, url, "--json", "--debug"], capture_output=True, text=True)
    assert done.returncode in (2, 3) and "models.invalid/m.onnx" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("marker", "offset", "byte"),
    [(b"}", 0, b"("), (b"{", 0, b")"), (b"PK\1\2", 6, b"\xff"), (b"PK\1\2", 8, b"\1"), (b"PK\1\2", 10, b"\x63")],
    ids=["open header", "unmatched bracket", "zip version", "encrypted", "compression method"],
)
def test_a_damaged_sample_is_wrong_use(marker, offset, byte):
    np.savez("x.npz", x=np.zeros(4096))  # large, so that the header is parsed before the checksum is reached
    data = Path("x.npz").read_bytes()
    at = data.index(marker, data.index(b"NUMPY")) + offset
    Path("x.npz").write_bytes(data[:at] + byte + data[at + 1 :])
    status, text = failure(convert, saved("m.onnx"), "out.onnx", sample="x.npz")
    assert (status, "cannot be read as an .npz file" in text) == (2, True)
