"""Writes small TensorFlow Lite files operator by operator, with TensorFlow's own schema, and runs them both ways."""

import warnings
from dataclasses import dataclass

import flatbuffers
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema

from converter import convert
from converter.system.ort import plain_session
from tests.support import assert_close

_generator = np.random.default_rng(0)


def normal(*shape):
    return _generator.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


@dataclass
class Tensor:
    array: np.ndarray
    role: str = "constant"  # or "input", "state" or "result"
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    type: str | None = None  # if it is not the array's


def fed(array, *quantization):
    return Tensor(np.asarray(array), "input", *quantization)


def state(*shape):
    return Tensor(np.zeros(shape, np.float32), "state")


def result(dtype=np.float32, *quantization, shape=()):
    return Tensor(np.zeros(shape, dtype), "result", *quantization)


def table(name, /, **fields):
    made = getattr(schema, f"{name}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


def options(name, activation=None, **fields):
    return table(f"{name}Options", **fields, **({"fusedActivationFunction": activation} if activation else {}))


class Net:
    def __init__(self):
        self.model = table("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")])
        self.feeds = {}
        self.graph = self.subgraph()

    def subgraph(self):
        self.model.subgraphs.append(table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[]))
        return self.model.subgraphs[-1]

    def tensor(self, given, graph=None):
        graph = graph or self.graph
        if given is None or type(given) is int:
            return -1 if given is None else given
        given = given if isinstance(given, Tensor) else Tensor(np.asarray(given))
        index, array = len(graph.tensors), given.array
        kind = getattr(schema.TensorType, given.type or array.dtype.name.upper())
        tensor = table("Tensor", name=f"t{index}", shape=list(array.shape), type=kind, hasRank=True)
        tensor.isVariable = given.role == "state"
        if given.scale is not None:
            scales = np.atleast_1d(given.scale).astype(np.float32)
            zero_points = np.resize(given.zero_point, scales.size).astype(np.int64)
            tensor.quantization = table(
                "QuantizationParameters", scale=scales, zeroPoint=zero_points, quantizedDimension=given.axis
            )
        if given.role == "constant":
            data = np.frombuffer(array.tobytes(), np.uint8)
            data = (data[::2] & 15) | (data[1::2] << 4) if given.type == "INT4" else data
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(table("Buffer", data=data))
        elif given.role == "input":
            graph.inputs.append(index)
            if graph is self.graph:
                self.feeds[tensor.name] = array
        graph.tensors.append(tensor)
        return index

    def add(self, kind, inputs, options=None, results=None, graph=None, custom=None):
        """Add an operator, whose results become the graph's outputs."""
        graph, code = graph or self.graph, getattr(schema.BuiltinOperator, "CUSTOM" if custom else kind)
        self.model.operatorCodes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom and kind)
        )
        self.model.operatorCodes[-1].version = 2 if kind == "BROADCAST_TO" else 1  # its oldest version
        operator = table(
            "Operator", opcodeIndex=len(self.model.operatorCodes) - 1, customOptions=custom and list(custom)
        )
        operator.inputs = [self.tensor(x, graph) for x in inputs]
        graph.outputs = operator.outputs = [self.tensor(y, graph) for y in results or [result()]]
        name = type(options).__name__[:-1]
        if hasattr(schema.BuiltinOptions, name):
            operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, name), options
        elif options:
            operator.builtinOptions2Type, operator.builtinOptions2 = getattr(schema.BuiltinOptions2, name), options
        graph.operators.append(operator)
        return operator.outputs

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def single(*arguments, **settings):
    net = Net()
    net.add(*arguments, **settings)
    return net


def interpreter_for(content):
    kernels = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    with warnings.catch_warnings(action="ignore"):
        return tf.lite.Interpreter(model_content=content, experimental_op_resolver_type=kernels)


def interpreted(content, calls):
    """The outputs of consecutive calls, whose inputs are in the model's order."""
    interpreter, answers = interpreter_for(content), []
    for feeds in calls:
        indices = [x["index"] for x in interpreter.get_input_details()]
        for index, array in zip(indices, feeds.values(), strict=True):
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
        for index, array in zip(indices, feeds.values(), strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        answers.append([interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()])
    return answers


def converted(content, folder, **options):
    (folder / "model.tflite").write_bytes(content)
    convert(folder / "model.tflite", folder / "model.onnx", **{"verify": False} | options)
    return folder / "model.onnx"


def run_calls(path, calls):
    """The outputs of consecutive calls by name, without the state that goes from each to the next."""
    session, saved = plain_session(path, threads=1), path.with_suffix(".state.npz")
    memory, names, answers = dict(np.load(saved)) if saved.exists() else {}, [y.name for y in session.get_outputs()], []
    for feeds in calls:
        answers.append(dict(zip(names, session.run(None, feeds | memory), strict=True)))
        memory = {name: answers[-1].pop(f"{name}_next") for name in memory}
    return answers


def assert_agrees(net, folder, *, calls=1, steps=0, tolerance=1e-5, **options):
    """`steps` is how far integer results may differ, as those of two quantized kernels do."""
    content, feeds = net.content(), [net.feeds] * calls
    path = converted(content, folder, **options)
    for ours, theirs in zip(run_calls(path, feeds), interpreted(content, feeds), strict=True):
        for got, want in zip(ours.values(), theirs, strict=True):
            if steps:
                assert (got.shape, got.dtype) == (want.shape, want.dtype) and len(np.unique(want)) > 3
                assert np.abs(got.astype(int) - want).max() <= steps
            else:
                assert_close(got, want, tolerance)
    return path


def from_function(function, *specs, module=None, **settings):
    """What TensorFlow's converter makes of a function. `settings` are the converter's attributes."""
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], module or tf.Module())
    for name, value in settings.items():
        setattr(converter.target_spec if name.startswith("supported") else converter, name, value)
    return converter.convert()
