import importlib.metadata

from converter.errors import how_to_install
from tests.support import command, command_json


def test_doctor_tells_working_broken_and_absent_packages_apart(tmp_path):
    # These come first on the path, and import much faster than the real ones.
    for name in ("torch", "transformers", "diffusers", "jaxlib", "openvino", "cv2", "tract", "distributed"):
        (tmp_path / f"{name}.py").write_text("print('a greeting')\n__version__ = '1.2.3'")
    (tmp_path / "tensorflow.py").write_text("raise ImportError('built for another numpy')")
    env = {"PYTHONPATH": str(tmp_path)}

    found = command_json("doctor", env=env)
    assert found["versions"]["torch"] == "1.2.3"
    assert found["versions"]["onnx"] == importlib.metadata.version("onnx")
    missing = {ability["name"]: ability for ability in found["abilities"] if ability["reason"]}
    assert set(missing) == {
        "verify TensorFlow, TFLite and Keras models",
        "verify Caffe models",
        "verify MegEngine models",
    }
    assert missing["verify Caffe models"]["reason"] == "caffe is not installed"

    shown = command("doctor", env=env).stdout
    assert "tensorflow does not import: ImportError: built for another numpy" in shown
    assert "pip install '.[tensorflow]'" in shown


def test_the_command_for_an_extra_that_needs_torchvision_keeps_the_installed_torch():
    assert f"'.[transformers]' torch=={importlib.metadata.version('torch')} " in how_to_install("transformers")
    assert "torch" not in how_to_install("openvino")
