"""Converts a live `tf.function`, with the variables and tables that it captures."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from converter._schemas import tensorflow_pb2 as pb
from converter.errors import Refusal, UnsupportedModelError, UsageError, first_line
from converter.ir import dtypes
from converter.ir.builder import Builder
from converter.ir.program import MAIN, Answers, Arrays, Program
from converter.ir.state import declare_state
from converter.ir.weights import ArrayWeight
from converter.options import SourceOptions
from converter.samples.npz import read_sample

from .files import detect, protobuf
from .graph import signature
from .graph.nodes import Graph, Node, origin
from .lowering.model import translate
from .reference import to_numpy, to_tensorflow
from .rules.creation import stored_tensor
from .rules.lookup import Table


def load_function(function: Any, options: SourceOptions) -> Program:
    concrete = function if isinstance(function, tf.types.experimental.ConcreteFunction) else _trace(function, options)
    graph = Graph(pb.Graph.FromString(concrete.graph.as_graph_def().SerializeToString()), None)
    fed = concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)]
    captured = {
        graph.top.node(x.op.name): value
        for x, value in zip(concrete.inputs[len(fed) :], concrete.captured_inputs, strict=True)
    }
    variables = {id(variable.handle): variable for variable in concrete.variables}
    for node, value in captured.items():
        node.op = "VarHandleOp"
        if (variable := variables.get(id(value))) is not None:
            node.name = variable.name.removesuffix(":0")
            node.definition.attr["shape"].shape.ParseFromString(variable.shape.as_proto().SerializeToString())
    inputs = {
        x.op.name: signature.Input(
            graph.top.tensor(x.name),
            protobuf.tensor_type(x.dtype.as_datatype_enum),
            None if x.shape.rank is None else tuple(x.shape.as_list()),
        )
        for x in fed
    }
    names = _output_names(concrete)
    stated = signature.Interface(
        inputs, {name: graph.top.tensor(x.name) for name, x in zip(names, concrete.outputs, strict=False)}
    )

    finders = (node for node in graph.executed(stated.outputs.values()) if node.op == "LookupTableFindV2")
    lookups = {origin(node.inputs[0]).node: node for node in finders}
    for node in lookups.keys() & captured:
        node.op = "HashTableV2"

    @functools.cache
    def contents(b: Builder, node: Node) -> Any:
        value = captured[node]
        if id(value) in variables:
            return stored_tensor(b, ArrayWeight(np.asarray(variables[id(value)].numpy())), node.name)
        if value.dtype == tf.resource:
            return _table(value, lookups.get(node))
        return stored_tensor(b, ArrayWeight(np.asarray(value)), node.name)

    def reference(_: str, runs: Sequence[Arrays], keys: Sequence[str]) -> list[Answers]:
        with _left_as_found(concrete.variables):
            return [Answers(dict(zip(names, _call(concrete, fed, run), strict=True))) for run in runs]

    translation = translate(graph, signature.apply_flags(stated, graph, options), contents, options)
    program = Program("tensorflow", detect.FUNCTION, {MAIN: translation.model}, notes=translation.notes)
    program.reference = reference
    declare_state(program, translation.first_state)
    sample = {} if isinstance(options.sample, Path) else _leaves(_sample(function, options))
    if any(isinstance(x, tf.RaggedTensor | tf.SparseTensor) for x in sample.values()):
        parts = [x for x in tf.nest.flatten(list(sample.values()), expand_composites=True) if hasattr(x, "shape")]
        sample = dict(zip(inputs, parts, strict=False))
    if sample and sample.keys() >= inputs.keys():
        program.samples = lambda _: [{name: to_numpy(sample[name]) for name in inputs}]
    if options.input_tensors or options.output_tensors:
        return dataclasses.replace(
            program, reference="a tf.function cannot be run with --input-tensor or --output-tensor"
        )
    return program


def _trace(function: Any, options: SourceOptions) -> Any:
    try:
        if function.input_signature is not None:
            return function.get_concrete_function()
        declared, arguments = inspect.signature(function), _arguments(function, options)
        bound = inspect.BoundArguments(declared, OrderedDict(arguments))
        others = {name: value for name, value in arguments.items() if name not in declared.parameters}
        return function.get_concrete_function(*bound.args, **bound.kwargs, **others)
    except UsageError:
        raise
    except Exception as error:  # the user's code runs here
        raise UnsupportedModelError(f"tracing the function failed: {first_line(error)}", "check its sample") from error


def _sample(function: Any, options: SourceOptions) -> dict[str, Any]:
    """`--sample` by the names of the function's parameters."""
    values = () if options.sample is None else read_sample(options.sample)
    if isinstance(values, Mapping):
        return _nested(function, values) if isinstance(options.sample, Path) else dict(values)
    named: dict[str, Any] = {}
    for position, parameter in enumerate(list(inspect.signature(function).parameters.values())[: len(values)]):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return named | {parameter.name: values[position:]}
        named[parameter.name] = values[position]
    return named


def _nested(function: Any, leaves: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `_leaves`, for a file: it holds only flat arrays, named like the model's inputs."""
    parameters, arguments = inspect.signature(function).parameters, dict(leaves)
    for name in sorted(parameters, key=len, reverse=True):  # `a_b_0` belongs to `a_b`, not to `a`
        keys = [key for key in arguments if key.startswith(f"{name}_") and key not in parameters]
        if keys and name not in arguments and parameters[name].kind is not inspect.Parameter.VAR_KEYWORD:
            members = {key.removeprefix(f"{name}_"): arguments.pop(key) for key in keys}
            positions = [str(position) for position in range(len(members))]
            arguments[name] = [members[key] for key in positions] if set(positions) == set(members) else members
    return arguments


def _leaves(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten the arguments. The members of a dict are named `NAME_KEY`, and those of a list `NAME_0`, `NAME_1`."""
    leaves: dict[str, Any] = {}
    for name, value in arguments.items():
        parts = tf.nest.flatten(value)
        names = [f"{name}_{key}" for key in _keys(value, len(parts)) or range(len(parts))]
        leaves.update(zip(names if tf.nest.is_nested(value) else [name], parts, strict=True))
    return leaves


def _keys(structure: Any, count: int) -> list[str]:
    """The keys of a flat dict, in the order in which TensorFlow flattens it. Empty for any other structure."""
    is_flat = isinstance(structure, Mapping) and len(structure) == count
    return [str(key) for key in sorted(structure)] if is_flat else []


def _arguments(function: Any, options: SourceOptions) -> dict[str, Any]:
    """The arguments to trace with: a `TensorSpec` for each tensor, and the sample's other values as they are."""
    parameters, sample = inspect.signature(function).parameters, _sample(function, options)
    names = list({**parameters, **_leaves(sample)})
    shapes, types = options.shapes_for(names), options.types_for(names)
    if parameters and not sample and not shapes:
        raise UsageError("the function has no input signature", "pass sample=(x, ...) or input_shapes={...}")

    def spec(name: str, given: Any) -> Any:
        if isinstance(given, tf.RaggedTensor):
            return tf.type_spec_from_value(given)
        if isinstance(given, tf.SparseTensor):
            return tf.SparseTensorSpec([None] * given.shape.rank, given.dtype)
        if isinstance(given, np.ndarray | np.generic) or tf.is_tensor(given):
            tensor = tf.convert_to_tensor(given)
            dtype, shape = tensor.dtype, shapes.get(name, tensor.shape.as_list())
        elif name in shapes:
            dtype, shape = tf.as_dtype(protobuf.type_code(dtypes.named(types.get(name, "float32")))), shapes[name]
        else:
            return given
        return tf.TensorSpec([size if isinstance(size, int) else None for size in shape], dtype, name)

    return {
        name: tf.nest.pack_sequence_as(value, [spec(*leaf) for leaf in _leaves({name: value}).items()])
        for name, value in ({name: None for name in shapes if name in parameters} | sample).items()
    }


def _output_names(concrete: Any) -> list[str]:
    results = concrete.structured_outputs
    count = sum(x is not None for x in tf.nest.flatten(results, expand_composites=True))
    return _keys(results, count) or [f"output_{index}" for index in range(count)]


@contextlib.contextmanager
def _left_as_found(variables: Sequence[Any]) -> Iterator[None]:
    """Undo the function's assignments. Reading a variable copies nothing until it is written to."""
    values = [variable.read_value() for variable in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


def _call(concrete: Any, fed: Sequence[Any], run: Arrays) -> list[Any]:
    tensors = [tf.constant(to_tensorflow(run[x.op.name], x.dtype), x.dtype) for x in fed]
    results = concrete._call_flat(tensors, concrete.captured_inputs)
    return [to_numpy(x) for x in tf.nest.flatten(results, expand_composites=True) if x is not None]


def _table(handle: Any, lookup: Node | None) -> Table:
    """Read a captured lookup table. Its handle does not give its key and value types, so a lookup node must."""
    if lookup is None:
        raise Refusal("the function captures a resource that is neither a variable nor a table that it reads")
    keys, values = (lookup.definition.attr[name].type for name in ("Tin", "Tout"))
    exported = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=keys, Tvalues=values)
    keys, values = (part.numpy() for part in exported)
    if keys.ndim > 1:  # a dense table exports all its buckets, and only it knows which keys mark the unused ones
        raise Refusal("it reads a DenseHashTable", "save the model with tf.saved_model.save, and convert that")
    order = np.argsort(keys, kind="stable")
    return Table(keys[order], values[order])
