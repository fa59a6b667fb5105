"""Loads a TensorFlow Lite file: chooses the inputs and outputs, lowers what lies between, and sets up the reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onnx_ir import DataType

from converter.errors import UnsupportedModelError, UsageError, damaged, suggest
from converter.ir.builder import Builder, Skipped, Value
from converter.ir.nodes import dims_of
from converter.ir.program import MAIN, Program, ScriptReference
from converter.ir.state import declare_state
from converter.ops import fourier
from converter.ops.complex import COMPLEX_PARTS, Complex
from converter.options import SourceOptions
from converter.system.source import Source

from ..common.inputs import Declared, add_inputs
from ..common.state import Memory
from ..tensorflow.lowering.model import output_tensor
from .custom import custom_options
from .flex import is_flex, replace_builtin_twins
from .model import Model, Operator, Signature, Tensor
from .reading import read_model
from .rules.detection import POSTPROCESSING
from .variables import Store, Variable
from .walk import Walk

_DEFAULT_SIGNATURE = "serving_default"
# Older interpreters have them, but run even those that no output needs, which might write files or call Python.
_NO_FLEX = "the interpreter's Python package cannot run Flex operators; give --expect FILE.npz"
# The variables that carry over between calls, each with the axes whose size may change.
_State = dict[Variable, set[int]]


def load(source: Source, options: SourceOptions) -> Program:
    assert source.path is not None
    model = read_model(source.path)
    has_flex = any(is_flex(operator) for graph in model.subgraphs for operator in graph.operators)
    replace_builtin_twins(model)
    key, whole = _choose_signature(model, options)
    if not whole.outputs:
        raise damaged(source.path, "its graph has no outputs")
    ends = _cut(model, whole, options)
    # A variable is a constant unless a call changes it. That shows only while lowering, which then starts again.
    state: _State = {}
    while True:
        b, store = Builder(), Store()
        memory = Memory(b, [*ends.inputs, *ends.outputs])
        results = _lower(Walk(b, model, store), ends, state, memory, options)
        found = state | {x: _resized_axes(store, x) | state.get(x, set()) for x in store.written if x in store.first}
        if found == state:
            break
        state = found
    b.check()
    outputs = {name: output_tensor(b, name, y) for name, y in zip(ends.outputs, results, strict=True)}
    for variable in state:
        memory.keep(variable, store.current[variable])
    program = Program("tensorflow", "tflite", {MAIN: b.finish(outputs | memory.outputs())})
    declare_state(program, memory.first_values)
    program.reference = _NO_FLEX if has_flex else _reference(source.path, model, key, ends, options)
    if any(tensor.quantization for graph in model.subgraphs for tensor in graph.tensors):
        points = {name: y.quantization and y.quantization.zero_point for name, y in ends.outputs.items()}
        program.zero_points = {name: int(point.numpy()) for name, point in points.items() if point and not point.dims}
    return program


def _resized_axes(store: Store, variable: Variable) -> set[int]:
    before = store.first[variable].dims
    after = dims_of(store.current[variable]) if variable in store.current else before
    if after is None or len(after) != len(before):
        raise UnsupportedModelError(f"a call changes the rank of '{variable.name}', and ONNX must state it")
    return {axis for axis, size in enumerate(before) if after[axis] != size}


def _choose_signature(model: Model, options: SourceOptions) -> tuple[str | None, Signature]:
    keys = sorted(model.signatures)
    if options.signature and options.signature not in keys:
        raise UsageError(f"the model has no signature '{options.signature}'", suggest(options.signature, keys))
    if not keys:
        main = model.subgraphs[0]
        return None, Signature(0, {x.name: x for x in main.inputs}, {y.name: y for y in main.outputs})
    key = options.signature or (keys[0] if len(keys) == 1 else _DEFAULT_SIGNATURE)
    if key not in keys:
        listing = "use --signature with one of " + ", ".join(f"'{key}'" for key in keys)
        raise UsageError(f"the model has {len(keys)} signatures, and none is the default", listing)
    return key, model.signatures[key]


def _cut(model: Model, whole: Signature, options: SourceOptions) -> Signature:
    """Apply `--input-tensor` and `--output-tensor`. Inputs that are then not needed are dropped."""
    if not options.input_tensors and not options.output_tensors:
        return whole
    graph = model.subgraphs[whole.subgraph]
    known = {tensor.name: tensor for tensor in graph.tensors} | whole.outputs | whole.inputs
    for name in (*options.input_tensors, *options.output_tensors):
        if name not in known:
            raise UsageError(f"the model has no tensor '{name}'", suggest(name, known))
    cuts = {name: known[name] for name in options.input_tensors}
    outputs = {name: known[name] for name in options.output_tensors} or whole.outputs
    operators = Walk(Builder(), model, Store()).needed(graph, set(cuts.values()), list(outputs.values()))
    used = {*outputs.values(), *(x for operator in operators for x in operator.inputs)} - set(cuts.values())
    return Signature(whole.subgraph, cuts | {name: x for name, x in whole.inputs.items() if x in used}, outputs)


def _lower(walk: Walk, ends: Signature, state: _State, memory: Memory, options: SourceOptions) -> Sequence[Any]:
    """The outputs' values. There are none if an operator was refused."""
    b, graph = walk.b, walk.subgraph(ends.subgraph)
    given = _add_inputs(b, ends.inputs, options)
    walk.initialize(graph)
    for variable in state:
        first = b.array(walk.store.read(b, variable), variable.name)
        dims = [None if axis in state[variable] else size for axis, size in enumerate(first.shape)]
        walk.store.current[variable] = memory.recall(variable, variable.name, first, dims)
    try:
        return walk.run(graph, given, list(ends.outputs.values()))
    except Skipped:
        return []


def _add_inputs(b: Builder, inputs: Mapping[str, Tensor], options: SourceOptions) -> dict[Tensor, Value | Complex]:
    """`--input-shape` may change any size, as resizing an input does in the interpreter."""
    shapes = options.shapes_for(list(inputs))
    declared: dict[str, Declared] = {}
    for name, x in inputs.items():
        if x.dtype == DataType.UNDEFINED:
            raise UnsupportedModelError(f"ONNX has no type for the input '{name}'", "start at another tensor")
        dims = (*x.shape, 2) if x.dtype in COMPLEX_PARTS else x.shape
        declared[name] = COMPLEX_PARTS.get(x.dtype, x.dtype), dims if x.has_rank or name not in shapes else None
    values = add_inputs(b, declared, options)
    return {
        x: Complex(*fourier.unpack(b, values[name])) if x.dtype in COMPLEX_PARTS else values[name]
        for name, x in inputs.items()
    }


def _rows_per_box(postprocessing: Operator) -> Any:
    options = custom_options(postprocessing)
    return 1 if options.get("use_regular_nms") else options.get("max_classes_per_detection")


def _reference(
    path: Path, model: Model, key: str | None, ends: Signature, options: SourceOptions
) -> ScriptReference | str:
    if options.input_tensors:
        return "the interpreter cannot start a model at an inner tensor"
    graph = model.subgraphs[ends.subgraph]
    index = {tensor: position for position, tensor in enumerate(graph.tensors)}
    request = {
        "file": str(path.absolute()),
        "signature": key,
        "subgraph": ends.subgraph,
        "inputs": {name: index[x] for name, x in ends.inputs.items()},
        "outputs": {name: index[y] for name, y in ends.outputs.items()},
        "outputs_are_inner": bool(options.output_tensors),
        "tensors": {tensor.name: position for tensor, position in index.items()},
        "detections": [
            [*(index[y] for y in operator.outputs), _rows_per_box(operator)]
            for operator in graph.operators
            if operator.kind == POSTPROCESSING
        ],
    }
    return ScriptReference(Path(__file__).with_name("reference.py"), "tensorflow", request)
