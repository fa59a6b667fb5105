"""Builds small Keras models, and compares their conversions with what Keras answers."""

import warnings

import numpy as np

from converter import convert
from tests.support import assert_close, run_onnx

# Padding at the end, at the start and in the middle, and a row of nothing else.
TOKENS = np.array([[3, 1, 4, 0, 0], [0, 0, 2, 7, 1], [5, 0, 6, 0, 2], [0, 0, 0, 0, 0]], np.int32)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def is_keras_3(keras):
    return keras.__name__ == "keras"


def seeded(model):
    """Gives every weight its own values, so that a swapped or forgotten one shows."""
    for seed, weight in enumerate(model.weights):
        if "float" in str(getattr(weight, "dtype", "a vocabulary")) and None not in tuple(weight.shape):
            values = 0.4 * normal(*weight.shape, seed=seed)
            weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()  # it computes with copies
    return model


def saved(model, suffix=".keras"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that .h5 is a legacy format
        model.save("model" + suffix)
    return "model" + suffix


def assert_converts(model, *arrays, suffix=".keras", tolerance=1e-4, **options):
    """For a model with one output, or a dictionary of them."""
    report = convert(saved(model, suffix), "model.onnx", verify=False, **options)
    want = model(list(arrays) if len(arrays) > 1 else arrays[0], training=False)
    got = run_onnx("model.onnx", *(array.astype(object) if array.dtype.kind == "U" else array for array in arrays))
    want = dict(sorted(want.items())) if isinstance(want, dict) else {"the output": want}
    wrong = []
    for (name, expected), found in zip(want.items(), got, strict=True):
        expected = np.asarray(expected)
        try:
            assert_close(
                found,
                expected.astype(bytes).astype(str).astype(object) if expected.dtype == object else expected,
                tolerance,
            )
        except AssertionError as error:
            wrong.append(f"{name}: {found.dtype}{found.shape}, {expected.dtype}{expected.shape} {str(error)[:300]}")
    assert not wrong, "\n".join(wrong)
    return report


def assert_cases(keras, cases, *arrays, dynamic=(0,), **options):
    """Each case is a layer or a function of the inputs. One model holds them all, with `dynamic` axes left open."""
    inputs = [
        keras.Input(
            batch_shape=[None if axis in dynamic else size for axis, size in enumerate(array.shape)],
            dtype="string" if array.dtype.kind == "U" else array.dtype.name,
        )
        for array in arrays
    ]
    outputs = {}
    for name, case in cases.items():
        result = case(*inputs)
        results = result if isinstance(result, list | tuple) else [result]
        flat = [leaf for item in results for leaf in (item if isinstance(item, list | tuple) else [item])]
        outputs |= {f"{name}_{index}": leaf for index, leaf in enumerate(flat)}
    model = keras.Model(inputs if len(inputs) > 1 else inputs[0], outputs)
    return assert_converts(seeded(model), *arrays, **options)
