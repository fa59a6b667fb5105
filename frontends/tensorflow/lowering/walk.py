"""Walks a linked graph from its outputs, and applies the rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Skipped, Value
from converter.ir.rule_table import keywords_of
from converter.ops.complex import Complex

from ...common.order import needed_in_order
from ..files import protobuf
from ..graph.assignments import TABLES, VARIABLES
from ..graph.liveness import Users
from ..graph.nodes import Node, Tensor, resolved
from ..graph.output_names import OUTPUT_NAMES
from ..rules import rule
from ..rules.complex_numbers import apply_to_complex
from . import control_flow
from .refusals import refuse_known

CONTROL_FLOW = {
    "If": control_flow.lower_branches,
    "Case": control_flow.lower_branches,
    "While": control_flow.lower_loop,
}

# Attributes that change no result: counts of inputs, hints to kernels, and checks that can only raise an error.
INERT_ATTRIBUTES = frozenset(
    {"N", "PARAMS_RAGGED_RANK", "OUTPUT_RAGGED_RANK", "RAGGED_RANK", "num_row_partition_tensors", "use_cudnn_on_gpu",
     "grad_a", "grad_b", "grad_x", "grad_y", "a_is_sparse", "b_is_sparse", "sparse_gradient", "validate_indices",
     "incompatible_shape_error", "use_locking"}
)  # fmt: skip


def can_lower(node: Node) -> bool:
    """Whether we know this operator. Its attributes or inputs may still be refused."""
    return node.op in rule or node.op in (*CONTROL_FLOW, *VARIABLES, *TABLES, "Parameter", "Input")


class Lowering:
    """Lowers nodes on demand, and remembers their results. `stored` returns the contents of a variable or a table."""

    def __init__(self, b: Builder, users: Users, stored: Callable[[Builder, Node], Any]) -> None:
        self.b = b
        self.users = users
        self.recorded: dict[str, tuple[Tensor, Value]] = {}  # by their keys in verification
        self._stored = stored
        self._results: dict[Node, Mapping[int, Any] | None] = {}  # `None` after a refusal
        self._depth = 0  # how many branches and loops enclose the current node
        self._uses_of_name: Counter[str] = Counter()

    def bind(self, node: Node, value: Any) -> None:
        self._results[node] = {0: value}

    def reads(self, node: Node) -> list[Tensor]:
        return [tensor for tensor in map(resolved, node.inputs) if tensor in self.users]

    def is_lowered(self, node: Node) -> bool:
        return node in self._results

    def value(self, tensor: Tensor) -> Any:
        node, port = resolved(tensor)
        results = self._results[node]
        if results is None:
            raise Skipped if self.b.problems else node.scope.graph.damaged(f"'{node.name}' depends on its own result")
        return results[port]

    def evaluate(self, tensors: Sequence[Tensor]) -> list[Any]:
        def missing(needed: Sequence[Tensor]) -> list[Node]:
            return [tensor.node for tensor in needed if tensor.node not in self._results]

        for node in needed_in_order(missing([*map(resolved, tensors)]), lambda node: missing(self.reads(node))):
            if node not in self._results:  # lowering a branch with a constant condition may have lowered it already
                self._results[node] = None
                with self.b.lowering(node.op, node.name):
                    self._results[node] = self._lower(node)
        return [self.value(tensor) for tensor in tensors]

    def evaluate_inside(self, tensors: Sequence[Tensor], variables: Mapping[Node, Any] | None = None) -> list[Any]:
        """Lower the tensors of a branch or loop body.

        The results are not remembered, as they are invalid outside it.
        """
        outer_count = len(self._results)
        self._results.update({node: {0: value} for node, value in (variables or {}).items()})
        self._depth += 1
        try:
            return self.evaluate(tensors)
        finally:
            self._depth -= 1
            while len(self._results) > outer_count:
                self._results.popitem()

    def _lower(self, node: Node) -> Mapping[int, Any]:
        if node.op in CONTROL_FLOW and node.bodies:
            return CONTROL_FLOW[node.op](self, node)
        if node.op in VARIABLES or node.op in TABLES:
            return {0: self._stored(self.b, node)}
        if node.op not in rule:
            refuse_known(node)
        attributes = rule_attributes(node, rule.require(node.op))
        inputs = [self.value(tensor) for tensor in node.inputs]
        if any(isinstance(value, Complex) for value in inputs):
            returned = apply_to_complex(node.op, self.b, inputs, attributes)
        else:
            returned = rule.apply(node.op, self.b, inputs, attributes)
        if type(returned) is tuple and node.op not in OUTPUT_NAMES:
            raise Refusal("its rule returns several outputs, whose names are not known", "add them to OUTPUT_NAMES")
        results = dict(enumerate(returned if type(returned) in (list, tuple) else [returned]))
        for port in range(len(results), len(OUTPUT_NAMES.get(node.op, "").split()) + 1):
            if Tensor(node, port) in self.users:
                raise Refusal(f"its output {port} is used, but that output exists only for training")
        for port, value in results.items():
            if isinstance(value, Value) and not any(value is given for given in inputs):
                self._record(Tensor(node, port), value)
        return results

    def _record(self, tensor: Tensor, value: Value) -> None:
        fetchable = not self._depth and tensor.node.scope.calls is not None
        if fetchable and value.producer() is not None and tensor in self.users:
            # A function that is called twice produces each tensor name twice, so number them.
            write = self._uses_of_name[tensor.name]
            self._uses_of_name[tensor.name] += 1
            self.b.record(value, tensor.name, write)
            self.recorded[f"{tensor.name}#{write}" if write else tensor.name] = tensor, value


def rule_attributes(node: Node, function: Callable[..., Any]) -> dict[str, Any]:
    """The attributes to pass to the rule.

    Type attributes mostly repeat the input types, so they are passed only if the rule names them.
    """
    named, stored = keywords_of(function), node.definition.attr
    attributes = {
        name: node.attribute(name)
        for name in sorted(stored)
        if name in named or not (name.startswith("_") or name in INERT_ATTRIBUTES or protobuf.is_type(stored[name]))
    }
    about_node = {"node_name": node.name, "definition": node.definition}
    return attributes | {name: value for name, value in about_node.items() if name in named}
