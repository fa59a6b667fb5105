"""Runs a job in OpenVINO, OpenCV or tract: `python python_runner.py RUNTIME JOB.json`. It imports nothing of ours."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[dict[str, Any]], Sequence[Any]]

_NOT_INSTALLED = 6
_LONGEST_MESSAGE = 380


def _openvino(model: str, outputs: list[str]) -> Run:
    # Block the import of OpenVINO's model converter: we do not use it, and importing it sends a usage event.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    # By default it may compute in bfloat16, and rounds the activations that meet integer weights.
    exact = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
    compiled = openvino.Core().compile_model(model, "CPU", exact)
    return lambda inputs: compiled(list(inputs.values())).to_tuple()


def _opencv(model: str, outputs: list[str]) -> Run:
    import cv2

    if int(cv2.__version__.partition(".")[0]) < 5:
        raise ImportError(f"version {cv2.__version__} is installed, and the profile is for version 5")
    net = cv2.dnn.readNetFromONNX(model)
    if net.empty():
        raise RuntimeError("its reader does not support one of the model's nodes")

    def run(inputs: dict[str, Any]) -> Sequence[Any]:
        for name, x in inputs.items():
            net.setInput(x, name)
        return list(net.forward(outputs))

    return run


def _tract(model: str, outputs: list[str]) -> Run:
    import tract

    runnable = tract.onnx().load(model).into_model().into_runnable()
    return lambda inputs: [y.to_numpy() for y in runnable.run(list(inputs.values()))]


def _run_job(runtime: str, path: Path) -> None:
    job = json.loads(path.read_bytes())
    run = {"openvino": _openvino, "opencv": _opencv, "tract": _tract}[runtime](job["model"], job["outputs"])
    results: list[list[dict[str, Any]]] = []
    for number, tensors in enumerate(job["runs"]):
        results.append([])
        inputs = {x["name"]: np.fromfile(x["file"], x["type"]).reshape(x["shape"]) for x in tensors}
        for at, y in enumerate(run(inputs)):
            file, array = path.with_name(f"output-{number}-{at}"), np.zeros(0) if y is None else y  # OpenCV's empty
            array.tofile(file)
            results[-1].append({"type": array.dtype.name, "shape": array.shape, "file": str(file)})
    path.with_name("results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    try:
        _run_job(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:  # each runtime has its own exception classes
        print("\n" + " ".join(str(error).split())[-_LONGEST_MESSAGE:].strip(), file=sys.stderr)
        sys.exit(_NOT_INSTALLED if isinstance(error, ImportError) else 1)
