"""Lowers a traced module's expressions, inlining the graphs of the modules that it calls."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from converter.errors import BAD_VALUE_ERRORS, Refusal, UnreadableModelError, first_line
from converter.ir.builder import Builder, Skipped, Value
from converter.ir.program import ScriptReference
from converter.ir.weights import weight_of
from converter.options import SourceOptions
from converter.system import limits

from ...common.checks import expect, expect_each
from ...common.inputs import Declared, add_inputs
from ...common.pickles import Global, Record
from ...common.state import Memory
from ..element_types import Quantized, stored_type
from ..network import Lowered
from ..rules.quantization import converted, dequantized, integers, quantization_of
from .reader import Contents, Layer, arguments, global_named, graph_of, read_module, type_of
from .releases import upgraded
from .rules import rule

_PREFIXES = {
    "megengine.functional.quantized": "F.quantized",
    "megengine.functional.": "F",
    "megengine.module.qat.": "M.qat",
    "megengine.module.quantized.": "M.quantized",
    "megengine.module.": "M",
    "megengine.quantization.": "Q",
    "megengine.traced_module.fake_quant": "Q",
    "megengine.core._imperative_rt.ops": "builtin",
}
_WRITES = re.compile(r"__(setitem|i(add|sub|mul|matmul|truediv|floordiv|mod|pow|lshift|rshift|and|or|xor))__")
# If these have nothing to do, they return their input object, so a later in-place write changes both.
_MAY_RETURN_INPUT = (
    "F.dropout", "M.Dropout", "M.QuantStub", "M.DequantStub", "M.qat.DequantStub", "Tensor.__pos__", "Tensor.astype",
)  # fmt: skip


class TracedModule:
    def __init__(self, path: Path, options: SourceOptions) -> None:
        self.path = path
        self.root = read_module(path)
        self.notes: list[str] = []
        self._changed: set[Record] = set()  # the module's own tensors that a call writes to
        with _well_formed(path):
            self.graph = graph_of(self.root)
            nodes = {str(node.state["_name"]): node.state for node in self.graph["_inputs"][1:]}
            self.types = {name: type_of(node["_dtype"]) for name, node in nodes.items()}
            self.inputs: Mapping[str, Declared] = {
                name: (
                    stored_type(self.types[name]),
                    _input_shape(node["_shape"]),
                )
                for name, node in nodes.items()
            }
            self.outputs: dict[str, Record] = {}
            for index, node in enumerate(self.graph["_outputs"]):
                name = str(node.state["_name"])
                self.outputs[name if name not in self.outputs else f"{name}_{index}"] = node

    def lower(self, options: SourceOptions) -> Lowered:
        known = len(self._changed)
        lowered = self._lower(options)
        # A tensor may be read before it is written to, so start again once it is known to be state.
        return lowered if len(self._changed) == known else self._lower(options)

    def _lower(self, options: SourceOptions) -> Lowered:
        b = Builder()
        lowering = _Lowering(b, self.path, memory := Memory(b, [*self.inputs, *self.outputs]), self._changed)
        fed = add_inputs(b, self.inputs, options)
        inputs = [_Box(dequantized(b, value, self.types[name])) for name, value in fed.items()]
        with _well_formed(self.path):
            results = lowering.inline(lowering.contents.plain(self.root), inputs, "")
            b.check()
            outputs = {}
            for (name, node), result in zip(self.outputs.items(), results, strict=True):
                expect(result.value, Value | int | float, f"the output '{name}'")
                grid = quantization_of(result.value) if _is_quantized(node) else None
                outputs[name] = integers(b, result.value, grid) if grid else b.const(result.value)
            return Lowered(b.finish(outputs | lowering.next_state()), memory.first_values)

    def reference(self, script: Path, options: SourceOptions) -> ScriptReference | str:
        if not options.trust_code:
            return "MegEngine can run code when it loads a traced module; --trust-code allows that"
        request = {
            "path": str(self.path.absolute()),
            "format": "tm",
            "inputs": [*self.inputs],
            "outputs": [*self.outputs],
        }
        return ScriptReference(script, "megengine", request)


@contextlib.contextmanager
def _well_formed(path: Path) -> Iterator[None]:
    """Report a missing or invalid part of the pickle as a corrupt file."""
    try:
        yield
    except (*BAD_VALUE_ERRORS, Skipped) as error:
        raise UnreadableModelError(
            f"{path} is corrupt: it is not a valid traced module ({first_line(error)})", "save it again"
        ) from error


def _input_shape(shape: Any) -> list[int]:
    sizes = [int(size) for size in expect_each(shape, int, "an input's shape")]
    if not all(0 <= size < 2**32 for size in sizes):
        raise ValueError(f"an input has the shape {sizes}")
    return sizes


def _is_quantized(node: Record) -> bool:
    return node.state.get("_dtype") is not None and isinstance(type_of(node.state["_dtype"]), Quantized)


def _short_name(kind: Global) -> str:
    """The name that users write, such as `F.relu`. A name from outside MegEngine is kept in full."""
    prefix = next((short for package, short in _PREFIXES.items() if kind.module.startswith(package)), kind.module)
    return f"{prefix}.{kind.name}"


def _writes_in_place(expression: Record) -> bool:
    if expression.kind.name == "CallFunction":
        return _short_name(global_named(expression.state["func"])) == "F.scatter"
    return bool(_WRITES.fullmatch(expression.state.get("method", "")))


def _needed(graph: Mapping[str, Any]) -> list[Record]:
    wanted, needed = set(graph["_outputs"]), []
    for expression in reversed(graph["_exprs"]):
        results = expression.state["outputs"] or ()
        if wanted.intersection(results) or (results and _writes_in_place(expression)):
            needed.append(expression)
            wanted.update(expression.state["inputs"])
    return needed[::-1]


def _flattened(results: Any) -> list[Any]:
    return [leaf for part in results for leaf in _flattened(part)] if isinstance(results, list | tuple) else [results]


@dataclass
class _Box:
    """A mutable box for a node's value, so that an in-place write in a submodule also changes the caller's tensor."""

    value: Any  # None if the expression that produces it was refused
    tensor: Record | None = None  # if it is one of the module's own


class _Lowering:
    """Lowers expressions.

    Values are recorded for verification as `scope/node`, where each enclosing module call adds the name of its first
    result to the scope.
    """

    def __init__(self, b: Builder, path: Path, memory: Memory, changed: set[Record]) -> None:
        self.b, self._memory, self._changed = b, memory, changed
        self._own: dict[Record, _Box] = {}
        self.contents = Contents(b, path)
        self.count = self.depth = 0

    def inline(self, module: Layer, inputs: Sequence[_Box], scope: str) -> list[_Box]:
        graph = graph_of(module.record)
        known: dict[Record, _Box] = defaultdict(lambda: _Box(None))
        known.update(zip(graph["_inputs"], [_Box(module), *inputs], strict=True))
        self.count += len(graph["_exprs"])
        limits.check("the number of expressions", self.count, limits.NODES)
        limits.check("the nesting of modules", self.depth, limits.NESTING)
        for expression in _needed(graph):
            nodes = expression.state["outputs"]
            given = [known[node] for node in expression.state["inputs"]]
            operator, name = self._origin(expression, [each.value for each in given], module)
            with self.b.lowering(operator, name):
                results = self._results(expression, operator, given, scope)
                known.update(zip(nodes, results, strict=True))
                for node, result in zip(nodes, results, strict=True):
                    if isinstance(result.value, Value):
                        self.b.record(result.value, f"{scope}{node.state['_name']}")
        return [known[node] for node in graph["_outputs"]]

    def _boxed(self, attribute: Any) -> _Box:
        """All reads of one of the module's tensors share a box. If the module writes to it, it starts as an input."""
        tensor = self.contents.records.get(attribute) if isinstance(attribute, Value) else None
        if tensor is None:
            return _Box(attribute)
        if tensor not in self._own:
            if tensor in self._changed:
                if (first := weight_of(attribute)) is None:
                    raise Refusal("the module writes to this quantized tensor", "keep it in floats")
                attribute = self._memory.recall(tensor, attribute.name or "state", first.numpy())
            self._own[tensor] = _Box(attribute, tensor)
        return self._own[tensor]

    def next_state(self) -> dict[str, Value]:
        for tensor, box in self._own.items():
            self._memory.keep(tensor, box.value)
        return self._memory.outputs()

    def _origin(self, expression: Record, operands: Sequence[Any], module: Layer) -> tuple[str, str]:
        state = expression.state
        name = f"{module.path}.{state['outputs'][0].state['_name']}".lstrip(".")
        match expression.kind.name:
            case "CallFunction":
                return _short_name(global_named(state["func"])), name
            case "Apply":
                settings = expect(state["opdef_state"], dict, "an operator's settings")
                return _short_name(expect(settings["opdef_type"], Global, "an operator's type")), name
            case "CallMethod" if state["method"] != "__call__":
                return f"Tensor.{state['method']}", name
            case "CallMethod" if isinstance(operands[0], Layer):
                return _short_name(operands[0].kind), operands[0].path or name
        return expression.kind.name, name

    def _results(self, expression: Record, operator: str, given: list[_Box], scope: str) -> list[_Box]:
        state, kind, operands = expression.state, expression.kind.name, [each.value for each in given]
        if kind == "Constant":
            return [_Box(self.contents.plain(state["value"]))]
        if kind == "GetAttr":
            return [self._boxed(self._attribute(operands[0], expect(state["name"], str, "an attribute's name")))]
        if (
            state.get("method") == "__call__"
            and isinstance(operands[0], Layer)
            and operands[0].kind.name == "TracedModule"
        ):
            self.depth += 1
            try:
                return self.inline(operands[0], given[1:], f"{scope}{state['outputs'][0].state['_name']}/")
            finally:
                self.depth -= 1
        results = self._apply_rule(expression, operator, operands)
        target = next((each for each in given if isinstance(each.value, Value)), _Box(None))
        if _writes_in_place(expression):
            if target.tensor is not None:
                self._changed.add(target.tensor)
            (target.value,) = results
            return [target]
        return [
            target if operator in _MAY_RETURN_INPUT and result is target.value else _Box(result) for result in results
        ]

    def _apply_rule(self, expression: Record, operator: str, operands: list[Any]) -> list[Any]:
        if not re.match(r"(F|M|Q|Tensor|builtin|CallMethod)\b", operator) and operator not in rule:
            raise Refusal(
                "it was registered as a leaf, so its code is not in the file",
                "trace the model without registering it, or add a rule with --plugin FILE.py",
            )
        if operator != "CallMethod":
            rule.require(operator)
        if any(operand is None for operand in operands):
            raise Skipped
        results = _flattened(rule.apply(operator, self.b, *self._arguments(expression, operator, operands)))
        nodes = expression.state["outputs"]
        return [self._typed(result, node, operands) for result, node in zip(results, nodes, strict=True)]

    def _attribute(self, owner: Any, path: str) -> Any:
        for name in path.split("."):
            if owner is None:
                raise Skipped
            expect(owner, Layer | list | dict, f"the owner of '{name}'")
            owner = (
                owner.get(name) if isinstance(owner, Layer) else owner[int(name) if isinstance(owner, list) else name]
            )
            if owner is None:
                raise Refusal(f"the module has no '{path}'")
        return owner

    def _arguments(
        self, expression: Record, operator: str, operands: list[Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        state = expression.state
        if expression.kind.name == "Apply":
            settings = {key: value for key, value in state["opdef_state"].items() if key not in ("opdef_type", "scope")}
            return operands, self.contents.plain(settings)
        leaves = list(operands)
        for position, constant in state["const_val"] or ():
            leaves.insert(expect(position, int, "a constant's position"), self.contents.plain(constant))
        return upgraded(operator, state.get("version"), *arguments(state["arg_def"], leaves))

    def _typed(self, result: Value, node: Record, operands: Sequence[Any]) -> Value:
        """If the node is quantized and its rule did not quantize the result, quantize it like the first input."""
        if not _is_quantized(node) or quantization_of(result):
            return result
        first = next((quantization_of(operand) for operand in operands if isinstance(operand, Value)), None)
        recorded = type_of(node.state["_dtype"])
        return converted(self.b, result, first if first and first.stored == stored_type(recorded) else recorded)
