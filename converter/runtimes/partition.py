"""Groups supported nodes into few, large parts that form no cycle."""

from __future__ import annotations

import heapq
from collections.abc import Collection

import onnx_ir as ir

from converter.ir.nodes import operands


def partition(graph: ir.Graph, supported: Collection[ir.Node]) -> list[list[ir.Node]]:
    """Sort the nodes topologically, and cut them into runs that alternate between supported and unsupported.

    Each run takes every node of its kind whose inputs are ready, so it is as long as possible.
    It depends only on earlier runs.
    """
    nodes = list(graph)
    position = {node: index for index, node in enumerate(nodes)}
    needs = [{position[producer] for x in operands(node) if (producer := x.producer()) in position} for node in nodes]
    users: list[list[int]] = [[] for _ in nodes]
    for index, needed in enumerate(needs):
        for producer_index in needed:
            users[producer_index].append(index)

    def schedule(take_supported: bool) -> list[list[ir.Node]]:
        waiting = list(map(len, needs))
        ready: dict[bool, list[int]] = {True: [], False: []}
        for index, node in enumerate(nodes):
            if not waiting[index]:
                ready[node in supported].append(index)
        runs = []
        while ready[True] or ready[False]:
            run = []
            while ready[take_supported]:
                index = heapq.heappop(ready[take_supported])
                run.append(nodes[index])
                for user in users[index]:
                    waiting[user] -= 1
                    if not waiting[user]:
                        heapq.heappush(ready[nodes[user] in supported], user)
            runs += [run] if run else []
            take_supported = not take_supported
        return runs

    return min(schedule(True), schedule(False), key=lambda runs: (sum(run[0] in supported for run in runs), len(runs)))
