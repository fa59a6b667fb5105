"""Rewrites TF1's control flow, made of Switch and Merge nodes, as the If and While nodes of TF2."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ...common.order import needed_in_order
from .nodes import Guard, Node, Tensor, origin, parameter, predecessors

_INPUT_COUNTS = {"Enter": 1, "Exit": 1, "NextIteration": 1, "LoopCond": 1, "Switch": 2, "Merge": 2}
OPERATORS = (*_INPUT_COUNTS, *(f"Ref{op}" for op in _INPUT_COUNTS if op != "LoopCond"))


def structure(executed: Sequence[Node]) -> list[Node]:
    """Rewrite these nodes in place, and return the new If and While nodes.

    Nodes that match neither pattern are left alone, and refused later.
    """
    found: defaultdict[str, list[Node]] = defaultdict(list)
    for node in executed:
        if node.op in OPERATORS and len(node.inputs) == _INPUT_COUNTS[node.op.removeprefix("Ref")]:
            node.op = node.op.removeprefix("Ref")
            found[node.op].append(node)
    if not found:
        return []
    made = _branches(executed) + _loops(found)
    # Inside an If or a While, these operators only pass their input through.
    for node in (*found["Switch"], *found["Enter"], *found["NextIteration"], *found["LoopCond"]):
        node.aliases = dict.fromkeys((0, 1), node.inputs[0])
    return made


def _is_back_edge(node: Node) -> bool:
    return node.op == "NextIteration"


def _condition(node: Node) -> Tensor | None:
    """The condition of a Switch that starts a branch. `None` for any other node, including a loop's Switch."""
    if node.op != "Switch" or len(node.inputs) != 2 or node.inputs[1].node.op == "LoopCond":
        return None
    return origin(node.inputs[1])


def _guards(tensor: Tensor) -> frozenset[Guard]:
    if tensor.port in tensor.node.fed:
        return frozenset()
    condition = _condition(tensor.node)
    return tensor.node.guards | {(condition, bool(tensor.port))} if condition else tensor.node.guards


def _branches(executed: Sequence[Node]) -> list[Node]:
    # Two Merges at the same depth (the longest chain of Merges above them) cannot depend on each other, so they can
    # share one If.
    merges_above: dict[Node, int] = {}
    branches: dict[tuple[Tensor, frozenset[Guard], int], Node] = {}
    for node in needed_in_order(executed, lambda node: [n for n in predecessors(node) if not _is_back_edge(n)]):
        merges_above[node] = max((merges_above.get(other, 0) for other in predecessors(node)), default=0)
        guards = [_guards(tensor) for tensor in node.inputs if not _is_back_edge(tensor.node)]
        if node.op != "Merge" or len(guards) != 2:
            node.guards = node.guards.union(*guards, *(other.guards for other in node.control))
            continue
        opposed = [(condition, side) for condition, side in guards[0] if (condition, not side) in guards[1]]
        if len(opposed) != 1:
            continue
        ((condition, first_is_true),) = opposed
        node.guards = guards[0] & guards[1]
        merges_above[node] += 1
        new = Node("If", node.name, node.scope, inputs=[condition], bodies=[[], []], linked=True)
        branch = branches.setdefault((condition, node.guards, merges_above[node]), new)
        node.aliases[0] = Tensor(branch, len(branch.bodies[0]))
        for results, tensor in zip(branch.bodies, node.inputs[:: 1 if first_is_true else -1], strict=True):
            results.append(tensor)
    for branch in branches.values():
        _capture(branch)
    return list(branches.values())


def _capture(branch: Node) -> None:
    """Give a new If the tensors that its branches read from outside, and the outer nodes that they wait for."""
    sides = {(branch.inputs[0], False), (branch.inputs[0], True)}
    seen: set[Tensor] = set()
    pending = [*branch.bodies[0], *branch.bodies[1]]
    while pending:
        tensor = pending.pop()
        if tensor in seen:
            continue
        seen.add(tensor)
        if _guards(tensor).isdisjoint(sides):
            branch.inputs.append(tensor)
            continue
        branch.control += [other for other in tensor.node.control if other.guards.isdisjoint(sides)]
        pending += [Tensor(other, 0) for other in tensor.node.control if not other.guards.isdisjoint(sides)]
        pending += tensor.node.inputs


def _loops(found: Mapping[str, Sequence[Node]]) -> list[Node]:
    """Build the While nodes.

    In TF1, a loop variable passes through Enter, Merge and a Switch on the LoopCond, and from there to NextIteration or
    Exit.
    """
    entries: defaultdict[str, list[Node]] = defaultdict(list)
    for enter in found["Enter"]:
        entries[_frame(enter)].append(enter)
    conditions = {switch.inputs[0].node: switch.inputs[1] for switch in found["Switch"] if not _condition(switch)}
    loops: dict[str, Node] = {}
    for merge in found["Merge"]:
        sides = {tensor.node.op: tensor for tensor in merge.inputs}
        if sides.keys() != {"Enter", "NextIteration"}:
            continue
        frame = _frame(sides["Enter"].node)
        loop = loops.setdefault(
            frame, Node("While", frame.removesuffix("/while_context"), merge.scope, bodies=[[], []])
        )
        loop.parameters.append(parameter(merge, loop, len(loop.inputs)))
        loop.inputs.append(sides["Enter"])
        loop.bodies[1].append(sides["NextIteration"])
        if merge in conditions and conditions[merge] not in loop.bodies[0]:
            loop.bodies[0].append(conditions[merge])
    for frame, loop in loops.items():
        loop.inputs += [enter.inputs[0] for enter in entries[frame]]
        loop.control += entries[frame]
        if len(loop.bodies[0]) != 1:
            raise loop.scope.graph.damaged(f"the loop '{frame}' does not have exactly one condition")
    for node in found["Exit"]:
        switch = node.inputs[0].node
        if switch.op == "Switch" and switch.inputs and (result := switch.inputs[0].node.stands_for):
            node.aliases[0] = result
    return list(loops.values())


def _frame(enter: Node) -> str:
    return str(enter.attribute("frame_name"))
