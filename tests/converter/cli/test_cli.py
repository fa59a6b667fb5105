import contextlib
import json
import os
import subprocess
import sys

import onnx
import pytest

from converter.options import OPTIONS
from tests.models import CONVNET, CONVNET_WEIGHTS, contents, saved, seeded
from tests.support import CONVERT, ROOT, command, command_json, posix_only


def test_help_shows_flags_and_commands_and_imports_nothing_heavy():
    done = command("--help", env={"PYTHONPROFILEIMPORTTIME": "1", "COLUMNS": "200"})
    assert all(word in done.stdout for word in ("--input-shape", "--no-verify", "inspect", "batch", "weights"))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "onnx", "onnxruntime", "torch", "tensorflow", "pydantic"}


def test_help_fits_one_screen_and_the_whole_help_explains_each_option():
    lines = command(status=2).stdout.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    whole = command("--help-all", env={"COLUMNS": "400"}).stdout
    assert all(option.help in whole for option in OPTIONS.values())


def test_a_conversion_has_a_summary_and_takes_any_path(tmp_path):
    saved(tmp_path / "mein Modell ü.onnx")
    flags = "--from", "ONNX", "--input-shape", "[1, 3, 8, 8]", "-o", "aus gabe/ü.onnx"
    done = command("mein Modell ü.onnx", *flags, cwd=tmp_path)
    titles = [line.split(" ")[0] for line in done.stdout.splitlines()]
    assert titles == ["wrote", "", "inputs", "outputs", "graph", "verified", "time"]
    assert "x: float32[1, 3, 8, 8]" in done.stdout


def test_json_is_alone_on_standard_output(tmp_path):
    (tmp_path / "loud.py").write_text("import os\nprint('from Python')\nos.write(1, b'from C')")
    done = command(saved(tmp_path / "m.onnx"), "-o", "out.onnx", "--plugin", "loud.py", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["files"] == ["out.onnx", "out.onnx.data"]
    assert "from Python" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["m.onnx", "--opsett", "3"], 2, "No such option"),
        (["m.onnx", "--arg", "mode=fast"], 2, "double quotes"),
        (["gone.onnx"], 3, "does not exist"),
        (["m.onnx", "-o", "m.onnx"], 2, "overwrite"),
    ],
)
def test_a_failure_has_its_status_and_a_report(tmp_path, arguments, status, message):
    saved(tmp_path / "m.onnx")
    report = command_json(*arguments, cwd=tmp_path, status=status)
    assert (report["status"], message in report["error"], len(report["problems"])) == ("failed", True, 1)
    assert list(contents(tmp_path)) == ["m.onnx"]


def test_a_bug_exits_with_1_and_debug_shows_its_traceback(tmp_path):
    (tmp_path / "bug.py").write_text("import converter.passes\nconverter.passes.PASSES = [lambda graph: 1 / 0]")
    arguments = saved(tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", "--plugin", tmp_path / "bug.py"
    assert "--debug" in command(*arguments, status=1).stderr
    assert "Traceback" in subprocess.run([CONVERT, *arguments, "--debug"], capture_output=True, text=True).stderr


def on_a_terminal(*arguments, cwd):
    reader, terminal = os.openpty()
    line, env = [sys.executable, CONVERT, *arguments], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(line, cwd=cwd, stdout=terminal, stderr=terminal, env=env):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(reader, 4096):
                shown += chunk
    os.close(reader)
    return shown


@posix_only
@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("m.onnx -o out.onnx --quantize dynamic --no-verify", b"quantizing"),
        ("inspect m.onnx", b"reading"),
        ("verify m.onnx m.onnx", b"verifying"),
        ("weights externalize m.onnx", b"writing"),
    ],
)
def test_a_terminal_shows_each_long_step(tmp_path, line, step):
    saved(tmp_path / "m.onnx")
    shown = on_a_terminal(*line.split(), cwd=tmp_path)
    assert step in shown
    assert b"error:" not in shown


@posix_only
def test_a_terminal_gets_a_progress_bar_and_no_control_characters_from_names(tmp_path):
    model = seeded(CONVNET, CONVNET_WEIGHTS)
    model.graph.output[0].name = model.graph.node[-1].output[0] = "[red]y\x1b]0;title\x07"
    onnx.save(model, tmp_path / "m.onnx")
    shown = on_a_terminal("m.onnx", "-o", "out.onnx", cwd=tmp_path)
    assert b"writing" in shown
    assert rb"[red]y\x1b]0;title\x07" in shown


def test_inspect_lists_what_cannot_be_converted_and_operators_what_can(tmp_path):
    fixtures = ROOT / "tests" / "frontends" / "caffe" / "fixtures"
    (tmp_path / "net.prototxt").write_text((fixtures / "layers.prototxt").read_text().replace('"Softmax"', '"Riddle"'))
    found = command_json("inspect", tmp_path / "net.prototxt", "--weights", fixtures / "layers.caffemodel")
    assert [problem["operator"] for problem in found["problems"]] == ["Riddle"]
    assert (found["inputs"][0]["name"], found["operators"]["Convolution"]) == ("data", 2)
    listed = command_json("operators", "--from", "Caffe")["operators"]
    assert (list(listed), "Convolution" in listed["caffe"], "Riddle" in listed["caffe"]) == (["caffe"], True, False)
