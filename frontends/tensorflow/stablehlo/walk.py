"""Runs through a StableHLO program in order, and applies the rules. Calls are inlined."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Skipped, Value
from converter.system import limits

from ..lowering.control_flow import flattened, rebuilt
from .program import Body, Operation, Region, Variable, sole_operator
from .rules import apply, rule

Scope = ChainMap[Variable, Any]
_REFUSED = object()  # in place of the results of an operation that was refused
_SHAPE_ASSERTION = "shape_assertion"


def lower_module(
    b: Builder, functions: Mapping[str, Region], inputs: Sequence[Any], platforms: Sequence[str], *, check_shapes: bool
) -> list[Any]:
    main, arguments = functions["main"], list(inputs)
    if len(platforms) > 1:  # the first argument chooses among them
        index = platforms.index("CPU") if "CPU" in platforms else 0
        arguments.insert(0, b.const(index, main.parameters[0].type.dtype))
    for argument, parameter in zip(arguments, main.parameters, strict=True):
        if isinstance(argument, Value):
            _check_fixed_sizes(b, argument, parameter)
    return _Walk(b, functions, check_shapes).run(main, arguments, ChainMap())


def _check_fixed_sizes(b: Builder, x: Value, parameter: Variable) -> None:
    """A SavedModel may declare a size as dynamic although its StableHLO was compiled for one value."""
    for axis, (given, size) in enumerate(zip(b.shape(x), parameter.type.dims, strict=True)):
        if size is not None and given != size:
            b.require(b.Equal(b.const(given), size), f"axis {axis} of {x.name or 'an argument'} has the size {size}")


class _Walk:
    def __init__(self, b: Builder, functions: Mapping[str, Region], check_shapes: bool) -> None:
        self.b, self._functions, self._check_shapes = b, functions, check_shapes
        self._steps = 0

    def run(self, region: Region, arguments: Sequence[Any], outer: Scope) -> list[Any]:
        limits.check("the nesting of functions", len(outer.maps), limits.NESTING)
        scope = outer.new_child(dict(zip(region.parameters, arguments, strict=True)))
        for operation in region.operations:
            self._steps += 1
            limits.check("the number of operators, counting each call", self._steps, limits.NODES)
            results = [_REFUSED] * len(operation.outputs)
            with self.b.lowering(operation.kind, operation.name):
                results = self._lower(operation, _values(operation.inputs, scope), scope)
            scope.update(zip(operation.outputs, results, strict=True))
        return _values(region.results, scope)

    def _lower(self, operation: Operation, inputs: list[Any], scope: Scope) -> list[Any]:
        kind, attributes = operation.kind, dict(operation.attributes)
        if kind == "composite" and attributes["name"] in rule:
            kind, attributes = attributes["name"], dict(attributes.get("composite_attributes", {}))
        if kind in ("call", "composite"):
            return self.run(self._functions[attributes["callee" if kind == "call" else "decomposition"]], inputs, scope)
        if kind == "while":
            return self._loop(operation.regions, inputs, scope)
        if kind in ("if", "case"):
            return self._branch(operation, inputs[0], scope)
        if kind == _SHAPE_ASSERTION and not self._check_shapes:
            return []
        if any(y.type.dtype == DataType.UNDEFINED for y in operation.outputs) and kind in rule:
            raise Refusal("its result is a token, a tuple, or of a type that ONNX lacks")
        called = (self._functions[name] for name in attributes.pop("called_computations", ()))
        for region in (*operation.regions, *called):
            attributes["body"] = self._body(region, scope)
        return apply(self.b, kind, inputs, attributes, [y.type for y in operation.outputs])

    def _body(self, region: Region, scope: Scope) -> Body:
        def evaluate(arguments: Sequence[Any], wanted: list[Variable]) -> list[Any]:
            return self.run(region._replace(results=wanted), arguments, scope)

        return Body(lambda arguments: evaluate(arguments, region.results), sole_operator(region), region, evaluate)

    def _loop(self, regions: Sequence[Region], inputs: list[Any], scope: Scope) -> list[Any]:
        b, (condition, body) = self.b, regions
        # Weights pass through the body unchanged. Leave them outside, where they stay constants.
        ports = [
            port for port, pair in enumerate(zip(body.parameters, body.results, strict=True)) if len(set(pair)) > 1
        ]
        forms = [inputs[port] for port in ports]

        def arguments(tensors: Sequence[Value]) -> list[Any]:
            changed = dict(zip(ports, rebuilt(iter(tensors), forms), strict=True))
            return [changed.get(port, x) for port, x in enumerate(inputs)]

        def iteration(_: Value, *tensors: Value) -> list[Value]:
            results = self.run(body, arguments(tensors), scope)
            after = flattened(b, [results[port] for port in ports], forms)
            # StableHLO's loops keep their shapes, which inference may be unable to prove.
            after = [b.assume_shape(new, b.dims(old)) for new, old in zip(after, tensors, strict=True)]
            return [*self.run(condition, arguments(after), scope), *after]

        (keep_going,) = self.run(condition, inputs, scope)
        return arguments(b.loop(None, keep_going, flattened(b, forms, forms), iteration)) if ports else inputs

    def _branch(self, operation: Operation, selector: Value, scope: Scope) -> list[Any]:
        """An index that names no branch chooses the last."""
        b, branches = self.b, operation.regions
        forms: list[Any] = []

        def branch(index: int) -> list[Value]:
            results = self.run(branches[index], [], scope)
            forms[:] = results
            return flattened(b, results, forms) or [b.const(0)]  # ONNX's If needs a result

        def from_branch(index: int) -> list[Value]:
            if index == len(branches) - 1:
                return branch(index)
            test = selector if operation.kind == "if" else b.Equal(selector, index)
            return b.if_(test, lambda: branch(index), lambda: from_branch(index + 1))

        tensors = from_branch(0)
        return rebuilt(iter(tensors), forms)


def _values(variables: Sequence[Variable], scope: Scope) -> list[Any]:
    values = [scope[variable] for variable in variables]
    if any(value is _REFUSED for value in values):
        raise Skipped
    return values
