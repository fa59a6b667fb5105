"""Tracks which results share memory and which calls write to it, to find the calls that the outputs need."""

from __future__ import annotations

import dataclasses
import functools
import math

from .nodes import Graph, Layout, Node, Ref, names_in


def aten(names: str) -> frozenset[str]:
    return frozenset(f"aten.{name}" for name in names.split())


# Views that keep the first argument's elements in the same order.
RESHAPES = aten("""
    alias atleast_1d atleast_2d atleast_3d data detach lift_fresh squeeze unflatten unsqueeze view view_as
    refine_names rename _reshape_alias _unsafe_view
""") | {"python.same"}
_OTHER_VIEWS = aten("""
    _conj _neg_view adjoint as_strided broadcast_tensors broadcast_to chunk conj diagonal dsplit expand expand_as H
    hsplit imag linalg_diagonal matrix_H meshgrid mH moveaxis movedim mT narrow numpy_T permute real select slice split
    align_to slice_inverse
    split_with_sizes swapaxes swapdims t T tensor_split transpose unbind unfold unsafe_chunk unsafe_split
    unsafe_split_with_sizes view_as_complex view_as_real vsplit
""")
# These return a view if the strides allow it, and otherwise a copy.
RESHAPES_IF_POSSIBLE = aten("flatten ravel reshape reshape_as")
# These return the argument itself if there is nothing to change, and otherwise a copy.
SAME_IF_POSSIBLE = aten("""
    alpha_dropout conj_physical contiguous dropout feature_alpha_dropout feature_dropout pin_memory positive
    resolve_conj resolve_neg sum_to_size to type_as
""")
VIEWS = RESHAPES | _OTHER_VIEWS
_MAY_SHARE = VIEWS | RESHAPES_IF_POSSIBLE | SAME_IF_POSSIBLE
ASSERTIONS = aten("""
    _assert_async _assert_scalar _functional_assert_async _functional_assert_scalar _linalg_check_errors
    sym_constrain_range sym_constrain_range_for_size _functional_sym_constrain_range
    _functional_sym_constrain_range_for_size
""") | {"python.check"}
PYTHON_BLOCKS = ("python.if", "python.loop")  # their results are not the tensors that they write to
_PLAIN_OPERATORS = {
    "aten.pow_.Scalar": "aten.pow.Tensor_Scalar",
    "aten.pow_.Tensor": "aten.pow.Tensor_Tensor",
    "aten.float_power_.Scalar": "aten.float_power.Tensor_Scalar",
    "aten.float_power_.Tensor": "aten.float_power.Tensor_Tensor",
    "aten.requires_grad_.default": "aten.requires_grad.default",
}
_OTHERWISE_IN_PLACE = {f"aten.__i{name}__": f"aten.__{name}__" for name in ("and", "or", "xor", "lshift", "rshift")}
_OTHERWISE_IN_PLACE["prims.copy_to"] = "aten.copy"  # decompositions use it for their writes
_OUT_OVERLOADS = (".out", "_out", ".dim_max", ".dim_min", ".values", ".values_stable")
_KNOWN_NAMESPACES = ("aten.", "prims.", "python.", "torchvision.", "higher_order.", "profiler.")


def is_in_place(node: Node) -> bool:
    family = node.family
    return family in _OTHERWISE_IN_PLACE or (
        family.startswith("aten.") and family.endswith("_") and not family.endswith("__")
    )


def plain_form(node: Node) -> Node:
    """The out-of-place form of a call: it computes the same result and writes to nothing."""
    if is_in_place(node):
        family = _OTHERWISE_IN_PLACE.get(node.family, node.family[:-1])
        operator = _PLAIN_OPERATORS.get(node.operator) or node.operator.replace(node.family, family, 1)
        return dataclasses.replace(node, operator=operator)
    if "out" in node.kwargs:
        return dataclasses.replace(node, kwargs={key: value for key, value in node.kwargs.items() if key != "out"})
    return node


def written(node: Node) -> list[str]:
    """The tensors whose elements a call changes, one for each of its results."""
    if node.operator in PYTHON_BLOCKS:
        return list(names_in(node.kwargs["writes"]))
    if is_in_place(node):
        family = node.family[:-1]
        keeps_elements = family in VIEWS or family == "aten.requires_grad" or _is_idle_dropout(node)
        return [] if keeps_elements else list(names_in(node.args[:1]))
    if not node.operator.startswith(_KNOWN_NAMESPACES) and not any(node.outputs):
        return node.reads()  # a custom operator with no result must be called to write to its arguments
    if any(isinstance(body, Graph) and written_inputs(body) for body in node.args):
        return node.reads()
    if node.operator.startswith("aten.") and node.operator.endswith(_OUT_OVERLOADS):
        return list(names_in(list(node.kwargs.values())))
    return list(names_in(node.kwargs.get("out")))


def _is_idle_dropout(node: Node) -> bool:
    return node.family.endswith("dropout_") and node.args[2:] == [False]


def viewed(node: Node, position: int) -> str | None:
    """The argument that a result may be a view of."""
    family = node.family[:-1] if is_in_place(node) else node.family
    source = node.args[0] if node.args else None
    if family == "aten.einsum":
        source = node.args[1] if _only_rearranges(str(source)) else None
    elif family not in _MAY_SHARE and family != "aten.requires_grad":
        return None
    if isinstance(source, list):
        source = source[position] if position < len(source) else None
    return source.name if isinstance(source, Ref) else None


def _only_rearranges(equation: str) -> bool:
    given, _, made = equation.replace(" ", "").partition("->")
    return "," not in given and set(given) == set(made)


def shares_memory(node: Node, source: str, result: str, graph: Graph) -> bool | None:
    """Whether `result`, which may be a view of `source`, really is one. `None` if the graph does not say."""
    if is_in_place(node) or node.family not in RESHAPES_IF_POSSIBLE | SAME_IF_POSSIBLE or "dropout" in node.family:
        return True
    if node.family == "aten.to" and _to_copies(node):
        return False
    before, after = graph.declared.get(source), graph.declared.get(result)
    if before and after and before.dtype != after.dtype:
        return False
    if before is None or after is None or before.layout is None or after.layout is None:
        return None
    if node.family == "aten.conj_physical" and "COMPLEX" in before.dtype.name:
        return False
    if node.family in SAME_IF_POSSIBLE:
        return before.layout == after.layout
    return _runs(before.layout) == _runs(after.layout)


def _to_copies(node: Node) -> bool:
    flags = [argument for argument in node.args if isinstance(argument, bool)]  # non_blocking, copy
    return bool(node.kwargs.get("copy", flags[1:] == [True]))


def _runs(layout: Layout) -> list[tuple[int, int]]:
    """Sizes and strides, with contiguous axes merged. Two layouts with equal runs address the same memory."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(layout.sizes, layout.strides, strict=True):
        if size != 1:
            merges = bool(runs) and runs[-1][1] == size * stride
            runs.append((size * (runs.pop()[0] if merges else 1), stride))
    return runs


def memory_order(layout: Layout) -> list[int] | None:
    """The axes from outermost to innermost in memory. `None` if the tensor has an offset or gaps."""
    order = sorted(range(len(layout.sizes)), key=lambda axis: -layout.strides[axis])
    ordered = Layout(tuple(layout.sizes[a] for a in order), tuple(layout.strides[a] for a in order), 0)
    return order if layout.offset == 0 and _runs(ordered) in ([], [(math.prod(layout.sizes), 1)]) else None


def bases(graph: Graph) -> dict[str, str]:
    """For each view, and each result of a write, the tensor that owns its memory."""
    owners: dict[str, str] = {}
    for node in graph.nodes:
        targets = [] if node.operator in PYTHON_BLOCKS else written(node)
        for position, name in enumerate(node.outputs):
            source = targets[position] if position < len(targets) else viewed(node, position)
            if name and source and (targets or shares_memory(node, source, name, graph) is not False):
                owners[name] = owners.get(source, source)
    return owners


@functools.lru_cache(maxsize=64)  # without it, nested bodies would be walked again at each level
def written_inputs(graph: Graph) -> set[str]:
    owners = bases(graph)
    return {owners.get(name, name) for node in graph.nodes for name in written(node)} & set(graph.inputs)


def _asserts(node: Node) -> bool:
    bodies = [x for x in node.args if isinstance(x, Graph)] if node.operator in PYTHON_BLOCKS else []
    return node.family in ASSERTIONS or any(_asserts(inner) for body in bodies for inner in body.nodes)


def needed_nodes(graph: Graph) -> list[Node]:
    """The assertions, and the nodes that they and the outputs depend on through results or writes, in their order."""
    owners = bases(graph)
    read = set(names_in(graph.outputs))
    memory = {owners.get(name, name) for name in read}.union(graph.inputs if graph.shares_inputs else ())
    needed = []
    for node in reversed(graph.nodes):
        is_read = not read.isdisjoint(node.outputs) or any(owners.get(name, name) in memory for name in written(node))
        if is_read or _asserts(node):
            needed.append(node)
            read.update(names := node.reads())
            memory.update(owners.get(name, name) for name in names)
    return needed[::-1]
