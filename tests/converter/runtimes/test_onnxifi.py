import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from converter import Session, SetupError, UnsupportedModelError
from converter.runtimes.onnxifi.binding import EXTENSION, Library, LibraryError, StatusError
from tests.models import saved
from tests.support import assert_close, command_json, run_onnx

PLAIN = """<ir_version: 10, opset_import: ["" : 21]>
plain (float[n, 300] x) => (float[n, 300] y) { a = Mul(x, w)  b = Relu(a)  y = Add(b, x) }"""
MIXED = PLAIN.replace("y = Add(b, x)", "c = Tanh(b)  d = Neg(x)  y = Add(c, d)")
X = np.random.default_rng(0).normal(size=(3, 300)).astype(np.float32)

needs_debian = pytest.mark.skipif(not Path("/usr/lib/libonnxifi.so").exists(), reason="needs Debian's libonnxifi")


@pytest.fixture
def build(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")

    def build(fault="NONE"):
        source = Path(__file__).with_name("backend.c")
        subprocess.run(["cc", "-shared", "-fPIC", f"-DFAULT_{fault}", source, "-o", tmp_path / "tiny.so"], check=True)
        return tmp_path / "tiny.so"

    return build


@pytest.fixture
def model(tmp_path):
    return saved(tmp_path / "m.onnx", PLAIN, {"w": (300,)})


def test_a_backend_runs_a_model_at_any_size(build, model):
    with Session(model, runtime="onnxifi", library=build(), device="cpu") as session:
        for x in (X, X[:1], X):
            assert_close(session.run(x)["y"], run_onnx(model, x)[0])


def test_a_model_is_split_between_the_backend_and_onnxruntime(build, tmp_path):
    model, library = saved(tmp_path / "m.onnx", MIXED, {"w": (300,)}), build()
    with Session(model, delegate="onnxifi", library=library) as session:
        assert session.parts == [("onnxifi", 3), ("onnxruntime", 1), ("onnxifi", 1)]
        assert session.left_behind == {"Tanh: the backend says UNSUPPORTED_OPERATOR": 1}
        assert_close(session.run(X)["y"], run_onnx(model, X)[0])
    with (
        Session(model, runtime="onnxifi", library=library) as whole,
        pytest.raises(UnsupportedModelError, match="--delegate"),
    ):
        whole.run(X)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("CRASH", "crashed"),
        ("HANG", "gave no answer in 1 seconds"),
        ("STALL", "1 seconds"),
        ("SILENT", "did not write 'y'"),
        ("INCOMPLETE", "has no function onnxWaitEvent"),
    ],
)
def test_a_faulty_library_gives_an_error(build, model, fault, message):
    with (
        pytest.raises(SetupError, match=message),
        Session(model, runtime="onnxifi", library=build(fault), timeout=1) as session,
    ):
        session.run(X)


def test_devices_are_listed_and_a_missing_one_is_an_error(build, model):
    listed = {entry["name"]: entry["devices"] for entry in command_json("runtimes", "--library", build())["runtimes"]}
    assert (listed["onnxifi"], "CPU" in listed["onnxruntime"]) == (["Tiny (cpu) convert 1.0"], True)
    with pytest.raises(SetupError, match=r"no device 'gpu'[\s\S]*Tiny \(cpu\)"):
        Session(model, runtime="onnxifi", library=build(), device="gpu")


@needs_debian
def test_debians_libraries_bind_and_unload_twice():
    dispatcher, dummy = Library(), Library("libonnxifi_dummy.so")
    assert (len(dispatcher.functions), EXTENSION in dummy.functions) == (15, True)
    with pytest.raises(StatusError, match="INVALID_POINTER"):
        dummy.call("onnxGetBackendIDs", None, ctypes.byref(ctypes.c_size_t()))
    for library in (dispatcher, dummy, dispatcher):
        library.unload()
    with pytest.raises(LibraryError, match="unloaded"):
        dummy.call("onnxReleaseBackend", None)


@needs_debian
@pytest.mark.parametrize(("library", "message"), [(None, "no device"), ("libonnxifi_dummy.so", "gave no event")])
def test_debians_libraries_compute_nothing_and_are_found_out(model, library, message):
    with pytest.raises(SetupError, match=message), Session(model, runtime="onnxifi", library=library) as session:
        session.run(X)
