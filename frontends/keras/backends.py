"""Traces a live Keras 3 model whose backend is PyTorch or JAX."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import itertools
import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any

from converter.errors import UnsupportedModelError
from converter.frontend.discovery import detect
from converter.ir.program import Program
from converter.options import SourceOptions
from converter.system.source import Source

from .reference import flattened


def backend_of(model: Any) -> str:
    is_keras_3 = any(base.__module__.split(".")[0] == "keras" for base in type(model).__mro__)
    return str(importlib.import_module("keras").backend.backend()) if is_keras_3 else "tensorflow"


def _size_name(name: str, axis: int) -> str:
    """All inputs of a Keras model share one batch size."""
    return f"{name}_dim{axis}" if axis else "batch"


def _as_parameter(name: str) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", name)
    return f"{name}_" if keyword.iskeyword(name) else name


def through_pytorch(model: Any, call: Callable[..., Any], options: SourceOptions) -> Program:
    """Give `call`, which runs the model, to PyTorch's frontend, with the names, shapes and types that Keras states."""
    stated = {_as_parameter(x._keras_history[0].name): x for x in flattened(getattr(model, "inputs", None) or [])}
    if stated:
        signature = inspect.Signature([inspect.Parameter(x, inspect.Parameter.POSITIONAL_OR_KEYWORD) for x in stated])
        shapes: Mapping[str, Any] = {
            name: tuple(size or _size_name(name, axis) for axis, size in enumerate(x.shape))
            for name, x in stated.items()
        }
        options = dataclasses.replace(
            options,
            input_shapes={**shapes, **options.shapes_for(list(stated))},
            input_types={name: x.dtype for name, x in stated.items()},
        )
    else:
        signature = inspect.signature(call)

    def forward(*args: Any, **kwargs: Any) -> Any:
        return call(*signature.bind(*args, **kwargs).args)

    vars(forward)["__signature__"] = signature
    module = importlib.import_module("torch").nn.Module().eval()
    module.model, module.forward = model, forward
    frontend, kind = detect(source := Source(module), "pytorch")
    frontend.formats[kind or ""].check(options)
    return frontend.load(source, options)


def as_tensorflow_function(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function of JAX arrays, so that tracing it with TensorFlow compiles it to StableHLO."""
    keras, jax2tf = importlib.import_module("keras"), importlib.import_module("jax.experimental.jax2tf")

    def without_state(arguments: Any) -> Any:
        with keras.StatelessScope() as scope:
            results = call(*arguments[0], **arguments[1])
        if scope.state_mapping:
            raise UnsupportedModelError("a call changes the model's variables, which JAX's export cannot carry over")
        return results

    @functools.wraps(call)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        counter = itertools.count()

        def shape_of(x: Any) -> str:
            name = f"x{next(counter)}"
            return ",".join(str(size or _size_name(name, axis)) for axis, size in enumerate(x.shape))

        shapes = keras.tree.map_structure(shape_of, arguments := (args, kwargs))
        return jax2tf.convert(without_state, polymorphic_shapes=[shapes], with_gradient=False)(arguments)

    return compiled
