"""Recognising and reading files, whole or damaged."""

import contextlib
import os
import pickle
import random
import struct
from pathlib import Path

import numpy as np
import pytest

from converter import convert
from converter.errors import UnreadableModelError, UnsupportedModelError, UsageError
from converter.ir.builder import Builder
from converter.options import SourceOptions
from converter.system.source import Source
from converter_frontends.common.pickles import Record
from converter_frontends.megengine import frontend
from converter_frontends.megengine.mge.type_ids import names_by_id, type_id
from converter_frontends.megengine.rules import rule
from converter_frontends.megengine.traced.reader import read_module
from tests.support import command, command_json

FIXTURES = Path(__file__).with_name("fixtures")


def test_the_command_detects_a_graph_by_content_and_checks_recorded_answers(tmp_path):
    (tmp_path / "model.bin").write_bytes((FIXTURES / "layers.mge").read_bytes())
    report = command_json("model.bin", "--expect", FIXTURES / "layers.npz", cwd=tmp_path)
    assert report["source"] == {"framework": "megengine", "format": "mge"}
    assert report["verification"]["status"] == "passed"


def test_type_ids():
    assert names_by_id(["Elemwise"]).keys() >= {0xEBB39BDD9278B6DA, 0xD6C488C11172EC08}


def test_the_early_header_and_its_type_ids(tmp_path, matches_record):
    data = (FIXTURES / "reductions.v1.mge").read_bytes()
    for current_id, name in names_by_id([*rule.rules, "Host2DeviceCopy", "ImmutableTensor"]).items():
        data = data.replace(struct.pack("<Q", current_id), struct.pack("<Q", type_id(name)))
    (tmp_path / "early.mge").write_bytes(b"MGBS" + bytes(4) + data[16:])
    matches_record(tmp_path / "early.mge", FIXTURES / "reductions.v1.npz")


def test_format_1_stops_at_an_unknown_operator(tmp_path):
    data = (FIXTURES / "reductions.v1.mge").read_bytes()
    known, unknown = (struct.pack("<Q", type_id(name)) for name in ("Argsort\0", "SVD\0"))
    (tmp_path / "m.mge").write_bytes(data.replace(known, unknown))
    with pytest.raises(UnsupportedModelError, match="no rule for SVD"):
        convert(tmp_path / "m.mge", tmp_path / "m.onnx")


def test_all_unknown_operators_of_format_2_are_listed(tmp_path):
    data = (FIXTURES / "packed.unnamed.mge").read_bytes()
    (tmp_path / "m.mge").write_bytes(data.replace(b"ResizeV2", b"RotateV2").replace(b"PoolingV1", b"PoodlesV1"))
    with pytest.raises(UnsupportedModelError) as refusal:
        convert(tmp_path / "m.mge", tmp_path / "m.onnx")
    assert [problem.operator for problem in refusal.value.problems] == ["Poodles", "Rotate"]


def test_test_cases_lose_their_extra_inputs_and_unnamed_outputs_are_numbered(matches_record):
    assert [tensor.name for tensor in matches_record(FIXTURES / "packed.tested.mge").inputs] == ["x0"]
    outputs = matches_record(FIXTURES / "packed.unnamed.mge").outputs
    assert [tensor.name for tensor in outputs] == ["output_0", "output_1"]


def test_a_checkpoint_is_told_how_to_save_a_graph(tmp_path):
    (tmp_path / "m.mge").write_bytes(pickle.dumps({"head.weight": np.ones(3, np.float32)}, protocol=4))
    with pytest.raises(UnsupportedModelError, match=r"(?s)state dict.*jit\.trace.*trace_module"):
        convert(tmp_path / "m.mge", tmp_path / "m.onnx")


def test_a_pickle_that_names_another_global_does_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    data = pickle.dumps(MakesFolder(), protocol=4)
    (tmp_path / "m.tm").write_bytes(data)
    assert "mkdir" in command("m.tm", cwd=tmp_path, status=4).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["m.tm"]
    pickle.loads(data)  # Python's own unpickler does run it
    assert (tmp_path / "ran").exists()


def test_a_function_from_outside_megengine_is_refused_by_name(tmp_path):
    data = (FIXTURES / "layers.traced.tm").read_bytes()
    (tmp_path / "m.tm").write_bytes(data.replace(b"megengine.functional.elemwise", b"myproject.functional.elemwise"))
    with pytest.raises(UnsupportedModelError, match=r"myproject\.functional\.elemwise\.tanh.*not in the file"):
        convert(tmp_path / "m.tm", tmp_path / "m.onnx")


def test_megengine_loads_a_traced_module_only_on_trust():
    source = Source(FIXTURES / "layers.traced.tm")
    assert "--trust-code" in frontend.load(source, SourceOptions()).reference
    assert frontend.load(source, SourceOptions(trust_code=True)).reference.package == "megengine"


@pytest.mark.parametrize("name", ["layers.mge", "normalizations.v1.mge", "layers.traced.tm"])
def test_damaged_files_are_refused_cleanly(name, tmp_path):
    data, path, generator = (FIXTURES / name).read_bytes(), tmp_path / name, random.Random(0)
    for length in range(16, len(data), len(data) // 20):
        path.write_bytes(data[:length])
        with pytest.raises(UnreadableModelError, match="truncated"):
            frontend.load(Source(path), SourceOptions())
    for _ in range(150):
        changed = bytearray(data)
        for _ in range(2):
            changed[generator.randrange(len(data))] = generator.choice([0, 1, 0x7F, 0xFF, generator.randrange(256)])
        path.write_bytes(changed)
        with contextlib.suppress(UnreadableModelError, UnsupportedModelError, UsageError):
            frontend.load(Source(path), SourceOptions())


@pytest.mark.parametrize("name", ["argdef_graph_map", "_exprs", "_shape", "inputs", "arg_def", "conv_mode"])
def test_a_part_of_a_traced_module_with_the_wrong_type_is_refused(name, monkeypatch):
    path = FIXTURES / "layers.traced.tm"
    root = read_module(path)
    pending, seen = [root], set()
    for item in pending:
        if id(item) not in seen:
            seen.add(id(item))
            if isinstance(item, Record):
                pending.append(item.state)
            elif isinstance(item, list | tuple):
                pending += item
            elif isinstance(item, dict):
                pending += item.values()
                if name in item:
                    item[name] = 0.5
    monkeypatch.setattr("converter_frontends.megengine.traced.lowering.read_module", lambda _: root)
    with pytest.raises((UnreadableModelError, UnsupportedModelError), match="wrong type"):
        frontend.load(Source(path), SourceOptions())


def test_an_unknown_convolution_setting_is_refused():
    b = Builder()
    x = b.const(np.ones((1, 1, 1, 1), np.float32))
    geometry = {"pads": [0, 0], "strides": [1, 1], "dilations": [1, 1], "grouped": False, "flipped": False}
    with pytest.raises(UnsupportedModelError, match="field 12"):
        rule.apply("Convolution", b, [x, x], geometry | {"field 12": True})
