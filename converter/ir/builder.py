"""Adds nodes to a graph. Each new value gets its type and shape at once, and small constants are folded."""

from __future__ import annotations

import contextlib
import functools
import numbers
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from converter.errors import BAD_VALUE_ERRORS, Refusal, RuleCrash, UnsupportedModelError, first_line
from converter.ir import checks, operands
from converter.ir.evaluation import small_results
from converter.ir.nodes import RANDOM, detach, dims_of, schema_for, set_dims
from converter.ir.operands import LOWERED_OPSET
from converter.ir.origins import Origin, SourceTensor, origins_of, set_origins, set_source_tensors, source_tensors
from converter.ir.shapes import inference
from converter.ir.sizes import Int, Size
from converter.ir.symbols import Dim
from converter.ir.weights import Array, Weight, array_of, constant
from converter.report import Problem
from converter.system import limits, ort

Value = ir.Value
Signature = tuple[ir.TypeProtocol | None, Sequence[Dim | None] | None]

_ALLOWZERO_OPSET = 14
_DEFAULT_TYPES = {"b": ir.DataType.BOOL, "i": ir.DataType.INT64, "u": ir.DataType.UINT64, "f": ir.DataType.FLOAT}


class Skipped(Exception):
    """Raise this if a node's input is missing because its producer was refused. No second problem is reported."""


class Builder:
    """`b.Conv(x, w, strides=[2, 2])` adds an ONNX operator and returns its output.

    An input may be a `Value`, a `Weight`, a numpy array, `None`, a Python number or list (which takes the type that
    the operator needs), a `Size`, or a list of ints, `Size`s and integer values. A setting of `None` is left out.
    """

    def __init__(self, opset: int = LOWERED_OPSET) -> None:
        self.opset = opset
        self.origins: Sequence[Origin] = ()
        self.problems: dict[Problem, None] = {}
        self._opsets = {"": opset}
        self._anchor: ir.Node | None = None
        self._made: ChainMap[Any, list[Value]] = ChainMap()
        self._node_count = 0
        self._first_cause: BaseException | None = None

    @functools.cached_property
    def _graph(self) -> ir.Graph:
        return ir.Graph([], [], nodes=[], name="main")

    @classmethod
    def before(cls, node: ir.Node, *fused: ir.Node, opset: int | None = None) -> Builder:
        """A builder for a rewrite. It inserts nodes before `node`, and gives them the origins of `fused` and `node`."""
        assert node.graph is not None
        b = cls(opset or node.version or LOWERED_OPSET)
        b._graph, b._anchor, b.origins = node.graph, node, origins_of(*fused, node)
        return b

    @classmethod
    def at_end(cls, graph: ir.Graph, opset: int | None) -> Builder:
        """A builder that adds to the end of an existing graph."""
        b = cls(opset or LOWERED_OPSET)
        b._graph = graph
        return b

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **settings: self.node(op_type, inputs, settings)[0]

    def Reshape(self, x: Any, shape: Any, **settings: Any) -> Value:
        """A literal 0 in `shape` copies the input's size, as in ONNX. A computed size of 0 means an empty axis."""
        x = self.const(x)
        if isinstance(shape, list | tuple) and not settings.get("allowzero") and self.opset >= _ALLOWZERO_OPSET:
            dims = dims_of(x) or ()
            computed = [(axis, size) for axis, size in enumerate(shape) if isinstance(size, Size | Value)]
            if not all(isinstance(size, Size) and size.symbol in dims[axis : axis + 1] for axis, size in computed):
                shape = [self.dim(x, axis) if size == 0 else size for axis, size in enumerate(shape)]
                settings["allowzero"] = 1
        return self.node("Reshape", [x, shape], settings)[0]

    def node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        settings: Mapping[str, Any] | None = None,
        outputs: int = 1,
        domain: str = "",
    ) -> list[Value]:
        """Add an operator with any number of outputs. Repeating a call returns the values of the first one."""
        opset = self._opsets.setdefault(domain, 3)  # the only other standard domain is ai.onnx.ml
        if schema_for(op_type, opset, domain) is None:
            raise Refusal(f"opset {opset} has no {op_type}")
        given, attributes = operands.arrange(op_type, domain, opset, inputs, settings or {})
        values = [
            x if x is None or isinstance(x, Value) else self.const(x, self._type_for(op_type, domain, given, index))
            for index, x in enumerate(given)
        ]
        key = (op_type, *values, outputs, *((a.name, _hashable(a)) for a in attributes))
        if key in self._made and op_type not in RANDOM:
            return list(self._made[key])
        node = ir.Node(domain, op_type, values, attributes, num_outputs=outputs, version=opset)
        try:
            inference.infer_node(node)
        except Refusal:
            detach(node)
            raise
        if (folded := small_results(node)) is not None:
            detach(node)
            self._made[key] = [self.const(array) for array in folded]
        else:
            self._add(node)
            self._made[key] = list(node.outputs)
        return list(self._made[key])

    def _type_for(self, op_type: str, domain: str, inputs: Sequence[Any], index: int) -> ir.DataType | None:
        if isinstance(inputs[index], Weight | np.ndarray):
            return None
        return operands.literal_type(op_type, domain, self._opsets[domain], inputs, index)

    def _add(self, node: ir.Node) -> None:
        self._node_count += 1
        limits.check("the number of nodes", self._node_count, limits.NODES)
        set_origins(node, self.origins)
        if self._anchor is not None and self._anchor.graph is self._graph:
            self._graph.insert_before(self._anchor, node)
        else:
            self._graph.append(node)

    # Values

    def input(self, name: str, dtype: ir.DataType, dims: Sequence[Dim | None]) -> Value:
        value = Value(name=name, type=ir.TensorType(dtype))
        set_dims(value, dims)
        self._graph.inputs.append(value)
        return value

    def const(self, data: Any, dtype: ir.DataType | None = None, *, name: str | None = None) -> Value:
        """A value for anything that may be an input. Python floats default to float32, and ints to int64.

        Give a weight its `name` in the source: the output file keeps it.
        """
        if isinstance(data, Value | Size):
            return self.cast(data if isinstance(data, Value) else data.scalar(), dtype)
        if isinstance(data, Weight):
            return constant(data.cast(dtype or data.dtype), name)
        if isinstance(data, list | tuple) and any(isinstance(x, Size | Value) for x in data):
            parts = [self._vector(x) for x in data]
            return self.cast(parts[0] if len(parts) == 1 else self.Concat(*parts, axis=0), dtype)
        array = np.asarray(data)
        if array.dtype.kind == "O" and not all(isinstance(x, str | bytes | numbers.Number) for x in array.flat):
            found = next(x for x in array.flat if not isinstance(x, str | bytes | numbers.Number))
            raise Refusal(f"it needs a tensor or a number, and got {'None' if found is None else type(found).__name__}")
        if dtype is None and not isinstance(data, np.ndarray | np.generic):
            dtype = _DEFAULT_TYPES.get(array.dtype.kind) if array.size else ir.DataType.INT64
        if dtype is not None and dtype != ir.DataType.STRING:
            if array.dtype.kind in "SU":
                raise Refusal("it needs a tensor or a number, and got text")
            with np.errstate(all="ignore"):
                array = array.astype(dtype.numpy(), copy=False)
        if name is not None or array.size > 8 or array.dtype.kind in "OSU":
            return constant(array, name)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = [constant(array)]
        return self._made[key][0]

    def _vector(self, part: Int | Value) -> Value:
        if isinstance(part, Value):
            part = self.cast(part, ir.DataType.INT64)
            return part if self.rank(part) == 1 else self.Reshape(part, [-1])
        return part.vector if isinstance(part, Size) else self.const([part], ir.DataType.INT64)

    def cast(self, x: Value, dtype: ir.DataType | None) -> Value:
        return x if dtype is None or x.dtype == dtype else self.Cast(x, to=dtype)

    def dtype(self, x: Value) -> ir.DataType:
        if x.dtype is None:
            raise Refusal("the element type of one of its inputs is not known")
        return x.dtype

    def array(self, x: Value, what: str) -> Array:
        """The array of an input that must be a constant. `what` names the input in the error if it is not."""
        array = array_of(x)
        if array is None:
            raise Refusal(
                f"'{what}' is computed at run time, and ONNX needs a constant",
                "give the inputs fixed shapes with --input-shape, so that it can be folded",
            )
        return array

    # Shapes

    def dims(self, x: Value) -> tuple[Dim, ...]:
        """The proven shape. This adds no node. Dynamic sizes are strings, and equal strings mean equal sizes."""
        dims = dims_of(x)
        if dims is None:
            raise Refusal("the rank of one of its inputs is not known", "give the inputs' shapes with --input-shape")
        return dims

    def rank(self, x: Value) -> int:
        return len(self.dims(x))

    def dim(self, x: Value, axis: int) -> Int:
        """The size of one axis, for use in arithmetic: an `int` if it is fixed, otherwise a `Size`."""
        size = self.dims(x)[axis]
        if isinstance(size, int):
            return size
        # All tensors with this size share one Shape node, so that passes remain free to rewrite the later tensors.
        if ("size", size) not in self._made:
            self._made["size", size] = [self.Gather(self.Shape(x), [axis % self.rank(x)], axis=0)]
        return Size(self, self._made["size", size][0])

    def shape(self, x: Value) -> list[Int]:
        return [self.dim(x, axis) for axis in range(self.rank(x))]

    def size(self, x: Value) -> Int:
        """Turn a one-element integer tensor into an `int` or a `Size`, for use in arithmetic."""
        array = array_of(x)
        return Size(self, self._vector(x)) if array is None else int(array.reshape(()))

    def max(self, *sizes: Int) -> Int:
        return self.size(self.Max(*([size] for size in sizes)))

    def min(self, *sizes: Int) -> Int:
        return self.size(self.Min(*([size] for size in sizes)))

    def assume_shape(self, x: Value, dims: Sequence[Dim | Size | None]) -> Value:
        """Record sizes that the source framework guarantees, but that shape inference could not prove.

        What holds inside a branch says nothing about a value from outside it.
        """
        if (producer := x.producer()) is not None and (len(self._made.maps) == 1 or producer.graph is self._graph):
            inference.refine(x, [size.symbol if isinstance(size, Size) else size for size in dims])
        return x

    # Control flow. A body may use outer values, and is built by calling a function.

    def if_(
        self, condition: Any, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        condition = self.const(condition, ir.DataType.BOOL)
        if (known := array_of(condition)) is not None:
            return list(then() if known.item() else otherwise())
        branches = {"then_branch": self.body([], then), "else_branch": self.body([], otherwise)}
        return self.node("If", [condition], branches, len(branches["then_branch"].outputs))

    def loop(
        self, count: Any, condition: Any, initial: Sequence[Value], step: Callable[..., Sequence[Any]]
    ) -> list[Value]:
        """ONNX's Loop; `count` or `condition` may be `None`. Returns the last carried values, then the stacked ones.

        `step(iteration, *carried)` returns `[keep_going, *carried, *to_stack]`. It is called again, with looser shapes,
        whenever a carried value's shape proves to change.
        """
        counters: list[Signature] = [(ir.TensorType(ir.DataType.INT64), ()), (ir.TensorType(ir.DataType.BOOL), ())]
        body = self._loop_body(counters, initial, [], 1, lambda iteration, _, *carried: step(iteration, *carried))
        count = None if count is None else self.const(count, ir.DataType.INT64)
        condition = self.const(True if condition is None else condition, ir.DataType.BOOL)
        return self.node("Loop", [count, condition, *initial], {"body": body}, len(body.outputs) - 1)

    def scan(
        self, initial: Sequence[Value], scanned: Sequence[Value], step: Callable[..., Sequence[Value]], **settings: Any
    ) -> list[Value]:
        """ONNX's Scan along axis 0. Both this and `step(*carried, *slices)` return `[*carried, *to_stack]`."""
        slices: list[Signature] = [(ir.TensorType(self.dtype(x)), self.dims(x)[1:]) for x in scanned]
        body = self._loop_body([], initial, slices, 0, step)
        settings |= {"body": body, "num_scan_inputs": len(scanned)}
        results = self.node("Scan", [*initial, *scanned], settings, len(body.outputs))
        for stacked, one in zip(results[len(initial) :], body.outputs[len(initial) :], strict=True):
            if (dims := dims_of(one)) is not None and "scan_output_axes" not in settings:
                self.assume_shape(stacked, [self.dims(scanned[0])[0], *dims])
        return results

    def _loop_body(
        self,
        leading: Sequence[Signature],
        initial: Sequence[Value],
        trailing: Sequence[Signature],
        first_result: int,
        step: Callable[..., Sequence[Any]],
    ) -> ir.Graph:
        carried: list[Signature] = [(x.type, dims_of(x)) for x in initial]
        while True:
            body = self.body([*leading, *carried, *trailing], step)
            results = body.outputs[first_result : first_result + len(initial)]
            kept = [(kind, _unchanged_dims(dims, dims_of(x))) for (kind, dims), x in zip(carried, results, strict=True)]
            if [dims for _, dims in kept] == [dims for _, dims in carried]:
                return body
            for node in body:
                detach(node)
            carried = list(kept)

    def body(self, inputs: Sequence[Signature], build: Callable[..., Sequence[Any]]) -> ir.Graph:
        """A subgraph whose inputs have these types and shapes, and whose outputs `build` makes from them."""
        limits.check("the nesting of control flow", len(self._made.maps), limits.NESTING)
        parameters = [Value(type=inference.copied(kind)) for kind, _ in inputs]
        for parameter, (_, dims) in zip(parameters, inputs, strict=True):
            set_dims(parameter, dims)
        outer = self._graph, self._made
        body = ir.Graph(parameters, [], nodes=[], name="body")
        self._graph, self._made = body, self._made.new_child()
        try:
            for result in build(*parameters):
                body.outputs.append(self._as_output(self.const(result)))
        finally:
            self._graph, self._made = outer
        return body

    def _as_output(self, x: Value) -> Value:
        """Return `x` if it can become another output of the current graph, otherwise an Identity of it."""
        producer = x.producer()
        if producer is not None and producer.graph is self._graph and not x.is_graph_output():
            return x
        node = ir.Node("", "Identity", [x], version=self.opset)
        inference.infer_node(node)
        self._add(node)
        return node.outputs[0]

    def require(self, condition: Any, text: str) -> None:
        """Make the model stop at run time unless every element of `condition` is true.

        `text` states what must hold, in the user's words: `height % 32 == 0`. Inside a branch or a loop, the check
        runs only when that body does.
        """
        condition = self.const(condition, ir.DataType.BOOL)
        if checks.always_holds(condition) or ("check", condition) in self._made:
            return
        if array_of(condition) is not None and len(self._made.maps) == 1 and self._anchor is None:
            raise Refusal(f"it requires {text}, which is false for every input", "check the model and --input-shape")
        self._made["check", condition] = []
        self._add(checks.check_node(condition, text, self.opset))

    # Origins and problems

    @contextlib.contextmanager
    def lowering(self, operator: str, name: str, location: str | None = None) -> Iterator[None]:
        """Attribute the nodes added inside to this source node.

        Refusals are collected, and `finish` raises them all.
        """
        outer, self.origins = self.origins, (Origin(operator, name),)
        where = f" ({location})" if location else ""
        try:
            yield
        except Skipped:
            if not self.problems:
                raise
        except UnsupportedModelError as refusal:
            own = [Problem(name, operator, refusal.message + where, refusal.hint)]
            self.problems.update(dict.fromkeys(refusal.problems or own))
            self._first_cause = self._first_cause or refusal
        except BAD_VALUE_ERRORS as error:
            message = f"its rule raised {type(error).__name__}: {first_line(error)}{where}"
            hint = "either this node is invalid, or the rule has a bug; if the model runs in its framework, report it"
            self.problems[RuleCrash(name, operator, message, hint)] = None
            self._first_cause = self._first_cause or error
        finally:
            self.origins = outer

    def record(self, x: Value, name: str, write: int = 0, permutation: Sequence[int] | None = None) -> None:
        """Record that `x` equals the source's tensor `name`, transposed by `permutation`.

        Verification compares them.
        """
        if x.producer() is not None and len(self._made.maps) == 1 and self.origins:
            tensor = SourceTensor(name, write, tuple(permutation) if permutation else None, self.origins[0])
            set_source_tensors(x, [*source_tensors(x), tensor])

    def check(self) -> None:
        """Raise one error for all the problems so far."""
        if self.problems:
            count = f"{len(self.problems)} node{'s' * (len(self.problems) > 1)}"
            error = UnsupportedModelError(f"{count} cannot be converted", None, list(self.problems))
            error.partial = ir.Model(self._graph, ir_version=ort.ir_version_for(self.opset))
            raise error from self._first_cause

    def finish(self, outputs: Mapping[str, Value]) -> ir.Model:
        self.check()
        inputs = {value.name: value for value in self._graph.inputs}
        for name, value in outputs.items():
            if inputs.get(name) is not value:
                value = self._as_output(value)
                value.name = f"{name}_output" if name in inputs else name
            self._graph.outputs.append(value)
        self._graph.opset_imports.update(self._opsets)
        return ir.Model(self._graph, ir_version=ort.ir_version_for(self.opset), producer_name="convert")


def _hashable(attribute: ir.Attr) -> Any:
    if attribute.type == ir.AttributeType.TENSOR:
        return attribute.value.dtype, attribute.value.numpy().tobytes()
    return id(attribute.value) if attribute.type == ir.AttributeType.GRAPH else repr(attribute.value)


def _unchanged_dims(assumed: Sequence[Dim | None] | None, found: Sequence[Dim] | None) -> tuple[Dim | None, ...] | None:
    if assumed is None or found is None or len(assumed) != len(found):
        return None
    return tuple(size if size == after else None for size, after in zip(assumed, found, strict=True))
