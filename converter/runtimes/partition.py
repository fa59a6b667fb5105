"""Groups supported nodes into few, large parts that form no cycle."""

from __future__ import annotations

import heapq
from collections.abc import Collection

import onnx_ir as ir

from converter.ir.nodes import operands


def partition(graph: ir.Graph, supported: Collection[ir.Node]) -> list[list[ir.Node]]:
    """All nodes in an order that can run, cut into runs that are by turns supported and not.

    Each run takes every node of its kind that it can reach, so none could be longer. A part needs only earlier ones.
    """
    nodes = list(graph)
    position = {node: index for index, node in enumerate(nodes)}
    needs = [{position[maker] for x in operands(node) if (maker := x.producer()) in position} for node in nodes]
    users: list[list[int]] = [[] for _ in nodes]
    for index, needed in enumerate(needs):
        for maker_index in needed:
            users[maker_index].append(index)

    def schedule(turn: bool) -> list[list[ir.Node]]:
        waiting = list(map(len, needs))
        ready: dict[bool, list[int]] = {True: [], False: []}
        for index, node in enumerate(nodes):
            if not waiting[index]:
                ready[node in supported].append(index)
        runs = []
        while ready[True] or ready[False]:
            run = []
            while ready[turn]:
                index = heapq.heappop(ready[turn])
                run.append(nodes[index])
                for user in users[index]:
                    waiting[user] -= 1
                    if not waiting[user]:
                        heapq.heappush(ready[nodes[user] in supported], user)
            runs += [run] if run else []
            turn = not turn
        return runs

    return min(schedule(True), schedule(False), key=lambda runs: (sum(run[0] in supported for run in runs), len(runs)))
