"""Finds the variables of a checkpoint that a graph has no place for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from converter._schemas import tensorflow_pb2 as pb

from .protobuf import weight_of_tensor

# The state of the training loop: counters, optimizers and metrics, in TF1's names and then in TF2's.
_BOOKKEEPING = re.compile(
    r"(^|/)(global_step|learning_rate|beta\d_power|current_loss_scale|good_steps|Adam|RMSprop|SGD)(_\d+)?(/|$)"
    r"|(^|/)(_?optimizer|\.OPTIMIZER_SLOT|save_counter|metrics|_CHECKPOINTABLE_OBJECT_GRAPH|OBJECT_CONFIG_JSON)(/|$)"
    r"|^(step|epoch)(/\.ATTRIBUTES|$)"
)


def unused_variables(saved: Sequence[str], graph: pb.Graph, file: Path) -> list[str]:
    """Of the names in `saved`, those that the graph neither declares nor restores."""
    known = {node.name for node in graph.node}
    for node in graph.node[:] + [node for function in graph.library.function for node in function.node_def]:
        if node.op == "Const" and "tensor_names" in node.name and node.attr["value"].tensor.dtype == pb.DT_STRING:
            names = weight_of_tensor(node.attr["value"].tensor, file).numpy()
            known.update(name.decode(errors="replace") for name in names.flat)
    # An optimizer's slots and moving averages are named under their variable: `dense/kernel/Momentum`.
    variables = set(saved)
    return [
        name
        for name in saved
        if name not in known
        and not _BOOKKEEPING.search(name)
        and not any(name[: slash.start()] in variables for slash in re.finditer("/", name))
    ]
