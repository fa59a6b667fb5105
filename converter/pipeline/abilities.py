"""What can be converted and verified with the packages that are installed here."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import platform
from collections.abc import Callable
from typing import NamedTuple

from converter.errors import how_to_install
from converter.system import process

_IMPORT_SECONDS = 300
_ALWAYS_INSTALLED = ("model-convert", "onnx", "onnx-ir", "onnxruntime", "protobuf", "numpy")
# OpenVINO's model converter sends a usage event when it is imported, so it is blocked.
_IMPORT = "import sys; sys.modules['openvino.tools.ovc'] = None; import {0}; print(getattr({0}, '__version__', ''))"
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


class _Need(NamedTuple):
    ability: str
    modules: tuple[str, ...]
    remedy: str


_NEEDS = (
    _Need("convert saved files: .pt2, TensorFlow, TFLite, Keras, Caffe, MegEngine, ONNX", (), ""),
    _Need("verify ONNX models, and any model against --expect", (), ""),
    _Need("convert PyTorch code and TorchScript; verify PyTorch models", ("torch",), how_to_install("torch")),
    _Need("convert and verify Hugging Face models", ("torch", "transformers"), how_to_install("transformers")),
    _Need(
        "convert and verify diffusers pipelines", ("torch", "transformers", "diffusers"), how_to_install("diffusers")
    ),
    _Need("verify TensorFlow, TFLite and Keras models", ("tensorflow",), how_to_install("tensorflow")),
    _Need("convert models that JAX exported", ("jaxlib",), how_to_install("jax")),
    _Need("verify Caffe models", ("caffe",), "name Caffe's Python with --reference-python; see docs/caffe.md"),
    _Need("verify MegEngine models", ("megengine",), "name its Python with --reference-python; see docs/megengine.md"),
    _Need("run and verify in OpenVINO", ("openvino",), how_to_install("openvino")),
    _Need("verify in OpenCV", ("cv2",), how_to_install("opencv")),
    _Need("verify in tract", ("tract",), how_to_install("tract")),
    _Need("run a batch on a Dask cluster", ("distributed",), how_to_install("dask")),
)


class Ability(NamedTuple):
    name: str
    reason: str | None  # why it is missing; `None` if it works
    remedy: str | None


class _Module(NamedTuple):
    version: str = ""
    problem: str | None = None


def survey(progress: Callable[[str, int, int], None]) -> tuple[dict[str, str], list[Ability]]:
    """The versions of the packages that were found, and what they allow."""
    versions = {"python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _ALWAYS_INSTALLED}
    modules: dict[str, _Module] = {}
    for name in dict.fromkeys(name for need in _NEEDS for name in need.modules):
        progress(f"importing {name}", 0, 0)
        modules[name] = _try_import(name)
    versions |= {name: module.version for name, module in modules.items() if module.version}

    def ability(need: _Need) -> Ability:
        reason = next((problem for name in need.modules if (problem := modules[name].problem)), None)
        return Ability(need.ability, reason, need.remedy if reason else None)

    return versions, list(map(ability, _NEEDS))


def _try_import(name: str) -> _Module:
    """In a child process, because a broken install can crash, and some frameworks cannot share a process."""
    if importlib.util.find_spec(name) is None:
        return _Module(problem=f"{name} is not installed")
    done = process.run([*process.PYTHON, "-c", _IMPORT.format(name)], _IMPORT_SECONDS, env=_NO_TELEMETRY)
    if done.status != 0:
        return _Module(problem=f"{name} does not import: {done.last_error or 'it crashed or hung'}")
    return _Module(done.output.decode(errors="replace").strip().rpartition("\n")[2])
