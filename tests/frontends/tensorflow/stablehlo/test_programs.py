"""Programs that JAX exported, against the answers that it gave. `record.py` has their source."""

import sys
from pathlib import Path

import numpy as np
import pytest

from converter import convert
from converter._schemas import tensorflow_pb2 as pb
from converter.errors import SetupError, UnsupportedModelError
from converter.ir.dtypes import from_numpy
from converter_frontends.tensorflow.files.protobuf import type_code
from tests.support import assert_close, operators, run_onnx

RECORDED = np.load(Path(__file__).with_name("recorded.npz"))
IN_CI_ONLY = [pytest.mark.conformance, pytest.mark.conformance_sample]
PROGRAMS = sorted({key.partition("/")[0] for key in RECORDED} - {"unsupported"})


def arrays(name, run, side):
    return [RECORDED[key] for key in RECORDED if key.startswith(f"{name}/{run}/{side}/")]


def converted(name, form, folder, module=None):
    """Convert a frozen graph that calls the program."""
    graph, names = pb.Graph(), []
    graph.versions.producer = 2000
    for first, second in zip(arrays(name, 0, "in"), arrays(name, int(form == "dynamic"), "in"), strict=True):
        names.append(f"x{len(names)}")
        attributes = graph.node.add(name=names[-1], op="Placeholder").attr
        attributes["dtype"].type = type_code(from_numpy(first.dtype))
        for size, other in zip(first.shape, second.shape, strict=True):
            attributes["shape"].shape.dim.add(size=size if size == other else -1)
    attributes = graph.node.add(name="call", op="XlaCallModule", input=names).attr
    attributes["version"].i, attributes["module"].s = 10, module or RECORDED[f"{name}/{form}"].tobytes()
    attributes["platforms"].list.s.extend(np.char.encode(RECORDED[f"{name}/platforms"]))
    outputs = [f"y{index}" for index in range(len(arrays(name, 0, "out")))]
    for index, output in enumerate(outputs):
        graph.node.add(name=output, op="Identity", input=[f"call:{index}"])
    (folder / "graph.pb").write_bytes(graph.SerializeToString())
    convert(folder / "graph.pb", folder / "model.onnx", output_tensors=outputs, verify=False)
    return folder / "model.onnx"


@pytest.mark.parametrize("form", [pytest.param("fixed", marks=IN_CI_ONLY), "dynamic"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_agrees_with_jax(name, form, tmp_path):
    path, wrong = converted(name, form, tmp_path), []
    for run in range(1 + (form == "dynamic")):
        outputs = run_onnx(path, {f"x{index}": x for index, x in enumerate(arrays(name, run, "in"))})
        for index, (got, want) in enumerate(zip(outputs, arrays(name, run, "out"), strict=True)):
            try:
                assert_close(got, want, 1e-5)
            except AssertionError as error:
                wrong.append(f"result {index}: {' '.join(str(error).split())}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("form", ["fixed", "dynamic"])
def test_a_cnn_has_no_broadcasts_and_one_transpose(form, tmp_path):
    kinds = operators(converted("cnn", form, tmp_path))
    layers = kinds[kinds.index("Conv") :]
    assert kinds.count("Transpose") == 1 and layers[:4] == ["Conv", "Relu", "MaxPool", "Conv"]
    assert kinds.count("Expand") <= (form == "dynamic")  # the one that ties the checks to an output


def test_sizes_that_jax_assumed_are_checked(tmp_path):
    path = converted("arithmetic", "dynamic", tmp_path)
    with pytest.raises(Exception, match=r"check: .*'n - 4' to be greater or equal to 0\)"):
        run_onnx(path, x0=np.ones((2, 3), np.float32), x1=np.ones(3, np.float32))


def test_a_call_of_lapack_is_refused(tmp_path):
    with pytest.raises(UnsupportedModelError, match="lapack_ssyevd"):
        converted("unsupported", "fixed", tmp_path)


def test_a_module_that_is_cut_short_is_refused(tmp_path):
    with pytest.raises(UnsupportedModelError, match="jaxlib cannot read"):
        converted("cnn", "fixed", tmp_path, RECORDED["cnn/fixed"].tobytes()[:300])


def test_a_module_that_crashes_jaxlib_is_refused(tmp_path):
    module = bytearray(RECORDED["cnn/fixed"])
    module[1692] = 176  # found by changing bytes at random
    with pytest.raises(UnsupportedModelError, match="jaxlib"):
        converted("cnn", "fixed", tmp_path, bytes(module))


def test_without_jaxlib_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jaxlib.mlir.ir", None)
    with pytest.raises(SetupError, match="'jax' extra"):
        converted("cnn", "fixed", tmp_path)
