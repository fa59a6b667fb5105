"""Saves the corpus's SavedModels and Keras files as TensorFlow Lite, with the interpreter's answers.

    python -m tests.frontends.tflite.make_corpus CORPUS FOLDER

Each case gets a folder at its start, so after a crash of TensorFlow the next run goes on with the next case. A case
that TensorFlow can convert and run ends up with `model.tflite` and a `run*.npz` for each run.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.frontends.tflite.models import interpreter_for


def converter_for(case, settings, scratch):
    model, arguments = case / settings["model"], settings.get("args", [])
    if model.suffix in (".keras", ".h5"):
        import keras
        import tf_keras

        package = tf_keras if "tf_keras" in settings["reference"] else keras
        package.models.load_model(model, compile=False).export(str(scratch))
        return tf.lite.TFLiteConverter.from_saved_model(str(scratch), ["serving_default"])
    keys = [arguments[arguments.index("--signature") + 1]] if "--signature" in arguments else None
    return tf.lite.TFLiteConverter.from_saved_model(str(model), keys)


def make(case, settings, folder):
    converter = converter_for(case, settings, folder / "saved")
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    content = converter.convert()
    runs = {}
    for file in sorted(case.glob("run*.npz")):
        recorded = dict(np.load(file))
        given = {key[3:]: array for key, array in recorded.items() if key.startswith("in:")}
        interpreter = interpreter_for(content)  # a new one, so that no state carries over
        signatures = interpreter.get_signature_list()
        key = "serving_default" if "serving_default" in signatures else next(iter(signatures))
        names = signatures[key]["inputs"]
        inputs = given if set(names) == set(given) else dict(zip(names, given.values(), strict=True))
        if b"Flex" in content:  # TensorFlow's Python package has no Flex kernels, so use TensorFlow's own answers
            outputs = {key[4:]: array for key, array in recorded.items() if key.startswith("out:")}
            if set(signatures[key]["outputs"]) != set(outputs):
                outputs = dict(zip(signatures[key]["outputs"], outputs.values(), strict=True))
        else:
            encoded = {name: np.char.encode(x) if x.dtype.kind == "U" else x for name, x in inputs.items()}
            outputs = interpreter.get_signature_runner(key)(**encoded)
        outputs = {name: np.char.decode(y.astype(bytes)) if y.dtype.kind in "OS" else y for name, y in outputs.items()}
        runs[file.name] = {f"in:{name}": x for name, x in inputs.items()} | {f"out:{n}": y for n, y in outputs.items()}
    for name, arrays in runs.items():
        np.savez(folder / name, **arrays)
    (folder / "model.tflite").write_bytes(content)


def main(corpus, target):
    for case in sorted(corpus.iterdir()):
        settings = json.loads((case / "case.json").read_text())
        model, folder = case / settings["model"], target / case.name
        wanted = (model.is_dir() or model.suffix in (".keras", ".h5")) and (case / "run0.npz").exists()
        if wanted and not folder.exists():
            folder.mkdir(parents=True)
            try:
                make(case, settings, folder)
            except Exception as error:
                (folder / "why_not.txt").write_text(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
