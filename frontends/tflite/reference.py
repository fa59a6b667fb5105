"""Runs a model in the TensorFlow Lite interpreter, and saves its results: `python reference.py JOB.json`.

This script imports nothing from the converter. The runs are consecutive calls, so variables carry over.
"""

import json
import sys
import warnings
from typing import Any

import numpy as np

try:
    try:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType  # the interpreter without TensorFlow
    except ImportError:
        import tensorflow as tf

        Interpreter, OpResolverType = tf.lite.Interpreter, tf.lite.experimental.OpResolverType
except Exception:  # treat a broken installation as a missing one
    sys.exit(6)


def to_interpreter(array: Any, dtype: Any) -> Any:
    if np.dtype(dtype).kind == "c":
        return (array[..., 0] + 1j * array[..., 1]).astype(dtype)
    return np.char.encode(array) if array.dtype.kind == "U" else array


def to_numpy(array: Any) -> Any:
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    if array.dtype.kind in "OS":
        return np.array([text.decode(errors="replace") for text in array.flat], str).reshape(array.shape)
    return array


def invoke(interpreter: Any, request: Any, arrays: Any) -> None:
    """Call the model. An input that `--output-tensor` made needless is given zeros."""
    runner = request["signature"] is not None and interpreter.get_signature_runner(request["signature"])
    details = runner.get_input_details() if runner else dict(enumerate(interpreter.get_input_details()))
    names = {index: name for name, index in request["inputs"].items()}
    feeds: Any = {
        key: to_interpreter(arrays[names[x["index"]]], x["dtype"])
        if x["index"] in names
        else np.zeros(x["shape"], x["dtype"])
        for key, x in details.items()
    }
    if runner:
        runner(**feeds)
        return
    for key, array in feeds.items():
        interpreter.resize_tensor_input(details[key]["index"], array.shape)
    interpreter.allocate_tensors()
    for key, array in feeds.items():
        interpreter.set_tensor(details[key]["index"], array)
    interpreter.invoke()


def fetch(interpreter: Any, request: Any, index: int) -> Any:
    array = to_numpy(interpreter.get_tensor(index, request["subgraph"]))
    for boxes, classes, scores, count, rows_per_box in request["detections"]:
        if index in (boxes, classes, scores):
            # The interpreter may leave old memory after the last detection.
            found = int(interpreter.get_tensor(count, request["subgraph"])[0])
            array[:, found * rows_per_box :] = 0
    return array


def answer(request: Any, kernels: Any) -> None:
    inner = {"inner:" + key: request["tensors"][key] for key in request["inner"] if key in request["tensors"]}
    wanted = {"out:" + name: index for name, index in request["outputs"].items()}
    keep_all = bool(inner) or request["outputs_are_inner"]
    interpreter = Interpreter(
        request["file"], experimental_op_resolver_type=kernels, experimental_preserve_all_tensors=keep_all
    )
    for run in request["runs"]:
        with np.load(run["inputs"]) as arrays:
            invoke(interpreter, request, arrays)
        answers = {key: fetch(interpreter, request, index) for key, index in {**wanted, **inner}.items()}
        np.savez(run["answers"], **answers)


def main(request: Any) -> None:
    """Prefer the interpreter's own kernels. XNNPACK, its default, gets some graphs with dynamic sizes wrong."""
    warnings.simplefilter("ignore")
    try:
        answer(request, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    except RuntimeError as error:
        if "failed to prepare" not in str(error):
            raise
        answer(request, OpResolverType.AUTO)  # only XNNPACK has kernels for some types of weights


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as job_file:
        main(json.load(job_file))
