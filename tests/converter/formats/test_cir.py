import io
import random
from pathlib import Path

import numpy as np
import pytest

from converter import UnreadableModelError, convert
from converter.formats.cir import read_cir, write_cir
from tests.models import contents, saved
from tests.support import command, run_onnx

LOOP = """
<ir_version: 10, opset_import: ["" : 21]>
growing (float[?, 32] x, int64 steps) => (float[?, 32] y) {
    y = Loop(steps, go, x) <body = step (int64 i, bool on, float[?, 32] rows) => (bool again, float[?, 32] more) {
        again = Identity(on)
        next = MatMul(rows, w)
        more = Concat<axis = 0>(rows, next)
    }>
}"""


@pytest.fixture
def stored(tmp_path):
    convert(saved(tmp_path / "m.onnx"), tmp_path / "m.cir", to="ir", verify=False)
    return tmp_path / "m.cir"


def test_going_through_a_cir_file_gives_the_same_bytes_under_any_hash_seed(tmp_path):
    saved(tmp_path / "m.onnx", LOOP, {"w": (32, 32), "go": np.array(True)})
    convert(tmp_path / "m.onnx", tmp_path / "direct" / "m.onnx", opset=17, verify=False)
    convert(tmp_path / "m.onnx", tmp_path / "first.cir", to="ir", verify=False)
    command("m.onnx", "--to", "ir", "-o", "second.cir", cwd=tmp_path, env={"PYTHONHASHSEED": "1"})
    command("second.cir", "--opset", 17, "-o", "stored/m.onnx", cwd=tmp_path, env={"PYTHONHASHSEED": "2"})
    assert (tmp_path / "first.cir").read_bytes() == (tmp_path / "second.cir").read_bytes()
    assert contents(tmp_path / "direct") == contents(tmp_path / "stored")


def test_format_version_1_always_opens(tmp_path):
    """Never regenerate this fixture: it stands for the files that users have stored."""
    fixture = Path(__file__).with_name("version1.cir")
    program = read_cir(fixture)
    assert (program.framework, program.constraints) == ("tensorflow", ["batch <= 64"])
    assert program.side_files == {"config.json": b"{}"}
    convert(fixture, tmp_path / "m.onnx")
    (y,) = run_onnx(tmp_path / "m.onnx", np.ones((1, 16), np.float32))
    assert y.tolist() == [np.arange(256).reshape(16, 16).sum(0).tolist()]


def test_a_newer_format_version_is_named(stored, tmp_path):
    data = bytearray(stored.read_bytes())
    data[8] = 7
    stored.write_bytes(data)
    with pytest.raises(UnreadableModelError, match=r"format version 7[\s\S]*upgrade"):
        convert(stored, tmp_path / "out.onnx")


def test_an_opset_out_of_range_is_refused(stored, tmp_path):
    program = read_cir(stored)
    program.models["model"].opset_imports[""] = -(2**31)
    with (tmp_path / "bad.cir").open("wb") as file:
        write_cir(program, file, lambda *_: None)
    with pytest.raises(UnreadableModelError, match="opset"):
        convert(tmp_path / "bad.cir", tmp_path / "out.onnx", opset=17)


def test_damage_is_found(stored):
    whole, choose = stored.read_bytes(), random.Random(0)
    stored.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(UnreadableModelError, match="checksum"):
        convert(stored, stored.with_name("out.onnx"), verify=False)
    for _ in range(100):
        at = choose.choice([choose.randrange(12, 1500), choose.randrange(len(whole) - 30_000, len(whole))])
        stored.write_bytes(choose.choice([whole[:at], whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :]]))
        with pytest.raises(UnreadableModelError):
            write_cir(read_cir(stored), io.BytesIO(), lambda *_: None)
