"""Converts a Keras model in memory: layer by layer if all its layers are built in, and otherwise by tracing it."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import inspect
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from converter.errors import missing_extra
from converter.ir.program import Answers, Arrays, Program
from converter.ir.weights import ArrayWeight
from converter.options import SourceOptions
from converter.system.source import Source

from . import backends, reference
from .loading import is_all_built_in, lower_model
from .model import Layer
from .reading import read_model


def load_live(source: Source, options: SourceOptions, form: str) -> Program:
    model: Any = source.model
    records = _records(model)
    if (
        records is None
        or not is_all_built_in(records)
        or not all(x.settings.get("dense", True) for x in records.walk())
    ):
        return _traced(model, options, form)
    program, request = lower_model(records, options, form)

    def answers(_: str, runs: Sequence[Arrays], keys: Sequence[str]) -> list[Answers]:
        with _fresh_states(model):
            return [Answers(*reference.run(model, request, inputs, keys)) for inputs in runs]

    program.reference = "Keras cannot start a model at an inner layer" if options.input_tensors else answers
    return program


def _all_layers(model: Any) -> Iterator[Any]:
    yield model
    wrapped = (getattr(model, name, None) for name in ("layer", "forward_layer", "backward_layer"))
    for part in [*getattr(model, "layers", ()), *wrapped]:
        if part is not None:
            yield from _all_layers(part)


@contextlib.contextmanager
def _fresh_states(model: Any) -> Iterator[None]:
    """Inside, stateful layers start from zeros, as they do when Keras loads them. Their states are put back after."""
    stateful = [layer for layer in _all_layers(model) if getattr(layer, "stateful", False)]
    states = [state for layer in stateful for state in reference.flattened(getattr(layer, "states", None) or [])]
    kept = [(state, state.numpy()) for state in states if state is not None]
    try:
        for state, value in kept:
            state.assign(np.zeros_like(value))
        yield
    finally:
        for state, value in kept:
            state.assign(value)


def _records(model: Any) -> Layer | None:
    """Save the model and read it back. Returns `None` if the saved file does not describe the computation."""
    padded = [layer for layer in _all_layers(model) if getattr(layer, "output_padding", None) is not None]
    if any("output_padding" not in layer.get_config() for layer in padded):  # Keras 3.12 forgets to save it
        return None
    # The .keras writer of Keras 2 fails on some operations that its .h5 writer takes.
    form = "keras" if hasattr(model, "quantize") else "h5"
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder, f"model.{form}")
        try:
            model.save(str(path), include_optimizer=False)
            records = read_model(Source(path), path, form).model
        except Exception:  # a subclassed model, or a layer without a config, can raise anything
            return None
        for layer in records.walk():
            layer.weights = [ArrayWeight(weight.numpy()) for weight in layer.weights]
    return records


def _traced(model: Any, options: SourceOptions, form: str) -> Program:
    inputs, backend = reference.flattened(getattr(model, "inputs", None) or []), backends.backend_of(model)
    call = (lambda *arrays: _named_results(model, arrays)) if inputs else _at_inference(model)
    if backend == "torch":
        return backends.through_pytorch(model, call, options)
    from ..tensorflow.loading import load

    try:
        tf = importlib.import_module("tensorflow")
    except ImportError as error:
        raise missing_extra("tensorflow", "tracing a Keras model") from error
    function = tf.function(
        backends.as_tensorflow_function(call) if backend == "jax" else call,
        input_signature=[_spec(tf, x) for x in inputs] or None,
        autograph=backend != "jax",
    )
    return dataclasses.replace(load(Source(function), options), format=form)


def _spec(tf: Any, x: Any) -> Any:
    """What to trace with for one of a model's inputs."""
    if isinstance(stated := getattr(x, "type_spec", None), tf.SparseTensorSpec | tf.RaggedTensorSpec):  # in Keras 2
        return stated
    if getattr(x, "sparse", False):
        return tf.SparseTensorSpec(x.shape, x.dtype)
    if getattr(x, "ragged", False):
        return tf.RaggedTensorSpec(x.shape, x.dtype, ragged_rank=x.ragged_rank)
    return tf.TensorSpec(x.shape, x.dtype, x._keras_history[0].name)


def _named_results(model: Any, arrays: Sequence[Any]) -> Any:
    results = model(reference.nested_like(model, arrays), training=False)
    names, flat = getattr(model, "output_names", None) or [model.layers[-1].name], reference.flattened(results)
    return results if isinstance(results, dict) or len(set(names)) != len(flat) else dict(zip(names, flat, strict=True))


def _at_inference(model: Any) -> Callable[..., Any]:
    """Wrap a subclassed model as a function that runs it in inference mode. Its parameters name the inputs."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs, training=False)

    parameters = inspect.signature(model.call).parameters.values()
    kept = [each for each in parameters if each.name != "training" and each.kind is each.POSITIONAL_OR_KEYWORD]
    vars(call)["__signature__"] = inspect.Signature(kept)
    return call
