"""Runs a model in Keras, and saves its outputs and the results of its layers: `python reference.py JOB.json`.

This script imports nothing from the converter, so that it can run in another environment.
"""

import contextlib
import functools
import importlib
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Arrays = dict[str, Any]


def flattened(nested: Any) -> list[Any]:
    if isinstance(nested, dict):
        nested = [nested[key] for key in sorted(nested)]
    return [leaf for item in nested for leaf in flattened(item)] if isinstance(nested, (list, tuple)) else [nested]


def layers_by_path(model: Any, scope: str = "") -> Iterator[tuple[str, Any]]:
    inner = getattr(model, "_functional", None) or model  # a Sequential model of Keras 3 wraps a functional one
    for layer in getattr(inner, "operations", None) or getattr(model, "layers", ()):
        yield scope + layer.name, layer
        yield from layers_by_path(layer, f"{scope}{layer.name}/")


@contextlib.contextmanager
def watching(model: Any, keys: Sequence[str]) -> Iterator[dict[str, list[Any]]]:
    """Collects, by path, what each call of the layers named in `keys` returns."""
    paths = {*keys, *(key.rpartition(":")[0] for key in keys)}
    calls: dict[str, list[Any]] = {}

    def watch(path: str, call: Any) -> Any:
        @functools.wraps(call)
        def watched(*args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            calls.setdefault(path, []).append(result)
            return result

        return watched

    with contextlib.ExitStack() as undo:
        for path, layer in layers_by_path(model):
            if path in paths:
                own = vars(layer)
                undo.callback(own.update, call=own["call"]) if "call" in own else undo.callback(own.pop, "call")
                own["call"] = watch(path, layer.call)
        yield calls


def as_array(tensor: Any) -> Any:
    import numpy as np

    array = np.asarray(tensor.detach().cpu() if hasattr(tensor, "detach") else tensor)
    return np.char.decode(array.astype(bytes)) if array.dtype == object else array


def run(model: Any, request: Mapping[str, Any], inputs: Arrays, keys: Sequence[str]) -> tuple[Arrays, Arrays]:
    """Run the model. Returns its outputs, and the requested results of layers that were called exactly once."""
    import numpy as np

    # The converted model drops inputs that the chosen outputs do not need. Feed zeros to those.
    fed = [
        inputs[name]
        if name in inputs
        else np.zeros([size or 1 for size in stated.shape], getattr(stated.dtype, "name", stated.dtype))
        for name, stated in zip(request["inputs"], flattened(getattr(model, "inputs", None) or [None]))
    ]
    if any(array.dtype.kind in "OU" for array in fed):
        fed = list(map(importlib.import_module("tensorflow").constant, fed))
    chosen = request["outputs"] if request["outputs_are_inner"] else []
    with watching(model, [*keys, *chosen]) as calls:
        results = model(nested_like(model, fed), training=False)
    inner = {
        f"{path}:{index}" if index else path: as_array(tensor)
        for path, (first, *others) in calls.items()
        if not others
        for index, tensor in enumerate(flattened(first))
    }
    outputs = [inner[name.removesuffix(":0")] for name in chosen] or map(as_array, flattened(results))
    return dict(zip(request["outputs"], outputs)), {key: inner[key] for key in keys if key in inner}


def nested_like(model: Any, arrays: Sequence[Any]) -> Any:
    remaining = iter(arrays)

    def filled(nested: Any) -> Any:
        if isinstance(nested, dict):
            return {key: filled(nested[key]) for key in sorted(nested)}
        return type(nested)(map(filled, nested)) if isinstance(nested, (list, tuple)) else next(remaining)

    return filled(getattr(model, "input", None))


def load(keras: Any, request: Mapping[str, Any]) -> Any:
    # CuDNN layers run only on a GPU. Keras can load their weights into the plain layers.
    plain = {"CuDNNGRU": lambda **x: keras.layers.GRU(**x), "CuDNNLSTM": lambda **x: keras.layers.LSTM(**x)}
    if not request["weights"]:
        return keras.models.load_model(request["model"], plain, compile=False)
    with open(request["model"], encoding="utf-8-sig") as file:
        model = keras.models.model_from_json(file.read(), plain)
    # The older format is loaded by position unless told otherwise, which fails if the file has more layers.
    is_older = not request["weights"].endswith((".weights.h5", ".weights.json"))
    model.load_weights(request["weights"], **{"by_name": True} if is_older and request["has_extra_weights"] else {})
    return model


def main() -> int:
    with open(sys.argv[1], encoding="utf-8") as file:
        request = json.load(file)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["TF_USE_LEGACY_KERAS"] = str(int(request["package"] == "tf_keras"))
    try:
        import numpy as np

        keras = importlib.import_module(request["package"])
    except Exception as error:  # a broken install can raise anything
        print(f"{request['package']} does not import: {error}", file=sys.stderr)
        return 6
    installed, saved_by = [int(part) for part in keras.__version__.split(".")[:2]], request["saved_by"]
    if any((installed < change) != (saved_by < change) for change in request["changes"]):
        saver = ".".join(map(str, saved_by))
        reason = f"Keras {keras.__version__} treats its masks or training flags unlike Keras {saver}, which saved it"
        print(reason, file=sys.stderr)
        return 7
    model = load(keras, request)
    for files in request["runs"]:
        try:
            with np.load(files["inputs"]) as inputs:
                outputs, inner = run(model, request, dict(inputs), request["inner"])
        except Exception as error:  # the source rejects these inputs
            with open(files["answers"] + ".failed", "w", encoding="utf-8") as note:
                note.write(type(error).__name__ + ": " + str(error))
            continue
        arrays = {f"out:{name}": array for name, array in outputs.items()}
        np.savez(files["answers"], **arrays, **{f"inner:{key}": array for key, array in inner.items()})
    return 0


if __name__ == "__main__":
    sys.exit(main())
